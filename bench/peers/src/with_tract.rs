//! tract, with its optimisations and one state for all runs.

use std::path::Path;

use anyhow::{Context, Result, bail};
use bayplan_tensor::ElementType;
use tract_linalg::multithread::{Executor, set_default_executor};
use tract_onnx::prelude::*;

use crate::{Inputs, Run};

pub fn load(path: &Path, inputs: &Inputs, threads: usize, fix_shapes: bool) -> Result<Run> {
    if threads > 1 {
        set_default_executor(Executor::multithread(threads));
    }
    // tract holds a file to the shapes that it declares, which are often wrong.
    let onnx = tract_onnx::onnx().with_ignore_output_shapes(true).with_ignore_value_info(true);
    let mut model = onnx.model_for_path(path)?;
    let mut values = TVec::new();
    for (position, outlet) in model.input_outlets()?.to_vec().into_iter().enumerate() {
        let name = &model.node(outlet.node).name;
        let given = inputs.iter().find(|(own, _)| own == name);
        let tensor = convert(&given.with_context(|| format!("input `{name}` is missing"))?.1)?;
        if fix_shapes {
            let fact = InferenceFact::dt_shape(tensor.datum_type(), tensor.shape());
            model.set_input_fact(position, fact)?;
        }
        values.push(tensor.into_tvalue());
    }
    let mut state = model.into_optimized()?.into_runnable()?.spawn()?;
    Ok(Box::new(move || state.run(values.clone()).map(drop)))
}

fn convert(tensor: &bayplan_tensor::Tensor) -> Result<Tensor> {
    match tensor.element_type() {
        ElementType::F32 => Tensor::from_shape(tensor.shape(), tensor.as_slice::<f32>()?),
        ElementType::I64 => Tensor::from_shape(tensor.shape(), tensor.as_slice::<i64>()?),
        other => bail!("an input is {other}: expected f32 or i64"),
    }
}
