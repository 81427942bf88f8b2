//! A compiled function, and its runs.

use std::collections::BTreeMap;
use std::path::PathBuf;

use bayplan::tcu::Program;
use bayplan::{TensorInfo, ValueType};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::PyDict;

use crate::arrays::{Dtype, Dtypes, Lent, Output, name_of};
use crate::context::Context;
use crate::error::{bad_argument, raise};
use crate::model::{Port, port};
use crate::process_bound::ProcessBound;
use crate::resident::DeviceTensor;
use crate::stop::{StopFlag, watched};
use crate::values;

type Shapes = BTreeMap<String, Vec<usize>>;
type LayerAccuracy = (String, f64, f64, f64, u64);

#[derive(Debug)]
#[pyclass(frozen, module = "bayplan._native")]
pub struct Function {
    pub function: ProcessBound<bayplan::Function>,
    pub inputs: Dtypes,
    outputs: Dtypes,
    has_only_tensors: bool,
    /// For calls that bring no context. There are as many as have ever run at once.
    idle: ProcessBound<Mutex<Vec<bayplan::Context>>>,
}

impl Function {
    pub fn new(py: Python<'_>, function: bayplan::Function) -> PyResult<Self> {
        let inputs = function.inputs().iter().chain(function.overridable_inputs());
        let is_tensor = |it: &TensorInfo| matches!(it.value_type(), ValueType::Tensor(_));
        Ok(Self {
            has_only_tensors: inputs.clone().chain(function.outputs()).all(is_tensor),
            inputs: Dtypes::new(py, inputs)?,
            outputs: Dtypes::new(py, function.outputs().iter())?,
            idle: ProcessBound::new(function.target(), Mutex::default()),
            function: ProcessBound::new(function.target(), function.clone()),
        })
    }

    /// Returns the outputs in `names`, or else all, by name and in the model's order.
    pub fn run_in<'py>(
        &self,
        context: &mut bayplan::Context,
        inputs: &Bound<'py, PyDict>,
        out: Option<&Bound<'py, PyDict>>,
        names: Option<Vec<PyBackedStr>>,
        stop: Option<Py<StopFlag>>,
    ) -> PyResult<Bound<'py, PyDict>> {
        if out.is_none() && (names.is_some() || !self.has_only_tensors) {
            return self.run_values(context, inputs, names, stop);
        }
        if !self.has_only_tensors {
            return Err(bad_argument(
                "`out` needs a model that takes and gives only arrays of numbers",
            ));
        }
        let (py, function) = (inputs.py(), &*self.function);
        let inputs = self.inputs.lend_inputs(inputs)?;
        let mut lent = out.map_or(Ok(Vec::new()), |out| self.outputs.lend_outputs(out, &inputs))?;
        let views = inputs.iter().map(Lent::view).collect::<PyResult<Vec<_>>>()?;
        let targets = lent.iter_mut().map(Output::view_mut).collect::<PyResult<Vec<_>>>()?;
        let new = watched(py, context, stop, |context| function.run_into(context, views, targets))?;

        let (outputs, mut new) = (PyDict::new(py), new.into_vec().into_iter().peekable());
        for name in function.outputs().iter().map(TensorInfo::name) {
            let array = match new.next_if(|(own, _)| own == name) {
                Some((_, tensor)) => Some(Dtype::of(py, tensor.element_type())?.array(py, tensor)?),
                None => out.map_or(Ok(None), |out| out.get_item(name))?,
            };
            outputs.set_item(name, array)?;
        }
        Ok(outputs)
    }

    fn run_values<'py>(
        &self,
        context: &mut bayplan::Context,
        inputs: &Bound<'py, PyDict>,
        names: Option<Vec<PyBackedStr>>,
        stop: Option<Py<StopFlag>>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let (py, function) = (inputs.py(), &*self.function);
        let lent = inputs.iter().map(|(key, object)| {
            let (name, mut infos) =
                (name_of(&key)?, function.inputs().iter().chain(function.overridable_inputs()));
            let ty = infos
                .find(|it| it.name() == &*name)
                .map_or(&ValueType::Unknown, TensorInfo::value_type);
            values::lend(&name, &object, ty).map(|value| (name, value))
        });
        let lent = lent.collect::<PyResult<Vec<_>>>()?;
        let views = lent
            .iter()
            .map(|(name, it)| Ok((&**name, values::view(it)?)))
            .collect::<PyResult<Vec<_>>>()?;
        let new = watched(py, context, stop, |context| match &names {
            Some(names) => function.run_for(context, views, names),
            None => function.run_values(context, views),
        });
        let outputs = PyDict::new(py);
        for (name, value) in new?.into_vec() {
            outputs.set_item(name, values::to_python(py, value)?)?;
        }
        Ok(outputs)
    }

    fn with_idle_context<T>(&self, run: impl FnOnce(&mut bayplan::Context) -> T) -> T {
        let idle = self.idle.lock().pop();
        let mut context = idle.unwrap_or_else(|| self.function.context());
        let outcome = run(&mut context);
        self.idle.lock().push(context);
        outcome
    }

    fn program(&self) -> PyResult<&Program> {
        self.function.tcu_program().ok_or_else(|| bad_argument("the target is no `.tarch` file"))
    }
}

#[pymethods]
impl Function {
    fn inputs(&self, py: Python<'_>) -> PyResult<Vec<Port>> {
        ports(py, self.function.inputs())
    }

    fn outputs(&self, py: Python<'_>) -> PyResult<Vec<Port>> {
        ports(py, self.function.outputs())
    }

    fn carried_inputs(&self, py: Python<'_>) -> PyResult<Vec<Port>> {
        ports(py, self.function.carried_inputs())
    }

    fn context(this: Py<Self>) -> Context {
        Context::new(this)
    }

    fn overridable_inputs(&self, py: Python<'_>) -> PyResult<Vec<Port>> {
        ports(py, self.function.overridable_inputs())
    }

    fn has_only_tensors(&self) -> bool {
        self.has_only_tensors
    }

    #[pyo3(signature = (inputs, out, names = None, stop = None))]
    fn run<'py>(
        &self,
        inputs: &Bound<'py, PyDict>,
        out: Option<&Bound<'py, PyDict>>,
        names: Option<Vec<PyBackedStr>>,
        stop: Option<Py<StopFlag>>,
    ) -> PyResult<Bound<'py, PyDict>> {
        self.with_idle_context(|context| self.run_in(context, inputs, out, names, stop))
    }

    fn run_resident(
        &self,
        arrays: &Bound<'_, PyDict>,
        resident: Vec<(String, Py<DeviceTensor>)>,
        stop: Option<Py<StopFlag>>,
    ) -> PyResult<Vec<(String, DeviceTensor)>> {
        self.with_idle_context(|context| self.run_on_device(context, arrays, resident, stop))
    }

    fn upload(&self, name: PyBackedStr, array: &Bound<'_, PyAny>) -> PyResult<DeviceTensor> {
        self.to_device(name, array)
    }

    fn release_memory(&self) {
        self.idle.lock().iter_mut().for_each(bayplan::Context::release_memory);
    }

    fn output_shape(&self, name: &str, shapes: Shapes) -> PyResult<Vec<usize>> {
        self.function.output_shape(name, shapes).map_err(raise)
    }

    fn complete_shapes(
        &self,
        shapes: BTreeMap<String, Vec<Option<usize>>>,
    ) -> PyResult<Vec<Vec<usize>>> {
        self.function.complete_shapes(shapes).map_err(raise)
    }

    fn plan(&self, py: Python<'_>, shapes: Shapes) -> PyResult<Plan> {
        py.detach(|| self.function.plan(shapes)).map(Plan).map_err(raise)
    }

    fn tcu_summary(&self) -> Option<(u64, u64, Vec<&str>)> {
        self.function
            .tcu_program()
            .map(|it| (it.cycles(), it.hardware_cycles(), it.logit_outputs().collect()))
    }

    fn tcu_save(&self, folder: PathBuf, stem: &str) -> PyResult<PathBuf> {
        self.program()?.save(folder, stem).map_err(raise)
    }

    fn tcu_layer_errors(&self, inputs: &Bound<'_, PyDict>) -> PyResult<Vec<LayerAccuracy>> {
        let lent = self.inputs.lend_inputs(inputs)?;
        let views = lent.iter().map(Lent::view).collect::<PyResult<Vec<_>>>()?;
        let layers = inputs.py().detach(|| self.function.tcu_layer_errors(views)).map_err(raise)?;
        let layers = layers.into_iter();
        Ok(layers
            .map(|it| (it.node, it.peak, it.max_error, it.rms_error, it.saturations))
            .collect())
    }
}

fn ports<'a>(
    py: Python<'_>,
    infos: impl IntoIterator<Item = &'a TensorInfo>,
) -> PyResult<Vec<Port>> {
    infos
        .into_iter()
        .map(|it| port(py, it.name(), it.value_type(), it.has_shape().then(|| it.shape())))
        .collect()
}

#[derive(Debug)]
#[pyclass(frozen, module = "bayplan._native")]
pub struct Plan(bayplan::MemoryPlan);

#[pymethods]
impl Plan {
    fn to_json(&self) -> String {
        self.0.to_json()
    }

    fn to_html(&self, title: &str) -> String {
        self.0.to_html(title)
    }
}
