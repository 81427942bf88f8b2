//! Ensembles of decision trees.

use bayplan_graph::Invalid;
use bayplan_graph::ops::{Forest, Reduction};
use bayplan_kernels::Cpu;
use bayplan_kernels::forest::{self, Feature};
use bayplan_tensor::{ElementType, Number, TensorViewMut};

use super::{Inputs, Kernel, Shapes};

struct Trees {
    op: Forest,
    element: ElementType,
}

pub(super) fn select(op: Forest, element: ElementType) -> Box<dyn Kernel> {
    Box::new(Trees { op, element })
}

impl Kernel for Trees {
    fn describe(&self) -> String {
        "forest".to_owned()
    }

    fn scratch_bytes(&self, cpu: &Cpu, shapes: Shapes<'_>) -> usize {
        let [rows, columns, trees] = [0, 1, 3].map(|operand| shapes.operand(operand)[0]);
        forest::scratch_bytes(cpu, [rows, trees, columns * self.element.bits() / 8])
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        scratch: &mut [u8],
        result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        match self.element {
            ElementType::F32 => self.run_on(inputs, self.op.start() as f32, scratch, result),
            _ => self.run_on(inputs, self.op.start(), scratch, result),
        }
    }
}

impl Trees {
    fn run_on<T: Feature + Number + PartialOrd + std::ops::Add<Output = T>>(
        &self,
        inputs: &Inputs<'_>,
        start: T,
        scratch: &mut [u8],
        result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        let forest = forest::Forest::<T> {
            columns: inputs.elements(1),
            nodes: inputs.elements::<T::Key>(2).as_chunks().0,
            trees: inputs.elements(3),
            leaves: inputs.elements(4),
            features: inputs.views[0].shape()[1],
            width: inputs.views[4].shape()[1],
            targets: self.op.targets,
        };
        let (cpu, x, totals) = (inputs.cpu, inputs.elements(0), result.into_slice()?);
        totals.fill(start);
        if self.op.function == Reduction::Sum {
            forest.run(cpu, x, |total, score| total + score, scratch, totals);
        } else {
            let is_least = self.op.function == Reduction::Min;
            let better = |old: T, new: T| if is_least { new < old } else { new > old };
            forest.run(
                cpu,
                x,
                |old, new| if better(old, new) { new } else { old },
                scratch,
                totals,
            );
        }
        Ok(())
    }
}
