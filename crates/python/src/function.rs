//! A compiled function, and its runs.

use std::collections::BTreeMap;
use std::path::PathBuf;

use bayplan::TensorInfo;
use bayplan::tcu::Program;
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::{Dtypes, Lent, Output};
use crate::context::Context;
use crate::error::{bad_argument, raise};
use crate::model::{Port, port};
use crate::process_bound::ProcessBound;

type Shapes = BTreeMap<String, Vec<usize>>;
type LayerAccuracy = (String, f64, f64, f64, u64);

#[derive(Debug)]
#[pyclass(frozen, module = "bayplan._native")]
pub struct Function {
    pub function: ProcessBound<bayplan::Function>,
    inputs: Dtypes,
    outputs: Dtypes,
    /// For calls that bring no context. There are as many as have ever run at once.
    idle: ProcessBound<Mutex<Vec<bayplan::Context>>>,
}

impl Function {
    pub fn new(py: Python<'_>, function: bayplan::Function) -> PyResult<Self> {
        Ok(Self {
            inputs: Dtypes::new(py, function.inputs())?,
            outputs: Dtypes::new(py, function.outputs())?,
            idle: ProcessBound::new(&function, Mutex::default()),
            function: ProcessBound::new(&function, function.clone()),
        })
    }

    /// Returns every output by name, in the model's order.
    pub fn run_in<'py>(
        &self,
        context: &mut bayplan::Context,
        inputs: &Bound<'py, PyDict>,
        out: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let (py, function) = (inputs.py(), &*self.function);
        let inputs = self.inputs.lend_inputs(inputs)?;
        let mut lent = out.map_or(Ok(Vec::new()), |out| self.outputs.lend_outputs(out, &inputs))?;
        let views = inputs.iter().map(Lent::view).collect::<PyResult<Vec<_>>>()?;
        let targets = lent.iter_mut().map(Output::view_mut).collect::<PyResult<Vec<_>>>()?;
        let new = py.detach(|| function.run_into(context, views, targets)).map_err(raise)?;

        let (outputs, mut new) = (PyDict::new(py), new.into_vec().into_iter().peekable());
        for name in function.outputs().iter().map(TensorInfo::name) {
            let array = match new.next_if(|(own, _)| own == name) {
                Some((_, tensor)) => Some(self.outputs.get(name).array(py, tensor)?),
                None => out.map_or(Ok(None), |out| out.get_item(name))?,
            };
            outputs.set_item(name, array)?;
        }
        Ok(outputs)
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

    fn run<'py>(
        &self,
        inputs: &Bound<'py, PyDict>,
        out: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let idle = self.idle.lock().pop();
        let mut context = idle.unwrap_or_else(|| self.function.context());
        let outputs = self.run_in(&mut context, inputs, out);
        self.idle.lock().push(context);
        outputs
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
        .map(|it| port(py, it.name(), Some(it.element_type()), Some(it.shape())))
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
