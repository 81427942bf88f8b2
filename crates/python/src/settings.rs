//! The keywords of `bayplan.compile` as options.

use std::collections::BTreeMap;
use std::path::PathBuf;

use bayplan::gpu::{Adapter, Gpu};
use bayplan::tcu::Architecture;
use bayplan::{Options, Target};
use bytesize::ByteSize;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::error::{bad_argument, raise};

/// A setting that is not there keeps its default, so older pickles lack nothing.
pub fn options(settings: &Bound<'_, PyDict>) -> PyResult<Options> {
    let mut options = Options::new();
    for (key, value) in settings.iter().filter(|(_, value)| !value.is_none()) {
        let key: String = key.extract()?;
        options = apply(options, &key, &value)
            .map_err(|cause| {
                let cause = cause.value(settings.py());
                bad_argument(format!("`{key}` cannot be {value:?}: {cause}"))
            })?
            .map_err(raise)?;
    }
    Ok(options)
}

/// The outer error is about the value's form.
fn apply(
    mut options: Options,
    key: &str,
    value: &Bound<'_, PyAny>,
) -> PyResult<bayplan::Result<Options>> {
    Ok(Ok(match key {
        "target" => return Ok(target(&value.extract::<String>()?)?.map(|it| options.target(it))),
        "architecture" => {
            let architecture = Architecture::from_json(value.extract::<&[u8]>()?);
            return Ok(architecture.map(|it| options.target(Target::Tcu(it))));
        }
        "strategy" => return Ok(value.extract::<String>()?.parse().map(|it| options.strategy(it))),
        "precision" => {
            return Ok(value.extract::<String>()?.parse().map(|it| options.precision(it)));
        }
        "threads" => options.threads(value.extract()?),
        "half_weights" => options.half_weights(value.extract()?),
        "allow_clipping" => options.allow_clipping(value.extract()?),
        "cpu_fallback" => options.cpu_fallback(value.extract()?),
        "iteration_limit" => options.iteration_limit(value.extract()?),
        "memory_limit" => options.memory_limit(bytes(value)?.try_into().unwrap_or(usize::MAX)),
        "cache" => options.cache(value.extract::<PathBuf>()?),
        "cache_limit" => options.cache_limit(bytes(value)?),
        "input_shapes" => {
            for (name, shape) in value.extract::<BTreeMap<String, Vec<Option<usize>>>>()? {
                for (axis, len) in shape.into_iter().enumerate() {
                    options =
                        len.into_iter().fold(options, |it, len| it.input_length(&name, axis, len));
                }
            }
            options
        }
        "input_ranks" => (value.extract::<BTreeMap<String, usize>>()?.into_iter())
            .fold(options, |options, (name, rank)| options.input_rank(name, rank)),
        "outputs" => options.outputs(value.extract::<Vec<String>>()?),
        "carry" => (value.extract::<BTreeMap<String, String>>()?.into_iter())
            .fold(options, |options, (output, input)| options.carry(output, input)),
        "carry_cache" => options.carry_cache(value.extract()?),
        _ => return Err(bad_argument("only a later release of bayplan has that setting")),
    }))
}

fn bytes(value: &Bound<'_, PyAny>) -> PyResult<u64> {
    let size = value.str()?.to_cow()?.parse::<ByteSize>();
    Ok(size.map_err(|_| bad_argument("expected bytes, or a size such as 256MiB"))?.0)
}

fn target(name: &str) -> PyResult<bayplan::Result<Target>> {
    Ok(match &*name.to_lowercase() {
        "cpu" => Ok(Target::Cpu),
        "reference" => Ok(Target::Reference),
        "gpu" => Gpu::new().map(Target::Gpu),
        name => {
            let expected = "expected cpu, reference, gpu, gpu:ADAPTER or FILE.tarch";
            let adapter = name.strip_prefix("gpu:").ok_or_else(|| bad_argument(expected))?;
            Adapter::find(adapter).and_then(|adapter| adapter.open()).map(Target::Gpu)
        }
    })
}
