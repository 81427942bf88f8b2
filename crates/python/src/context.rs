//! One caller's arena and state.

use parking_lot::{Mutex, MutexGuard};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::PyDict;

use crate::arrays::Dtype;
use crate::error::{bad_argument, raise};
use crate::function::Function;
use crate::process_bound::ProcessBound;

#[derive(Debug)]
#[pyclass(frozen, module = "bayplan._native")]
pub struct Context {
    function: Py<Function>,
    context: ProcessBound<Mutex<bayplan::Context>>,
}

impl Context {
    pub fn new(function: Py<Function>) -> Self {
        let compiled = &function.get().function;
        Self {
            context: ProcessBound::new(compiled.target(), Mutex::new(compiled.context())),
            function,
        }
    }

    fn lock(&self) -> PyResult<MutexGuard<'_, bayplan::Context>> {
        let cause = "the context is in use: each thread needs its own";
        self.context.try_lock().ok_or_else(|| bad_argument(cause))
    }
}

#[pymethods]
impl Context {
    fn run<'py>(
        &self,
        inputs: &Bound<'py, PyDict>,
        out: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyDict>> {
        self.function.get().run_in(&mut *self.lock()?, inputs, out, None, None)
    }

    fn memory_bytes(&self) -> PyResult<usize> {
        Ok(self.lock()?.memory_bytes())
    }

    fn release_memory(&self) -> PyResult<()> {
        self.lock().map(|mut context| context.release_memory())
    }

    fn seed(&self, seed: u64) -> PyResult<()> {
        self.lock().map(|mut context| context.seed(seed))
    }

    fn state_len(&self) -> PyResult<usize> {
        Ok(self.lock()?.state_len())
    }

    fn state_bytes_copied(&self) -> PyResult<u64> {
        Ok(self.lock()?.state_bytes_copied())
    }

    fn reset_state(&self) -> PyResult<()> {
        self.lock().map(|mut context| context.reset_state())
    }

    fn truncate_state(&self, len: usize) -> PyResult<()> {
        self.lock()?.truncate_state(len).map_err(raise)
    }

    fn state<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Option<Bound<'py, PyAny>>> {
        let tensor = self.lock()?.state(name).map_err(raise)?;
        tensor.map(|it| Dtype::of(py, it.element_type())?.array(py, it)).transpose()
    }

    fn set_state(&self, name: PyBackedStr, value: &Bound<'_, PyAny>) -> PyResult<()> {
        let mut carried = self.function.get().function.carried_inputs();
        let info = carried.find(|info| info.name() == &*name);
        let info =
            info.ok_or_else(|| bad_argument(format!("the function carries no input `{name}`")))?;
        let lent = Dtype::of(value.py(), info.element_type())?.lend_input(&name, value)?;
        self.lock()?.set_state(&name, lent.view()?.1).map_err(raise)
    }
}
