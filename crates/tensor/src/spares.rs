//! Reuses the memory of large results once their owner has dropped them, since fresh memory must be
//! zeroed and often faulted in, which takes as long as a simple model.

use std::sync::{Arc, Mutex};

use crate::shape::byte_len;
use crate::{ElementType, Tensor, TensorError};

/// The allocator is quick with less.
const LEAST_BYTES: usize = 64 << 10;

/// It holds at most what the last round took.
#[derive(Debug, Default)]
pub struct Spares(Option<Arc<Shelf>>);

#[derive(Debug, Default)]
pub(crate) struct Shelf(Mutex<Shelved>);

#[derive(Debug, Default)]
struct Shelved {
    blocks: Vec<Box<[u8]>>,
    /// The lengths of the blocks that this round has taken, and that may come back.
    awaited: Vec<usize>,
}

impl Spares {
    /// Begins a round of calls to [`tensor`](Self::tensor).
    pub fn begin_round(&mut self) {
        if let Some(mut shelved) = self.0.as_ref().and_then(|it| it.0.try_lock().ok()) {
            shelved.awaited.clear();
        }
    }

    /// A tensor that holds zeros, or what an earlier one held. The caller must set all of it.
    pub fn tensor(&mut self, element: ElementType, shape: &[usize]) -> Result<Tensor, TensorError> {
        let len = byte_len(element, shape)?;
        if len < LEAST_BYTES {
            return Tensor::zeros(element, shape);
        }
        let (shelf, len) = (self.0.get_or_insert_default(), Tensor::storage_bytes(len));
        let spare = shelf.0.try_lock().ok().and_then(|mut shelved| {
            shelved.awaited.push(len);
            let position = shelved.blocks.iter().position(|block| block.len() == len);
            if position.is_none() {
                // The shapes have changed, and the old blocks must not add to the peak.
                shelved.blocks.clear();
            }
            position.map(|at| shelved.blocks.swap_remove(at))
        });
        let tensor = match spare {
            Some(block) => Tensor::in_storage(element, shape, block),
            None => Tensor::zeros(element, shape)?,
        };
        Ok(tensor.returning_to(Arc::downgrade(shelf)))
    }
}

impl Shelf {
    pub fn offer(&self, block: Box<[u8]>) {
        if let Ok(mut shelved) = self.0.try_lock()
            && let Some(at) = shelved.awaited.iter().position(|&len| len == block.len())
        {
            shelved.awaited.swap_remove(at);
            shelved.blocks.push(block);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dropped_tensor_is_reused_once_and_a_kept_one_never() {
        let mut spares = Spares::default();
        let mut round = || {
            spares.begin_round();
            let mut tensor = spares.tensor(ElementType::U8, &[LEAST_BYTES]).unwrap();
            let found = std::mem::replace(&mut tensor.as_mut_slice::<u8>().unwrap()[0], 7);
            (found, tensor)
        };
        let kept = [round(), round(), round()];
        assert_eq!(kept.each_ref().map(|it| it.0), [0; 3]);
        drop(kept);
        assert_eq!([round(), round()].map(|it| it.0), [7, 0]);
    }
}
