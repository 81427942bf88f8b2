//! Kernels in WGSL, as users describe them.

use std::sync::Arc;

use super::Outline;
use crate::access::Declarations;
use crate::device::{Accessor, Interface, Scalar, Shader};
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
///
/// Names that begin with `bayplan` are taken.
#[derive(Clone, Debug)]
#[must_use]
pub struct Wgsl {
    source: Arc<str>,
    names: Vec<String>,
    parameters: Vec<(String, Scalar)>,
    values: Vec<u32>,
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
    /// `names` are those of the task's accesses, in their order.
    pub fn new(
        source: impl Into<Arc<str>>,
        names: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        let names = names.into_iter().map(Into::into).collect();
        Self { source: source.into(), names, parameters: Vec::new(), values: Vec::new() }
    }

    /// Sets `params.NAME` to an `f32`, an `i32` or a `u32`. A new value compiles nothing anew, as a
    /// new source does.
    pub fn parameter<T: WgslScalar>(mut self, name: impl Into<String>, value: T) -> Self {
        let (parameter, bits) = ((name.into(), T::SCALAR), bytemuck::cast(value));
        match self.parameters.iter().position(|(name, _)| *name == parameter.0) {
            Some(at) => (self.parameters[at], self.values[at]) = (parameter, bits),
            None => {
                self.parameters.push(parameter);
                self.values.push(bits);
            }
        }
        self
    }

    /// Joins the names to the accesses, and refuses what no GPU can run.
    pub(super) fn into_shader(self, task: &Outline, declared: &Declarations) -> Result<Shader> {
        let refuse = |reason: String| Error::argument(format!("task `{}` {reason}", task.name));
        self.check(task, declared).map_err(refuse)?;
        let accessor = |(name, access): (String, &crate::access::Access)| {
            let buffer = &declared.handles[access.slot].info;
            let Some(scalar) = buffer.scalar else {
                return Err(refuse(format!(
                    "uses buffer `{}` of `{}`, and a kernel in WGSL can use `f32`, `i32` and `u32`",
                    buffer.name, buffer.element_name
                )));
            };
            if !has_32_bit_indices(&buffer.extent) {
                return Err(refuse(format!("uses buffer `{}`, which {TOO_LONG}", buffer.name)));
            }
            Ok(Accessor { name, scalar, rank: buffer.rank, writes: access.mode.writes() })
        };
        let Self { source, names, parameters, values } = self;
        let accessors = names.into_iter().zip(&declared.accesses).map(accessor);
        let accessors = accessors.collect::<Result<_>>()?;
        Ok(Shader {
            interface: Interface { source, rank: task.rank, accessors, parameters },
            values,
        })
    }

    fn check(&self, task: &Outline, declared: &Declarations) -> Result<(), String> {
        let (names, accesses) = (self.names.len(), declared.accesses.len());
        let mut all_names = self.names.iter().chain(self.parameters.iter().map(|(name, _)| name));
        Err(if task.kind != TaskKind::Kernel {
            "is a host task, and only kernels can be in WGSL".to_owned()
        } else if !declared.reductions.is_empty() {
            "has a reduction, which a kernel in WGSL cannot have\n\
             help: write partial results to a buffer, and reduce those in a host task"
                .to_owned()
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
