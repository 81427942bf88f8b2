//! rten, with its weights packed ahead of the runs.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};
use bayplan_tensor::{ElementType, Tensor};
use rten::{ModelOptions, RunOptions, ThreadPool, Value};

use crate::{Inputs, Run};

pub fn load(path: &Path, inputs: &Inputs, threads: usize) -> Result<Run> {
    let pool = Arc::new(ThreadPool::with_num_threads(threads));
    let model = pool.run(|| ModelOptions::with_all_ops().prepack_weights(true).load_file(path))?;
    let inputs = inputs.iter().map(|(name, tensor)| Ok((model.node_id(name)?, convert(tensor)?)));
    let inputs: Vec<_> = inputs.collect::<Result<_>>()?;
    Ok(Box::new(move || {
        let views = inputs.iter().map(|(node, value)| (*node, value.as_view().into())).collect();
        let options = RunOptions::default().with_thread_pool(Some(pool.clone()));
        model.run(views, model.output_ids(), Some(options))?;
        Ok(())
    }))
}

fn convert(tensor: &Tensor) -> Result<Value> {
    Ok(match tensor.element_type() {
        ElementType::F32 => Value::from_shape(tensor.shape(), tensor.as_slice::<f32>()?.to_vec())?,
        // rten has no 64-bit integers.
        ElementType::I64 => {
            let narrow = tensor.as_slice::<i64>()?.iter().map(|&value| i32::try_from(value));
            Value::from_shape(tensor.shape(), narrow.collect::<Result<Vec<_>, _>>()?)?
        }
        other => bail!("an input is {other}: expected f32 or i64"),
    })
}
