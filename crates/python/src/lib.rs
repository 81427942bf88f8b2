//! `bayplan._native`, on which the Python package is built. Its types are in `_native.pyi`.

mod arrays;
mod context;
mod error;
mod files;
mod function;
mod model;
mod process_bound;
mod resident;
mod settings;
mod stop;
mod text;
mod tile;
mod trace;
mod values;

use std::ffi::OsString;

use bayplan::ValueType;
use bayplan::gpu::Adapter;
use pyo3::prelude::*;

/// Runs the `bayplan` program, and returns its status.
#[pyfunction]
fn main(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| bayplan_cli::main(arguments))
}

#[pyfunction]
fn adapters(py: Python<'_>) -> Vec<(String, String, String, String, u32)> {
    let describe = |it: &Adapter| {
        (
            it.name().into(),
            it.kind().to_string(),
            it.api().into(),
            it.driver().into(),
            it.vendor_id(),
        )
    };
    py.detach(Adapter::all).iter().map(describe).collect()
}

// A function's idle contexts are locked only under the GIL, so that no fork can find them taken.
#[pymodule(name = "_native", gil_used = true)]
fn native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    let types =
        ValueType::ONNX_TENSORS.iter().map(|(code, name, ty)| (code, name, arrays::numpy_name(ty)));
    module.add("TENSOR_TYPES", types.collect::<Vec<_>>())?;
    module.add_class::<context::Context>()?;
    module.add_class::<function::Function>()?;
    module.add_class::<function::Plan>()?;
    module.add_class::<model::Model>()?;
    module.add_class::<resident::DeviceTensor>()?;
    module.add_class::<stop::StopFlag>()?;
    module.add_class::<trace::Trace>()?;
    module.add_class::<text::Answers>()?;
    module.add_class::<text::Generator>()?;
    module.add_function(wrap_pyfunction!(adapters, module)?)?;
    module.add_function(wrap_pyfunction!(files::download, module)?)?;
    module.add_function(wrap_pyfunction!(files::write_output, module)?)?;
    module.add_function(wrap_pyfunction!(tile::split, module)?)?;
    module.add_function(wrap_pyfunction!(tile::tile, module)?)?;
    module.add_function(wrap_pyfunction!(main, module)?)
}
