//! Constants on the device.

use std::collections::HashMap;

use bayplan_graph::{Constant, Graph};

use crate::packing::{Packing, as_weights};
use crate::shader::Operand;
use crate::{Gpu, GpuError};

/// wgpu holds a second copy of what is written until it has been submitted.
const STAGED_BYTES: usize = 32 << 20;

/// The constants that shaders read, until they are uploaded.
#[derive(Debug, Default)]
pub(crate) struct Weights {
    all: Vec<(Constant, Option<Packing>)>,
    /// A weight that several bodies read in the same form is stored once.
    positions: HashMap<(Constant, Option<Packing>), usize>,
}

impl Weights {
    /// The bytes that `operand` takes on the device, if it is a constant.
    pub fn bytes_of(graph: &Graph, operand: &Operand) -> Option<usize> {
        Some(stored_bytes(graph.as_constant(operand.value)?, &operand.packing))
    }

    /// Its position among the buffers that [`upload`](Self::upload) gives.
    pub fn place(&mut self, constant: &Constant, operand: Operand) -> usize {
        let stored =
            if operand.packing.is_some() { as_weights(constant) } else { constant.clone() };
        *self.positions.entry((stored, operand.packing)).or_insert_with_key(
            |(constant, packing)| {
                self.all.push((constant.clone(), packing.clone()));
                self.all.len() - 1
            },
        )
    }

    pub fn total_bytes(&self) -> usize {
        self.all.iter().map(|(constant, packing)| stored_bytes(constant, packing)).sum()
    }

    /// Each has a buffer of its own, so a model's size is not bound by the largest buffer's.
    pub fn upload(self, gpu: &Gpu) -> Result<Vec<wgpu::Buffer>, GpuError> {
        drop(self.positions);
        let flush = || gpu.submit(|_| ()).and_then(|_| gpu.finish());
        let (mut buffers, mut staged) = (Vec::new(), 0);
        for (constant, packing) in self.all {
            let loaded = packing.map_or_else(|| constant.load(), |packing| packing.pack(&constant));
            let loaded = loaded.map_err(|cause| GpuError::Resources(cause.to_string()))?;
            let bytes = loaded.bytes();
            let buffer = gpu.storage(bytes.len())?;
            for (position, part) in bytes.chunks(STAGED_BYTES).enumerate() {
                gpu.checked(|| gpu.write(&buffer, position * STAGED_BYTES, part))?;
                staged += part.len();
                if staged >= STAGED_BYTES {
                    staged = flush().map(|()| 0)?;
                }
            }
            constant.evict();
            buffers.push(buffer);
        }
        flush().map(|()| buffers)
    }
}

fn stored_bytes(constant: &Constant, packing: &Option<Packing>) -> usize {
    packing.as_ref().map_or(constant.byte_count(), Packing::bytes)
}
