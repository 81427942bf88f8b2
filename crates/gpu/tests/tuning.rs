//! Tuning, and what it keeps in the cache. These need an adapter, so run them with `--ignored`.

use std::fs;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;

use bayplan_cache::Cache;
use bayplan_cases::{Case, agree, evaluate, run};
use bayplan_cpu::{CpuHost, Isa};
use bayplan_gpu::{Adapter, Gpu, Layers, Settings, Tile, Tuning, Winners};
use bayplan_graph::Graph;
use bayplan_graph::ops::MatMul;
use bayplan_plan::backend::Backend;
use bayplan_plan::{ReferenceBackend, Signature};
use bayplan_tensor::Tensor;

fn host() -> CpuHost {
    CpuHost::new(Isa::from_environment().unwrap(), NonZeroUsize::MIN)
}

fn cache(folder: &Path, build: &str) -> Cache {
    Cache::new(folder.into(), 1 << 30, build)
}

/// The best one, as if it had room only for the tiles of 64 threads, which are few.
fn small_adapter() -> Adapter {
    let mut adapter = Adapter::best().unwrap().clone();
    adapter.abilities.workgroup_threads = 64;
    adapter
}

/// Two products of one size, with free rows.
fn products([rows, depth, columns]: [usize; 3]) -> (Graph, Vec<Tensor>) {
    let mut case = Case::new(0);
    let x = case.input(&[rows, depth], 1);
    let results = [(); 2].map(|()| {
        let weights = case.constant(&[depth, columns]);
        case.builder.add(MatMul::default(), &[x, weights]).unwrap()
    });
    (case.finish(&results), case.inputs)
}

/// Compares the products with the reference, and returns their kernels' descriptions.
fn check(gpu: &Gpu, sizes: [usize; 3], settings: &Settings) -> String {
    let (graph, inputs) = products(sizes);
    let (signature, backend) =
        (Signature::of(&graph), bayplan_gpu::compile(graph.clone(), gpu, settings, host()));
    let steps = backend.plan(&evaluate(&signature, &inputs)).unwrap().unwrap().steps;
    let expected = run(ReferenceBackend::new(graph), &signature, &inputs);
    assert!(
        run(backend, &signature, &inputs).iter().zip(&expected).all(|(a, b)| agree(a, b)),
        "{settings:?}"
    );
    Vec::from_iter(steps.into_iter().map(|step| step.kernel)).join("; ")
}

fn damage_all(folder: &Path) {
    for file in fs::read_dir(folder).unwrap() {
        let path = file.unwrap().path();
        let mut bytes = fs::read(&path).unwrap();
        bytes[0] ^= 1;
        fs::write(path, bytes).unwrap();
    }
}

#[test]
#[ignore = "needs a GPU adapter"]
fn winners_are_kept_and_taken_unless_they_are_stale_or_damaged() {
    let (adapter, folder, layers) =
        (small_adapter(), tempfile::tempdir().unwrap(), Arc::<Layers>::default());
    let (gpu, plain) = (Gpu::open(&adapter).unwrap(), Settings::new(adapter.abilities));
    let with = |tuning| Settings { tuning, ..plain.clone() };
    let (graph, inputs) = products([40, 132, 36]);
    let sizes = evaluate(&Signature::of(&graph), &inputs);
    bayplan_gpu::compile(graph, &gpu, &with(Tuning::Recording(layers.clone())), host())
        .plan(&sizes)
        .unwrap();

    let (winners, reports) = bayplan_gpu::tune(&gpu, &layers, &plain, host).unwrap();
    let [report] = &reports[..] else { panic!("{reports:?}") };
    assert_eq!((report.extent, report.steps, &report.wrong[..]), ([1, 40, 132, 36], 2, &[][..]));
    assert!(report.candidates > plain.tiles.len(), "{report:?}");
    assert!(!report.time.is_zero() && report.time <= report.untuned_time, "{report:?}");

    let own = cache(folder.path(), "one build");
    assert!(winners.save(&own, &adapter) && Winners::default().save(&own, &adapter));
    let tuned = with(Tuning::Tuned(Arc::new(Winners::load(&own, &adapter))));
    let tile = Vec::from_iter(report.winner.split('x').take(2)).join("x");
    for (rows, is_near) in [(40, true), (47, true), (90, false)] {
        let kernels = check(&gpu, [rows, 132, 36], &tuned);
        assert_eq!(kernels.contains("tuned") && kernels.contains(&tile), is_near, "{kernels}");
    }

    let mut updated = adapter.clone();
    updated.driver += ".1";
    assert_eq!(Winners::load(&own, &updated), Winners::default());
    assert_eq!(Winners::load(&cache(folder.path(), "another"), &adapter), Winners::default());
    assert_eq!(Winners::load(&own, &adapter), winners);
    damage_all(folder.path());
    assert_eq!(Winners::load(&own, &adapter), Winners::default());
}

#[test]
#[ignore = "needs a GPU adapter"]
fn pipelines_are_kept_and_damaged_ones_are_made_again() {
    let (adapter, folder) = (small_adapter(), tempfile::tempdir().unwrap());
    let mut settings = Settings::new(adapter.abilities);
    settings.tiles.drain(..settings.tiles.len() - 1);
    let entries_after_a_run = || {
        let gpu = Gpu::open(&adapter).unwrap().with_cache(Some(cache(folder.path(), "")));
        check(&gpu, [9, 20, 12], &settings);
        let files = fs::read_dir(folder.path())
            .unwrap()
            .map(|file| fs::read(file.unwrap().path()).unwrap());
        Vec::from_iter(files.map(|bytes| bytes[0]))
    };
    let first = entries_after_a_run();
    assert_eq!(first.is_empty(), adapter.api != "Vulkan");
    assert_eq!(entries_after_a_run(), first);
    damage_all(folder.path());
    assert_eq!(entries_after_a_run(), first);
}

/// Several tiles each way, with a ragged last one. A software adapter is slow to compile, so it takes
/// every third.
#[test]
#[ignore = "needs a GPU adapter"]
fn the_tiles_that_only_tuning_takes_cover_a_larger_product() {
    let gpu = Gpu::open(Adapter::best().unwrap()).unwrap();
    let plain = Settings::new(gpu.adapter().abilities);
    let is_quick = plain.abilities.is_software && std::env::var_os("BAYPLAN_GPU_SEEDS").is_none();
    let others = Tile::candidates(&plain.abilities, None).split_off(plain.tiles.len());
    for tile in others.into_iter().rev().step_by(if is_quick { 3 } else { 1 }) {
        let sizes = [2 * tile.rows() + 3, 3 * tile.slice + 4, tile.columns() + 12];
        check(&gpu, sizes, &Settings { tiles: vec![tile], depth_parts: vec![1], ..plain.clone() });
    }
}
