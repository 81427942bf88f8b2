//! Compares the cooperative shaders with the plain ones, since the feature is experimental.

use std::panic::{AssertUnwindSafe, catch_unwind};

use bayplan_graph::ops::{Attention, MatMul};
use bayplan_graph::{Builder, Graph, InputAxis, Invalid};
use bayplan_plan::Host;
use bayplan_tensor::ElementType;

use super::TensorCores;
use crate::trial::{Trial, agree, refused, seeded};
use crate::{Gpu, GpuError, Settings};

/// Ragged, and more than a workgroup's in each direction.
const ROWS: usize = 70;
const DEPTH: usize = 24;
const COLUMNS: usize = 36;

pub(crate) fn check<H: Host + 'static>(
    gpu: &Gpu,
    host: impl Fn() -> H,
) -> Result<TensorCores, GpuError> {
    let unavailable =
        |cause: &str| GpuError::Unavailable(format!("the GPU `{}` {cause}", gpu.adapter().name));
    let cores = gpu.abilities().tensor_cores;
    let cores =
        cores.ok_or_else(|| unavailable("offers no square matrices of f16 with sums in f32"))?;
    let mut plain =
        Settings { half_weights: true, depth_parts: vec![1], ..Settings::new(*gpu.abilities()) };
    plain.tiles = Vec::from_iter(plain.tiles.pop());
    let mut cooperative = Settings { tiles: Vec::new(), ..plain.clone().with_tensor_cores(cores) };
    let smallest = cooperative.cooperative_tiles.pop();
    cooperative.cooperative_tiles =
        vec![smallest.ok_or_else(|| unavailable("has room for no tile on tensor cores"))?];

    let graph = small_case().map_err(refused)?;
    let outputs = |settings| Trial::new(gpu, &graph, settings, host())?.outputs();
    let expected = outputs(&plain)?;
    // naga panics on some of what it cannot yet translate.
    let found = catch_unwind(AssertUnwindSafe(|| outputs(&cooperative)))
        .map_err(|_| unavailable("has tensor cores for which wgpu cannot compile"))??;
    match found.iter().zip(&expected).all(|(found, expected)| agree(found, expected, true)) {
        true => Ok(cores),
        false => Err(unavailable("gives wrong results on its tensor cores")),
    }
}

/// A product and attention.
fn small_case() -> Result<Graph, Invalid> {
    let mut builder = Builder::default();
    let mut input = |name, shape: [usize; 2]| {
        builder.input(name, ElementType::F32, &shape.map(InputAxis::Fixed))
    };
    let query = input("query", [ROWS, DEPTH])?;
    let (key, value) = (input("key", [DEPTH, COLUMNS])?, input("value", [COLUMNS, DEPTH])?);
    let weights = builder.constant(seeded(&[DEPTH, COLUMNS], u64::MAX)?);
    let product = builder.add(MatMul::default(), &[query, weights])?;
    let attention = builder.add(Attention::default(), &[query, key, value])?;
    Ok(builder.finish(vec![("product".into(), product), ("attention".into(), attention)]))
}

#[cfg(test)]
mod tests {
    use wgpu::naga::valid::{Capabilities, ValidationFlags, Validator};
    use wgpu::naga::{AddressSpace, front};

    use super::*;
    use crate::kernel::Selector;
    use crate::{Abilities, Tile};

    /// No software adapter has matrices of 16x16, or has these shaders unrolled.
    #[test]
    fn a_cards_shaders_are_valid_and_keep_to_its_workgroup_memory() {
        let graph = small_case().unwrap();
        for (side, threads, workgroup_bytes) in
            [(16, 32, 48 << 10), (16, 64, 64 << 10), (8, 32, 32 << 10)]
        {
            let abilities = Abilities { workgroup_bytes, ..Abilities::of_a_large_card() };
            let cores = TensorCores { side, threads };
            let tiles = Tile::candidates(&abilities, Some(cores));
            let settings = Settings {
                cooperative_tiles: tiles.clone(),
                ..Settings::new(abilities).with_tensor_cores(cores)
            };
            let select = |value| Selector::alone(&graph, &settings, value).select().unwrap();
            let shaders = graph.outputs().iter().flat_map(|it| select(it.1).shaders);
            let sources = shaders.map(|shader| shader.recipe.expand().0);
            let used = Vec::from_iter(
                sources.filter(|it| it.contains("coop_mat")).map(|it| workgroup_bytes_of(&it)),
            );
            let (attention, products) = used.split_last().unwrap();
            assert_eq!(products, Vec::from_iter(tiles.iter().map(Tile::workgroup_bytes)));
            assert!(*attention <= workgroup_bytes);
        }
    }

    fn workgroup_bytes_of(source: &str) -> usize {
        let module = front::wgsl::parse_str(source).unwrap();
        let _info =
            Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module).unwrap();
        // wgpu has naga's writer of SPIR-V only where it has Vulkan.
        #[cfg(any(target_os = "linux", windows))]
        wgpu::naga::back::spv::write_vec(&module, &_info, &Default::default(), None).unwrap();
        let shared =
            module.global_variables.iter().filter(|(_, it)| it.space == AddressSpace::WorkGroup);
        shared.map(|(_, it)| module.types[it.ty].inner.size(module.to_ctx()) as usize).sum()
    }
}
