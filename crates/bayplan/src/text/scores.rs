//! A run's scores for the next token of each entry, of which a GPU may have sent only the highest.

use crate::{Context, Result, Tensor};

pub(super) struct Scores {
    /// A row for each entry. It is missing while it is on the GPU.
    pub all: Option<Tensor>,
    /// The highest scores of each row, from the highest down, and their tokens.
    pub best: Option<[Tensor; 2]>,
    pub entries: usize,
}

impl Scores {
    /// An entry's highest scores and their tokens, unless all are at hand.
    pub fn best(&self, entry: usize) -> Result<Option<(&[f32], &[i64])>> {
        let (None, Some([scores, tokens])) = (&self.all, &self.best) else { return Ok(None) };
        let (scores, tokens) = (scores.as_slice::<f32>()?, tokens.as_slice::<i64>()?);
        let len = scores.len() / self.entries;
        Ok(Some((&scores[entry * len..][..len], &tokens[entry * len..][..len])))
    }

    /// All of an entry's scores, which are fetched if the last run of `context` has kept them.
    pub fn row(&mut self, entry: usize, context: &Context) -> Result<&mut [f32]> {
        let all = match self.all.take() {
            Some(all) => all,
            None => context.fetch_kept_output()?,
        };
        let all = self.all.insert(all).as_mut_slice::<f32>()?;
        let len = all.len() / self.entries;
        Ok(&mut all[entry * len..][..len])
    }
}
