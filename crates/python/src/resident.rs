//! Tensors that stay on a GPU, and runs on them.

use bayplan::Target;
use bayplan::gpu::{self, Input};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::PyDict;

use crate::arrays::{Dtype, dtype_name};
use crate::error::{bad_argument, raise};
use crate::function::Function;
use crate::process_bound::ProcessBound;
use crate::stop::{StopFlag, watched};

#[derive(Debug)]
#[pyclass(frozen, module = "bayplan._native")]
pub struct DeviceTensor(ProcessBound<gpu::Tensor>);

#[pymethods]
impl DeviceTensor {
    fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    fn dtype(&self) -> Option<&'static str> {
        dtype_name(self.0.element_type())
    }

    fn download<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let tensor = py.detach(|| self.0.download()).map_err(raise)?;
        Dtype::of(py, tensor.element_type())?.array(py, tensor)
    }
}

impl Function {
    /// An array for the input `name`, on the function's GPU.
    pub fn to_device(&self, name: PyBackedStr, array: &Bound<'_, PyAny>) -> PyResult<DeviceTensor> {
        let Target::Gpu(gpu) = self.function.target() else {
            return Err(bad_argument("the target is no GPU"));
        };
        let given = PyDict::new(array.py());
        given.set_item(&*name, array)?;
        let lent = self.inputs.lend_inputs(&given)?;
        let view = lent[0].view()?.1;
        let tensor = array.py().detach(|| gpu.upload(view)).map_err(raise)?;
        Ok(DeviceTensor(ProcessBound::new(self.function.target(), tensor)))
    }

    pub fn run_on_device(
        &self,
        context: &mut bayplan::Context,
        arrays: &Bound<'_, PyDict>,
        resident: Vec<(String, Py<DeviceTensor>)>,
        stop: Option<Py<StopFlag>>,
    ) -> PyResult<Vec<(String, DeviceTensor)>> {
        let lent = self.inputs.lend_inputs(arrays)?;
        let on_host = lent.iter().map(|it| it.view().map(|(name, view)| (name, Input::Host(view))));
        let on_device =
            resident.iter().map(|(name, it)| Ok((name.as_str(), Input::Device(&it.get().0))));
        let (inputs, function) =
            (on_host.chain(on_device).collect::<PyResult<Vec<_>>>()?, &*self.function);
        let outputs =
            watched(arrays.py(), context, stop, |context| function.run_resident(context, inputs))?;
        let bound =
            |(name, tensor)| (name, DeviceTensor(ProcessBound::new(function.target(), tensor)));
        Ok(outputs.into_vec().into_iter().map(bound).collect())
    }
}
