//! How many digits products may give up for speed.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Result};

/// How many digits products may give up for speed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// What the model's own types have.
    #[default]
    Exact,
    /// Weights are rounded to 16 bits. So is the other operand of a matrix product, on a processor
    /// with `bf16` dot products or a GPU with tensor cores. Sums stay `f32`.
    Half,
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Exact => "exact",
            Self::Half => "half",
        })
    }
}

impl FromStr for Precision {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = [Self::Exact, Self::Half]
            .into_iter()
            .find(|it| it.to_string().eq_ignore_ascii_case(name));
        found.ok_or_else(|| {
            Error::argument(format!("`{name}` is no precision: expected exact or half"))
        })
    }
}
