//! Runs the tests' models through `ort`, on the library that `ORT_DYLIB_PATH` names.

use std::collections::BTreeMap;
use std::mem::offset_of;

use ort::environment::Environment;
use ort::memory::Allocator;
use ort::session::builder::GraphOptimizationLevel;
use ort::session::{RunOptions, Session};
use ort::value::{DynValueTypeMarker, Map, Tensor, TensorRef};
use ort::{Result, inputs};

fn load(environment: &Environment, name: &str) -> Result<Session> {
    let builder =
        Session::builder(environment)?.with_optimization_level(GraphOptimizationLevel::Level3)?;
    builder.with_intra_threads(2)?.commit_from_file(format!("{name}.onnx"))
}

/// The entries that are newer than the header which the other tests have.
fn print_positions() {
    macro_rules! print_each {
        ($($name:ident)*) => {$(
            let position = offset_of!(ort::sys::OrtApi, $name) / size_of::<usize>();
            println!("entry {position} {}", stringify!($name));
        )*};
    }
    print_each!(
        RunOptionsEnableProfiling RunOptionsDisableProfiling KernelInfoGetAttributeArray_string
        SetPerSessionThreadPoolCallbacks GetMemPatternEnabled GetSessionExecutionMode
        SessionReleaseCapturedGraph GetExperimentalFunction KernelContext_GetSyncStream
        SessionOptionsSetWeightlessSourceModelBuffer KernelContext_GetPreallocatedOutput
        SessionOptionsSetEpContextDataReadFunc GetModelPackageApi
    );
}

fn main() -> Result<()> {
    print_positions();
    let environment = ort::init().build()?;
    let mut session = load(&environment, "described")?;
    for port in session.inputs().iter().chain(session.outputs()) {
        println!("{} {:?}", port.name(), port.dtype());
    }
    println!("{:?}", session.metadata()?.custom("labels"));

    let items = [1_f32, 2.0, 3.0, -4.0, 5.0, 6.0];
    let x = Tensor::from_array(([2, 3], items.to_vec()))?;
    let lent = TensorRef::from_array_view(([2, 3], &items[..]))?;
    println!("{:?}", session.run(inputs![lent])?["y"].try_extract_tensor::<f32>()?);
    println!("{:?}", Tensor::from_array(([1], vec![7_u8]))?.clone().try_extract_tensor::<u8>()?);
    let options = RunOptions::new()?;
    let outputs = pollster::block_on(session.run_async(inputs![x.clone()], &options)?)?;
    println!("{:?}", outputs["best"].try_extract_tensor::<i64>()?);
    drop(outputs);

    let mut binding = session.create_binding()?;
    binding.bind_input("x", &x)?;
    binding.bind_output("y", Tensor::<f32>::new(&Allocator::default(), [2_usize, 2])?)?;
    binding.bind_output_to_device("best", session.allocator().memory_info())?;
    println!("{:?}", session.run_binding(&binding)?["y"].try_extract_tensor::<f32>()?);
    println!("{:?}", session.run(inputs!["z" => &x]).err().map(|error| error.code()));
    options.terminate()?;
    println!("{:?}", session.run_with_options(inputs![&x], &options).err().map(|it| it.code()));

    let [words, suffix] = [["naïve"], ["!"]].map(|it| Tensor::from_string_array(([1], &it[..])));
    println!(
        "{:?}",
        load(&environment, "words")?.run(inputs![words?, suffix?])?[0].try_extract_strings()?
    );

    let map = Map::<String, f32>::new([("c".to_owned(), 1.5), ("a".to_owned(), 2.5)])?;
    let mut maps = load(&environment, "maps")?;
    for row in maps.run(inputs![map])?[0].try_extract_sequence::<DynValueTypeMarker>()? {
        println!("{:?}", BTreeMap::from_iter(row.try_extract_key_values::<i64, f32>()?));
    }
    Ok(())
}
