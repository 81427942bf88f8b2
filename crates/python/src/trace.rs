//! A record of where the time goes.

use std::path::PathBuf;

use pyo3::prelude::*;

use crate::error::raise;

#[derive(Debug)]
#[pyclass(frozen, module = "bayplan._native")]
pub struct Trace(bayplan::Trace);

#[pymethods]
impl Trace {
    #[new]
    fn new() -> Self {
        Self(bayplan::Trace::new())
    }

    fn record<'py>(&self, work: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        self.0.record(|| work.call0())
    }

    fn write_json(&self, path: PathBuf) -> PyResult<()> {
        self.0.write_json(path).map_err(raise)
    }
}
