//! Kernels in WGSL, as users describe them.

use std::sync::Arc;

use super::Outline;
use crate::access::Declarations;
use crate::device::{Accessor, Interface, Reducer, Scalar, Shader};
use crate::geometry::Cuboid;
use crate::{Error, Result, TaskKind};

/// A kernel for GPUs, which [`run_wgsl`](crate::RangeTask::run_wgsl) submits.
///
/// Its source defines `fn kernel`, which takes a `u32` for each axis of the task's range. That is
/// called once for each index, in any order and many at once. It can use these, here for an access
/// named `grid` to a buffer with two axes:
///
/// | | |
/// |---|---|
/// | `grid(y, x)` | The element at the buffer's own indices |
/// | `set_grid(y, x, value)` | Sets it, if the access writes |
/// | `grid_shape()` | The buffer's shape, as an `array<u32, 2>` |
/// | `params.rate` | The [parameter](Self::parameter) named `rate` |
/// | `combine_total(value)` | Includes a value in the [reduction](Self::reduction) named `total` |
///
/// Names that begin with `bayplan` are taken.
#[derive(Clone, Debug)]
#[must_use]
pub struct Wgsl {
    source: Arc<str>,
    names: Vec<String>,
    /// Each with its bytes.
    parameters: Vec<(String, Scalar, Vec<u8>)>,
    /// Names and operations.
    reductions: Vec<(String, String)>,
}

/// `f32`, `i32` or `u32`. It cannot be implemented outside this crate.
pub trait WgslScalar: bytemuck::Pod {
    #[doc(hidden)]
    const SCALAR: Scalar;
}

impl WgslScalar for f32 {
    const SCALAR: Scalar = Scalar::F32;
}

impl WgslScalar for i32 {
    const SCALAR: Scalar = Scalar::I32;
}

impl WgslScalar for u32 {
    const SCALAR: Scalar = Scalar::U32;
}

impl Wgsl {
    /// `names` are those of the task's accesses, in their order, without its reductions.
    pub fn new(
        source: impl Into<Arc<str>>,
        names: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        let names = names.into_iter().map(Into::into).collect();
        Self { source: source.into(), names, parameters: Vec::new(), reductions: Vec::new() }
    }

    /// Sets `params.NAME` to an `f32`, an `i32` or a `u32`. A new value compiles nothing anew, as a
    /// new source does.
    pub fn parameter<T: WgslScalar>(self, name: impl Into<String>, value: T) -> Self {
        self.with(name.into(), T::SCALAR, bytemuck::bytes_of(&value))
    }

    /// The same with an `f64`, which not every GPU has.
    pub fn parameter_f64(self, name: impl Into<String>, value: f64) -> Self {
        self.with(name.into(), Scalar::F64, &value.to_ne_bytes())
    }

    /// Names the task's next reduction, to which the kernel adds with `combine_NAME(value)`.
    ///
    /// `operation` is an expression of `a` and `b`, such as `a + b` or `max(a, b)`. It must do what
    /// the reduction's closure does, and in any order.
    pub fn reduction(mut self, name: impl Into<String>, operation: impl Into<String>) -> Self {
        self.reductions.push((name.into(), operation.into()));
        self
    }

    fn with(mut self, name: String, scalar: Scalar, bytes: &[u8]) -> Self {
        match self.parameters.iter_mut().find(|(own, ..)| *own == name) {
            Some(parameter) => *parameter = (name, scalar, bytes.to_vec()),
            None => self.parameters.push((name, scalar, bytes.to_vec())),
        }
        self
    }

    /// Joins the names to the accesses, and refuses what no GPU can run.
    pub(super) fn into_shader(self, task: &Outline, declared: &Declarations) -> Result<Shader> {
        let refuse = |reason: String| Error::argument(format!("task `{}` {reason}", task.name));
        self.check(task, declared).map_err(refuse)?;
        let scalar = |slot: usize| {
            let buffer = &declared.handles[slot].info;
            if !has_32_bit_indices(&buffer.extent) {
                return Err(refuse(format!("uses buffer `{}`, which {TOO_LONG}", buffer.name)));
            }
            buffer.scalar.ok_or_else(|| {
                refuse(format!(
                    "uses buffer `{}` of `{}`, and a kernel in WGSL can use `f32`, `f64`, `i32` and `u32`",
                    buffer.name, buffer.element_name
                ))
            })
        };
        let Self { source, names, mut parameters, reductions } = self;
        let accessors = names.into_iter().zip(&declared.accesses).map(|(name, access)| {
            let rank = declared.handles[access.slot].info.rank;
            Ok(Accessor { name, scalar: scalar(access.slot)?, rank, writes: access.mode.writes() })
        });
        let (accessors, mut reducers) = (accessors.collect::<Result<_>>()?, Vec::new());
        for ((name, operation), reduction) in reductions.into_iter().zip(&declared.reductions) {
            let (identity, scalar) =
                (format!("bayplan_identity{}", reducers.len()), scalar(reduction.slot)?);
            parameters.push((identity, scalar, reduction.fold.identity.clone()));
            reducers.push(Reducer { name, scalar, operation });
        }
        let mut bytes = Vec::new();
        let parameters = parameters.into_iter().map(|(name, scalar, value)| {
            bytes.resize(bytes.len().next_multiple_of(scalar.bytes()), 0);
            bytes.extend(value);
            (name, scalar)
        });
        let interface = Interface {
            source,
            rank: task.rank,
            accessors,
            parameters: parameters.collect(),
            reducers,
        };
        Ok(Shader { interface, values: bytemuck::pod_collect_to_vec(&bytes) })
    }

    fn check(&self, task: &Outline, declared: &Declarations) -> Result<(), String> {
        let (names, accesses) = (self.names.len(), declared.accesses.len());
        let mut all_names = (self.names.iter())
            .chain(self.parameters.iter().map(|(name, ..)| name))
            .chain(self.reductions.iter().map(|(name, _)| name));
        Err(if task.kind != TaskKind::Kernel {
            "is a host task, and only kernels can be in WGSL".to_owned()
        } else if declared.reductions.len() != self.reductions.len() {
            format!(
                "has {} reductions, and its WGSL names {}\n\
                 help: give each a name and an operation with `Wgsl::reduction`",
                declared.reductions.len(),
                self.reductions.len()
            )
        } else if names != accesses {
            format!("has {accesses} accesses, and its WGSL names {names}")
        } else if let Some(name) = all_names.find(|name| !is_free_name(name)) {
            format!(
                "has the name `{name}` in its WGSL: expected a letter and then letters, digits or \
                 `_`, that do not begin with `bayplan`"
            )
        } else if !has_32_bit_indices(&task.range) {
            format!("has a range that {TOO_LONG}")
        } else {
            return Ok(());
        })
    }
}

const TOO_LONG: &str = "goes past 4294967295 on an axis, and indices in WGSL have 32 bits";

fn has_32_bit_indices(bounds: &Cuboid) -> bool {
    bounds.end.iter().all(|&end| u32::try_from(end).is_ok())
}

fn is_free_name(name: &str) -> bool {
    name.starts_with(char::is_alphabetic)
        && name.chars().all(|it| it.is_alphanumeric() || it == '_')
        && !name.starts_with("bayplan")
}
