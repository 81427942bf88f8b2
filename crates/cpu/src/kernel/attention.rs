//! Attention in `f32`, which reads its operands through the views before it.

use bayplan_graph::{Graph, Invalid, ValueId, ops};
use bayplan_kernels::Cpu;
use bayplan_kernels::attention::{Attention, Head};
use bayplan_tensor::TensorViewMut;
use bayplan_tensor::shape::unravel;

use super::{Inputs, Kernel, Shapes};
use crate::views::Chain;

pub(super) fn select(graph: &Graph, op: ops::Attention, operands: &[ValueId]) -> Box<dyn Kernel> {
    let chains = operands.iter().map(|&operand| Chain::behind(graph, operand).1).collect();
    Box::new(Fused { op, chains })
}

struct Fused {
    op: ops::Attention,
    chains: Vec<Chain>,
}

impl Fused {
    /// The extents, and the bytes of scratch for operands that must be copied.
    fn measure(&self, shapes: Shapes<'_>) -> (Attention, usize) {
        let (mut copied, mut matrices) = (0, [[0; 2]; 3]);
        for (at, chain) in self.chains.iter().enumerate() {
            let (shape, bytes) = chain.measure::<f32>(&shapes.operand(at), shapes.sizes);
            if let (Some(matrix), Some(own)) = (matrices.get_mut(at), shape.last_chunk()) {
                *matrix = *own;
            }
            copied += bytes;
        }
        let ([[_, depth], _, [keys, width]], mut result) = (matrices, shapes.result());
        let abreast = if self.op.tokens_first { result[result.len() - 2] } else { 1 };
        self.op.reorder(&mut result);
        let (queries, scale, fill) = (result[result.len() - 2], self.op.scale, self.op.fill);
        let (scale, fill) = (scale as f32, fill as f32);
        (
            Attention { queries, keys, depth, width, abreast, scale, fill, clears: self.op.clears },
            copied,
        )
    }
}

impl Kernel for Fused {
    fn describe(&self) -> String {
        if self.op.hides || self.op.mask { "attention + mask" } else { "attention" }.to_owned()
    }

    fn scratch_bytes(&self, cpu: &Cpu, shapes: Shapes<'_>) -> usize {
        let (attention, copied) = self.measure(shapes);
        attention.scratch_bytes(cpu) + copied
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        scratch: &mut [u8],
        result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        let (cpu, sizes, scratch) = (inputs.cpu, inputs.shapes.sizes, &mut &mut *scratch);
        let hidden = self.op.hidden_position().map(|at| {
            let stored = (inputs.views[at].as_bytes(), inputs.views[at].shape());
            self.chains[at].read(cpu, stored, sizes, scratch)
        });
        let mut read = |at: usize| -> Result<_, Invalid> {
            let stored = (inputs.floats(at)?, inputs.views[at].shape());
            Ok(self.chains[at].read(cpu, stored, sizes, scratch))
        };
        let (queries, keys, values) = (read(0)?, read(1)?, read(2)?);
        let mask = self.op.mask_position().map(read).transpose()?;

        let mut shape = inputs.shapes.result();
        self.op.reorder(&mut shape);
        let head = |number| {
            let place = unravel(number, &shape[..shape.len() - 2]);
            Head {
                queries: queries.matrix(&place),
                keys: keys.matrix(&place).transposed(),
                values: values.matrix(&place),
                hidden: hidden.as_ref().map(|hidden| hidden.matrix(&place)),
                mask: mask.as_ref().map(|mask| mask.matrix(&place)),
            }
        };
        self.measure(inputs.shapes).0.run(cpu, &head, scratch, result.into_slice()?);
        Ok(())
    }
}
