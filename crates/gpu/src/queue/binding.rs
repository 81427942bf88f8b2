//! The part of an allocation that a shader sees.

use std::ops::Range;

use bayplan_queue::device::{Layout, MAX_AXES};

use crate::device::BINDING_ALIGNMENT;

/// Every element on a GPU is one word or two, since kernels in WGSL can use no other types.
pub(super) const WORD_BYTES: usize = 4;

#[derive(Debug)]
pub(super) struct Binding {
    pub buffer: wgpu::Buffer,
    pub bytes: Range<usize>,
}

impl Binding {
    pub fn whole(buffer: wgpu::Buffer) -> Self {
        Self { bytes: 0..buffer.size() as usize, buffer }
    }

    /// The least that can be bound with `span` in it.
    pub fn around(buffer: &wgpu::Buffer, span: Range<usize>) -> Self {
        Self { buffer: buffer.clone(), bytes: aligned(span) }
    }

    pub fn widen(&mut self, span: Range<usize>) {
        self.bytes = aligned(self.bytes.start.min(span.start)..self.bytes.end.max(span.end));
    }

    pub fn resource(&self) -> wgpu::BindingResource<'_> {
        wgpu::BindingResource::Buffer(wgpu::BufferBinding {
            buffer: &self.buffer,
            offset: self.bytes.start as u64,
            size: wgpu::BufferSize::new(self.bytes.len() as u64),
        })
    }

    /// Where the index of all zeros would be among the bound elements, and the step of each axis.
    /// They wrap as a shader's sums do, so they are right for every element that is bound.
    pub fn addressing(&self, layout: &Layout) -> (u32, [u32; MAX_AXES]) {
        let bounds = &layout.bounds;
        let strides: [u32; MAX_AXES] = std::array::from_fn(|axis| {
            (axis + 1..MAX_AXES).map(|later| bounds.len(later)).product::<usize>() as u32
        });
        let skipped =
            (0..MAX_AXES).map(|axis| strides[axis].wrapping_mul(bounds.start[axis] as u32));
        let skipped =
            skipped.fold((self.bytes.start / layout.element_bytes) as u32, u32::wrapping_add);
        (skipped.wrapping_neg(), strides)
    }
}

pub(super) fn aligned(span: Range<usize>) -> Range<usize> {
    span.start - span.start % BINDING_ALIGNMENT..span.end
}
