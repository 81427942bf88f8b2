//! A model's files, from which a function is compiled and pickled.

use std::collections::BTreeMap;
use std::path::PathBuf;

use bayplan::{Declaration, Dim, ElementType};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};

use crate::arrays::dtype_name;
use crate::error::raise;
use crate::function::Function;
use crate::settings;

/// A name, NumPy's name for a type, and each axis as a length, a name or `None`.
pub type Port = (String, Option<&'static str>, Option<Vec<Py<PyAny>>>);

#[derive(Debug)]
#[pyclass(frozen, module = "bayplan._native")]
pub struct Model(bayplan::Model);

#[pyfunction]
pub fn download(py: Python<'_>, name: &str) -> PyResult<PathBuf> {
    py.detach(|| bayplan::download(name)).map_err(raise)
}

#[pymethods]
impl Model {
    #[staticmethod]
    fn load(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        py.detach(|| bayplan::Model::load(path)).map(Self).map_err(raise)
    }

    #[staticmethod]
    fn from_bytes(
        py: Python<'_>,
        bytes: &[u8],
        external: BTreeMap<String, Bound<'_, PyBytes>>,
    ) -> PyResult<Self> {
        let model = py.detach(|| bayplan::Model::from_bytes(bytes)).map_err(raise)?;
        Ok(Self(external.into_iter().fold(model, |model, (location, bytes)| {
            model.with_external_data(location, bytes.as_bytes())
        })))
    }

    fn to_bytes<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
        PyBytes::new(py, self.0.as_bytes())
    }

    fn external_locations(&self) -> PyResult<Vec<&str>> {
        Ok(self.0.external_data().map_err(raise)?.into_iter().map(|it| it.0).collect())
    }

    fn external_data<'py>(&self, py: Python<'py>) -> PyResult<BTreeMap<&str, Bound<'py, PyBytes>>> {
        let files = self.0.external_data().map_err(raise)?.into_iter();
        Ok(files.map(|(location, bytes)| (location, PyBytes::new(py, bytes.as_ref()))).collect())
    }

    fn inputs(&self, py: Python<'_>) -> PyResult<Vec<Port>> {
        self.0.inputs().iter().map(|it| declared(py, it)).collect()
    }

    fn outputs(&self, py: Python<'_>) -> PyResult<Vec<Port>> {
        self.0.outputs().iter().map(|it| declared(py, it)).collect()
    }

    /// By ONNX Runtime's names.
    fn metadata<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (metadata, fields) = (self.0.metadata(), PyDict::new(py));
        fields.set_item("producer_name", metadata.producer_name)?;
        fields.set_item("domain", metadata.domain)?;
        fields.set_item("version", metadata.version.unwrap_or(i64::MAX))?;
        fields.set_item("description", metadata.description)?;
        fields.set_item("graph_name", metadata.graph_name)?;
        fields.set_item("graph_description", metadata.graph_description)?;
        fields.set_item("custom_metadata_map", metadata.properties)?;
        Ok(fields)
    }

    fn compile(&self, py: Python<'_>, settings: &Bound<'_, PyDict>) -> PyResult<Function> {
        let options = settings::options(settings)?;
        Function::new(py, py.detach(|| self.0.compile(&options)).map_err(raise)?)
    }
}

fn declared(py: Python<'_>, it: &Declaration) -> PyResult<Port> {
    port(py, it.name(), it.element_type(), it.shape())
}

pub fn port(
    py: Python<'_>,
    name: &str,
    element: Option<ElementType>,
    shape: Option<&[Dim]>,
) -> PyResult<Port> {
    let axis = |dim: &Dim| match dim {
        Dim::Free(name) => name.into_py_any(py),
        _ => dim.fixed().into_py_any(py),
    };
    let shape = shape.map(|shape| shape.iter().map(axis).collect()).transpose()?;
    Ok((name.to_owned(), element.and_then(dtype_name), shape))
}
