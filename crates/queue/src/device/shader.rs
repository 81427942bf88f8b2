//! A kernel in WGSL, as a device gets it.

use std::any::TypeId;
use std::fmt;
use std::sync::Arc;

/// What a GPU runs for one task.
#[derive(Debug)]
pub struct Shader {
    /// What tasks that share a compiled kernel have in common.
    pub interface: Interface,
    /// The words of the parameters, each at its alignment.
    pub values: Vec<u32>,
}

/// The user's source, and all that it may refer to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Interface {
    /// It defines `fn kernel`.
    pub source: Arc<str>,
    /// The axes of the task's range.
    pub rank: usize,
    /// One for each access.
    pub accessors: Vec<Accessor>,
    /// Their names and types.
    pub parameters: Vec<(String, Scalar)>,
    /// One for each reduction. The last parameters are their identities.
    pub reducers: Vec<Reducer>,
}

impl Interface {
    /// Whether it names the type `f64`, in its source or for an element or a parameter.
    pub fn uses_f64(&self) -> bool {
        let parameters = self.parameters.iter().map(|&(_, scalar)| scalar);
        let code = self.source.lines().filter_map(|line| line.split("//").next());
        self.accessors.iter().map(|it| it.scalar).chain(parameters).any(|it| it == Scalar::F64)
            || code
                .flat_map(|it| it.split(|it: char| !it.is_alphanumeric() && it != '_'))
                .any(|word| word == "f64")
    }

    /// The words of all parameters, with the gaps between them.
    pub fn parameter_words(&self) -> usize {
        let lengths = self.parameters.iter().map(|(_, scalar)| scalar.bytes() / 4);
        lengths.fold(0, |at, words| at.next_multiple_of(words) + words)
    }
}

/// How the source adds to one reduction.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reducer {
    /// It is an identifier.
    pub name: String,
    /// The buffer's element.
    pub scalar: Scalar,
    /// An expression of `a` and `b`.
    pub operation: String,
}

/// How the source reaches one access.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Accessor {
    /// It is an identifier.
    pub name: String,
    /// The buffer's elements.
    pub scalar: Scalar,
    /// The buffer's axes.
    pub rank: usize,
    /// Whether it can also set elements.
    pub writes: bool,
}

/// A type that WGSL has. It prints as its name there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Scalar {
    F32,
    I32,
    U32,
    F64,
}

impl Scalar {
    pub(crate) fn of<T: 'static>() -> Option<Self> {
        let ids =
            [TypeId::of::<f32>(), TypeId::of::<i32>(), TypeId::of::<u32>(), TypeId::of::<f64>()];
        let position = ids.iter().position(|&id| id == TypeId::of::<T>());
        position.map(|position| [Self::F32, Self::I32, Self::U32, Self::F64][position])
    }

    /// Those of one element.
    pub fn bytes(self) -> usize {
        if self == Self::F64 { 8 } else { 4 }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::F32 => "f32",
            Self::I32 => "i32",
            Self::U32 => "u32",
            Self::F64 => "f64",
        })
    }
}
