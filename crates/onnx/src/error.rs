//! Why a file is no model, and what keeps a model from compiling.

use std::fmt;

use bayplan_graph::Origin;

use crate::functions::MAX_NESTING;

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(
        "the model is truncated: expected at least {expected} bytes, found {found}\n\
         help: download or copy it again"
    )]
    Truncated { expected: usize, found: usize },
    #[error("not an ONNX model: expected a protobuf `ModelProto` with a graph, but {0}")]
    NotOnnx(String),
    #[error("the model's subgraphs are nested more than {MAX_NESTING} deep")]
    TooDeep,
}

/// One reason why a model cannot be compiled, and everywhere that it applies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Obstacle {
    pub cause: String,
    pub places: Vec<Origin>,
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.places[..] {
            [] => write!(f, "{}", self.cause),
            [only] => write!(f, "{only}: {}", self.cause),
            [first, rest @ ..] => write!(f, "{first} and {} more: {}", rest.len(), self.cause),
        }
    }
}
