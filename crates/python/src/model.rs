//! A model's files, from which a function is compiled and pickled.

use std::collections::BTreeMap;
use std::path::PathBuf;

use bayplan::{Declaration, Dim, ValueType};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};

use crate::arrays::numpy_name;
use crate::error::raise;
use crate::function::Function;
use crate::settings;
use crate::values::onnx_name;

/// A name, NumPy's name for a type, each axis as a length, a name or `None`, and ONNX's name for
/// the type.
pub type Port = (String, String, Option<Vec<Py<PyAny>>>, String);

/// The bytes of a model's file, and those of its external data by location.
type Contents<'a, 'py> = (Bound<'py, PyBytes>, BTreeMap<&'a str, Bound<'py, PyBytes>>);

#[derive(Debug)]
#[pyclass(frozen, module = "bayplan._native")]
pub struct Model {
    model: bayplan::Model,
}

impl Model {
    /// The model, if its bytes are still those that were loaded.
    fn unchanged(&self, py: Python<'_>) -> PyResult<&bayplan::Model> {
        py.detach(|| self.model.check_unchanged()).map_err(raise)?;
        Ok(&self.model)
    }
}

#[pymethods]
impl Model {
    #[staticmethod]
    fn load(py: Python<'_>, path: PathBuf, cache: &Bound<'_, PyDict>) -> PyResult<Self> {
        let options = settings::options(cache)?;
        py.detach(|| {
            let model = bayplan::Model::load(path).map_err(raise)?;
            model.remember_contents(&options);
            Ok(Self { model })
        })
    }

    #[staticmethod]
    fn from_bytes(
        py: Python<'_>,
        bytes: &[u8],
        external: BTreeMap<String, Bound<'_, PyBytes>>,
    ) -> PyResult<Self> {
        let model = py.detach(|| bayplan::Model::from_bytes(bytes)).map_err(raise)?;
        let model = external.into_iter().fold(model, |model, (location, bytes)| {
            model.with_external_data(location, bytes.as_bytes())
        });
        Ok(Self { model })
    }

    fn paths(&self) -> Vec<PathBuf> {
        self.model.paths()
    }

    fn check_unchanged(&self, py: Python<'_>) -> PyResult<()> {
        self.unchanged(py).map(drop)
    }

    fn contents<'py>(&self, py: Python<'py>) -> PyResult<Contents<'_, 'py>> {
        let model = self.unchanged(py)?;
        let external = model.external_data().map_err(raise)?.into_iter();
        let external = external.map(|(location, it)| (location, PyBytes::new(py, it.as_ref())));
        Ok((PyBytes::new(py, model.as_bytes()), external.collect()))
    }

    fn inputs(&self, py: Python<'_>) -> PyResult<Vec<Port>> {
        self.model.inputs().iter().map(|it| declared(py, it)).collect()
    }

    fn outputs(&self, py: Python<'_>) -> PyResult<Vec<Port>> {
        self.model.outputs().iter().map(|it| declared(py, it)).collect()
    }

    /// By ONNX Runtime's names.
    fn metadata<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (metadata, fields) = (self.model.metadata(), PyDict::new(py));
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
        Function::new(py, py.detach(|| self.model.compile(&options)).map_err(raise)?)
    }
}

fn declared(py: Python<'_>, it: &Declaration) -> PyResult<Port> {
    port(py, it.name(), it.value_type(), it.shape())
}

pub fn port(py: Python<'_>, name: &str, ty: &ValueType, shape: Option<&[Dim]>) -> PyResult<Port> {
    let axis = |dim: &Dim| match dim {
        Dim::Free(name) => name.into_py_any(py),
        _ => dim.fixed().into_py_any(py),
    };
    let shape = shape.map(|shape| shape.iter().map(axis).collect()).transpose()?;
    Ok((name.to_owned(), numpy_name(ty), shape, onnx_name(ty)))
}
