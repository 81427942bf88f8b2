//! Puts some pixels of a channels-last image into an image that has a plane for each channel.
#![allow(unsafe_code)]

use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use crate::Cpu;
use crate::threads::CHUNK;
use crate::transpose::transpose_unchecked;

/// `pixels` are those from number `first` on.
///
/// Threads share them as the layer before did, so each finds its own in its cache.
pub fn scatter(cpu: &Cpu, pixels: &[f32], channels: usize, first: usize, planes: &mut [f32]) {
    let (count, plane_len) = (pixels.len() / channels, planes.len() / channels);
    assert!(first + count <= plane_len);
    let each = count.div_ceil(cpu.threads.count()).max(CHUNK / channels).next_multiple_of(8).max(8);
    let corner = AtomicPtr::new(planes[first..].as_mut_ptr());
    cpu.threads.for_each_task(count.div_ceil(each), &mut [], |task, _| {
        let (start, len) = (task * each, each.min(count - task * each));
        let from = (pixels[start * channels..].as_ptr().cast(), channels);
        let to = (corner.load(Relaxed).wrapping_add(start).cast(), plane_len);
        // SAFETY: every plane has these pixels, and no other task writes them.
        unsafe { transpose_unchecked::<4>(cpu.isa, [channels, len], from, to) };
    });
}
