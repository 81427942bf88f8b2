//! What the dispatches of a submission are given, in one buffer that is updated between runs.

use std::collections::HashMap;
use std::ops::Range;

use bayplan_plan::counts;
use wgpu::BufferUsages;

use crate::device::BINDING_ALIGNMENT;
use crate::{Gpu, GpuError};

const SLOT_WORDS: usize = BINDING_ALIGNMENT / size_of::<u32>();

/// Changes that are no more words apart are one write.
const GAP_WORDS: usize = 8;

/// With more writes than this, one of everything is quicker.
const MAX_WRITES: usize = 128;

/// Collects each dispatch's block of words. Equal blocks share a place, so a length that all layers
/// read is written once.
#[derive(Default)]
pub(super) struct Blocks {
    words: Vec<u32>,
    starts: HashMap<(usize, Vec<u32>), usize>,
}

impl Blocks {
    /// The words that a dispatch of this pipeline gets.
    pub fn place(&mut self, pipeline: usize, block: Vec<u32>) -> Range<usize> {
        let len = block.len();
        let start = *self.starts.entry((pipeline, block)).or_insert_with_key(|(_, block)| {
            let start = self.words.len();
            self.words.extend(block);
            self.words.resize(start + len.next_multiple_of(SLOT_WORDS), 0);
            start
        });
        start..start + len
    }

    pub fn upload(self, gpu: &Gpu) -> Result<Uniforms, GpuError> {
        let usage = BufferUsages::UNIFORM | BufferUsages::COPY_DST;
        let buffer = gpu.buffer(size_of_val(&self.words[..]), usage)?;
        let mut uniforms = Uniforms { buffer, words: vec![0; self.words.len()] };
        uniforms.write(gpu, self.words).map(|()| uniforms)
    }
}

#[derive(Debug)]
pub(super) struct Uniforms {
    pub buffer: wgpu::Buffer,
    /// What the buffer holds.
    words: Vec<u32>,
}

impl Uniforms {
    /// The buffer's words with these blocks in their places. `None` in place of a block keeps what is
    /// there. There are none if two blocks that share a place have come to differ.
    pub fn with_blocks(
        &self,
        blocks: impl Iterator<Item = (Range<usize>, Option<Vec<u32>>)>,
    ) -> Option<Vec<u32>> {
        let (mut words, mut is_set) =
            (self.words.clone(), vec![false; self.words.len() / SLOT_WORDS]);
        for (place, block) in blocks {
            let block = block.as_deref().unwrap_or(&self.words[place.clone()]);
            if !std::mem::replace(&mut is_set[place.start / SLOT_WORDS], true) {
                words[place].copy_from_slice(block);
            } else if words[place] != *block {
                return None;
            }
        }
        Some(words)
    }

    /// Queues writes of those of `words` that the buffer does not hold yet.
    pub fn write(&mut self, gpu: &Gpu, words: Vec<u32>) -> Result<(), GpuError> {
        let mut runs: Vec<Range<usize>> = Vec::new();
        for at in (0..words.len()).filter(|&at| words[at] != self.words[at]) {
            match runs.last_mut() {
                Some(run) if at <= run.end + GAP_WORDS => run.end = at + 1,
                _ => runs.push(at..at + 1),
            }
        }
        if runs.len() > MAX_WRITES {
            runs.truncate(1);
            runs[0].end = words.len();
        }
        gpu.checked(|| {
            for run in runs {
                let bytes: &[u8] = bytemuck::cast_slice(&words[run.clone()]);
                gpu.write(&self.buffer, run.start * size_of::<u32>(), bytes);
                counts::note(|it| it.uploaded_bytes += bytes.len() as u64);
            }
        })?;
        self.words = words;
        Ok(())
    }
}
