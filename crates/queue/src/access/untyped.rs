//! Accesses as bytes, for tasks whose element types and ranks only a model knows.

use std::ops::Range;
use std::sync::Arc;

use super::mapper::Rule;
use super::{Access, Accesses, Call, Declarations, Grant, Mode};
use crate::buffer::{Buffer, Handle};
use crate::device::{read_bytes_into, write_bytes};
use crate::geometry::Cuboid;

/// A buffer of any type.
#[derive(Clone, Debug)]
pub struct UntypedBuffer(Arc<Handle>);

/// An access that gives a task with one axis an [`UntypedView`].
#[derive(Debug)]
#[must_use]
pub struct UntypedAccess(Arc<Handle>, Mode, Rule);

/// Copies boxes, each of which must be within the access's region.
#[derive(Debug)]
pub struct UntypedView<'a>(Grant<'a>, Mode);

/// A box, as a range on each axis.
type Ranges = Vec<Range<usize>>;

fn cuboid(ranges: &[Range<usize>]) -> Cuboid {
    ranges.iter().cloned().enumerate().fold(Cuboid::UNIT, |all, (axis, it)| all.with(axis, it))
}

impl UntypedBuffer {
    /// Another handle to `buffer`.
    pub fn new<T, const N: usize>(buffer: &Buffer<T, N>) -> Self {
        Self(buffer.handle.clone())
    }

    /// Reads the box that `map` gives for a chunk's indices.
    pub fn read(
        self,
        map: impl Fn(Range<usize>) -> Ranges + Send + Sync + 'static,
    ) -> UntypedAccess {
        UntypedAccess(self.0, Mode::Read, Rule::one_box(move |chunk| cuboid(&map(chunk.range(0)))))
    }

    /// Writes all of such a box.
    pub fn discard_write(
        self,
        map: impl Fn(Range<usize>) -> Ranges + Send + Sync + 'static,
    ) -> UntypedAccess {
        let UntypedAccess(handle, _, rule) = self.read(map);
        UntypedAccess(handle, Mode::Discard, rule)
    }
}

impl Accesses<1> for UntypedAccess {
    type Views<'a> = UntypedView<'a>;
    type Kept = bool;

    fn declare(self, declarations: &mut Declarations) -> bool {
        let Self(handle, mode, mapper) = self;
        let slot = declarations.slot(handle);
        declarations.accesses.push(Access { slot, mode, mapper });
        mode.writes()
    }

    fn bind<'a>(writes: &'a bool, call: &mut Call<'a>) -> UntypedView<'a> {
        UntypedView(*call.next_grant(), if *writes { Mode::Discard } else { Mode::Read })
    }
}

impl UntypedView<'_> {
    /// Copies `part` to `bytes`, row-major.
    pub fn read(&self, part: &[Range<usize>], bytes: &mut [u8]) {
        if let Some(placed) = self.0.placed.filter(|_| !bytes.is_empty()) {
            self.0.check(cuboid(part));
            read_bytes_into(placed, &cuboid(part), bytes);
        }
    }

    /// Sets `part` from `bytes`, which are the box `held` around it.
    pub fn write(&mut self, part: &[Range<usize>], bytes: &[u8], held: &[Range<usize>]) {
        assert!(self.1.writes());
        if let Some(placed) = self.0.placed.filter(|_| !cuboid(part).is_empty()) {
            self.0.check(cuboid(part));
            write_bytes(placed, &cuboid(part), bytes, &cuboid(held));
        }
    }
}
