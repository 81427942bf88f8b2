//! Inputs' shapes in Tensil's spelling: `name [1, 32, , 3], [1]`.

use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};
use bayplan::{Model, Options};

/// An entry without a name covers all other inputs. A length that is left out is the model's.
#[derive(Clone)]
pub struct InputShapes(Vec<(String, Vec<Option<usize>>)>);

impl FromStr for InputShapes {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let entries = text.trim().split_inclusive(']').map(|entry| {
            let parts = entry.strip_suffix(']').and_then(|entry| entry.rsplit_once('['));
            let (name, lengths) = parts.context("expected shapes such as `x [1, 32, 32, 3]`")?;
            let lengths = lengths.split(',').map(str::trim).map(|len| {
                let parsed = (!len.is_empty()).then(|| len.parse()).transpose();
                parsed.ok().with_context(|| format!("`{len}` is not a length"))
            });
            let name = name.trim_start().trim_start_matches(',').trim();
            Ok((name.to_owned(), lengths.collect::<Result<_>>()?))
        });
        let entries: Vec<_> = entries.collect::<Result<_>>()?;
        let unnamed = entries.iter().filter(|(name, _)| name.is_empty()).count();
        ensure!(unnamed <= 1, "only one shape may be without a name");
        Ok(Self(entries))
    }
}

impl InputShapes {
    pub fn apply(&self, model: &Model, mut options: Options) -> Options {
        let inputs = model.inputs();
        let others = inputs.iter().map(|input| input.name());
        let others: Vec<_> = others.filter(|name| self.0.iter().all(|it| it.0 != *name)).collect();
        for (name, lengths) in &self.0 {
            for name in if name.is_empty() { others.clone() } else { vec![&name[..]] } {
                if inputs.iter().any(|input| input.name() == name && input.shape().is_none()) {
                    options = options.input_rank(name, lengths.len());
                }
                for (axis, len) in lengths.iter().enumerate() {
                    options = len.iter().fold(options, |it, &len| it.input_length(name, axis, len));
                }
            }
        }
        options
    }
}
