//! Compares the CPU back end with the reference on seeded graphs.

use std::num::NonZeroUsize;

pub use bayplan_cases::Case;
use bayplan_cases::{agree, evaluate, run};
use bayplan_cpu::{Banding, CpuBackend, Isa};
use bayplan_graph::backend::{Backend, Strategy};
use bayplan_graph::{Graph, ReferenceBackend, Signature, ValueId};
use bayplan_tensor::Tensor;

pub trait Check {
    /// Runs the graph on the reference, and `prepare` of it on every instruction set and on one and
    /// three threads, and in tiny bands. Debug assertions have each memory plan replayed by the
    /// checker. Returns how many steps ran in groups.
    fn check(self, outputs: &[ValueId], prepare: impl Fn(Graph) -> Graph) -> usize;

    /// The same for a graph with this case's inputs.
    fn check_graph(self, graph: Graph, prepare: impl Fn(Graph) -> Graph) -> usize;
}

impl Check for Case {
    fn check(mut self, outputs: &[ValueId], prepare: impl Fn(Graph) -> Graph) -> usize {
        let graph = self.finish(outputs);
        self.check_graph(graph, prepare)
    }

    fn check_graph(mut self, graph: Graph, prepare: impl Fn(Graph) -> Graph) -> usize {
        let bands = Banding { least_bytes: 1, band_bytes: self.pick(&[1, 1, 300, 2000]) };
        let seed = self.seed;
        let expected =
            run(ReferenceBackend::new(graph.clone()), &Signature::of(&graph), &self.inputs);
        let prepared = prepare(graph.clone());
        let (signature, mut grouped) = (Signature::of(&prepared), 0);
        for isa in Isa::available() {
            let whole = Strategy::LocalIsolated.into();
            let [alone, threaded, banded] =
                [(1, whole), (3, whole), (1, bands)].map(|(threads, banding)| {
                    let threads = NonZeroUsize::new(threads).unwrap();
                    let backend =
                        CpuBackend::compile(prepared.clone(), isa, threads).with_banding(banding);
                    let plan = backend.plan(&evaluate(&signature, &self.inputs)).unwrap().unwrap();
                    grouped = plan.steps.iter().filter(|step| step.group.is_some()).count();
                    run(backend, &signature, &self.inputs)
                });
            let is_right =
                alone.iter().zip(&expected).all(|(found, expected)| agree(found, expected));
            assert!(is_right, "seed {seed} on {isa:?}:\n{graph}\nran as\n{prepared}");
            assert!(
                same_bits(&alone, &threaded),
                "seed {seed} depends on the thread count:\n{prepared}"
            );
            assert!(same_bits(&alone, &banded), "seed {seed} depends on {bands:?}:\n{prepared}");
        }
        grouped
    }
}

/// All NaNs count as one, since which of two a sum keeps is up to the compiler.
fn same_bits(a: &[Tensor], b: &[Tensor]) -> bool {
    let bits = |tensor: &Tensor| -> Vec<_> {
        tensor.view().to_f64_vec().into_iter().map(|x| (!x.is_nan()).then(|| x.to_bits())).collect()
    };
    a.iter().zip(b).all(|(a, b)| a == b || (a.element_type().is_float() && bits(a) == bits(b)))
}
