//! Constants on the device.

use std::borrow::Cow;
use std::collections::HashMap;

use bayplan_graph::{Constant, Graph};
use bayplan_tensor::ElementType;
use bayplan_tensor::shape::{Offsets, element_bytes};
use half::f16;

use crate::shader::Operand;
use crate::{Gpu, GpuError};

/// wgpu holds a second copy of what is written until it has been submitted.
const STAGED_BYTES: usize = 32 << 20;

/// The weights of a product in the order in which it reads them, with rows filled up to whole quads.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Packing {
    shape: Vec<usize>,
    strides: Vec<isize>,
    pub element: ElementType,
}

impl Packing {
    /// `in_halves` is granted unless a weight is too large for `f16`, or the largest so small that
    /// the others would lose their digits.
    pub fn new(constant: &Constant, shape: &[usize], strides: &[isize], in_halves: bool) -> Self {
        const USABLE: std::ops::Range<f32> = 1e-3..65504.0;
        let largest = || floats(constant.bytes()).map(f32::abs).max_by(f32::total_cmp);
        let fits = in_halves && largest().is_some_and(|largest| USABLE.contains(&largest));
        let element = if fits { ElementType::F16 } else { ElementType::F32 };
        Self { shape: shape.to_vec(), strides: strides.to_vec(), element }
    }

    fn bytes(&self) -> usize {
        let (columns, rows) = self.shape.split_last().expect("weights have rows");
        rows.iter().product::<usize>() * columns.next_multiple_of(4) * element_bytes(self.element)
    }

    fn pack(&self, bytes: &[u8]) -> Vec<u8> {
        let last = self.shape.len() - 1;
        let (columns, step) = (self.shape[last], self.strides[last] as usize);
        let (words, _) = bytes.as_chunks();
        let mut packed = Vec::with_capacity(self.bytes());
        for start in Offsets::new(&self.shape[..last], &self.strides[..last], 0) {
            let row = (0..columns).map(|column| words[start + column * step]);
            let row = row.chain(std::iter::repeat_n([0; 4], columns.next_multiple_of(4) - columns));
            match self.element {
                ElementType::F16 => {
                    packed.extend(
                        row.flat_map(|it| f16::from_f32(f32::from_le_bytes(it)).to_le_bytes()),
                    );
                }
                _ => packed.extend(row.flatten()),
            }
        }
        packed
    }
}

fn floats(bytes: &[u8]) -> impl Iterator<Item = f32> {
    bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes)
}

/// The constants that shaders read, until they are uploaded.
#[derive(Debug, Default)]
pub(crate) struct Weights {
    all: Vec<(Constant, Option<Packing>)>,
    positions: HashMap<Operand, usize>,
}

impl Weights {
    /// The bytes that `operand` takes on the device, if it is a constant.
    pub fn bytes_of(graph: &Graph, operand: &Operand) -> Option<usize> {
        Some(stored_bytes(graph.as_constant(operand.value)?, &operand.packing))
    }

    /// Its position among the buffers that [`upload`](Self::upload) gives.
    pub fn place(&mut self, constant: &Constant, operand: Operand) -> usize {
        *self.positions.entry(operand).or_insert_with_key(|operand| {
            self.all.push((constant.clone(), operand.packing.clone()));
            self.all.len() - 1
        })
    }

    pub fn total_bytes(&self) -> usize {
        self.all.iter().map(|(constant, packing)| stored_bytes(constant, packing)).sum()
    }

    /// Each has a buffer of its own, so a model's size is not bound by the largest buffer's.
    pub fn upload(self, gpu: &Gpu) -> Result<Vec<wgpu::Buffer>, GpuError> {
        let flush = || gpu.submit(|_| ()).and_then(|_| gpu.finish());
        let (mut buffers, mut staged) = (Vec::new(), 0);
        for (constant, packing) in self.all {
            let bytes =
                packing.map_or(Cow::from(constant.bytes()), |it| it.pack(constant.bytes()).into());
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
    packing.as_ref().map_or(constant.bytes().len(), Packing::bytes)
}
