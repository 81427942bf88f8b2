//! What a task declares that it touches, and what its closure gets in return.

mod elements;
mod mapper;
mod reduction;
mod side_effect;
mod untyped;
mod view;

use std::sync::Arc;

pub(crate) use elements::{Access, Mode};
pub use elements::{ReadAccess, WriteAccess};
pub use mapper::Mapper;
pub(crate) use reduction::{Fold, Reduction};
pub use reduction::{ReduceAccess, Reducer};
pub(crate) use side_effect::Effect;
pub use side_effect::{HostObject, ObjectGuard, SideEffect};
pub use untyped::{UntypedAccess, UntypedBuffer, UntypedView};
use view::Grant;
pub use view::{View, ViewMut};

use crate::buffer::Handle;
use crate::device::Placed;
use crate::geometry::{Cuboid, Region};
use crate::task::Task;

/// What a task with `K` axes touches. Its closure gets [`Views`](Self::Views) of the same shape.
///
/// | Access | View |
/// |---|---|
/// | [`ReadAccess`] | [`View`] |
/// | [`WriteAccess`] | [`ViewMut`] |
/// | [`ReduceAccess`] | [`Reducer`] |
/// | [`SideEffect`] | [`ObjectGuard`] |
/// | `()`, a tuple of up to eight, or a `Vec` | The same, of views |
///
/// It cannot be implemented outside this crate.
pub trait Accesses<const K: usize> {
    /// What the closure gets.
    type Views<'a>;

    /// What is needed to make the views.
    #[doc(hidden)]
    type Kept: Send + Sync + 'static;

    #[doc(hidden)]
    fn declare(self, declarations: &mut Declarations) -> Self::Kept;

    /// Takes from `call` in the order in which `declare` added.
    #[doc(hidden)]
    fn bind<'a>(kept: &'a Self::Kept, call: &mut Call<'a>) -> Self::Views<'a>;
}

/// A task's accesses, without their types.
#[derive(Debug, Default)]
pub struct Declarations {
    pub(crate) accesses: Vec<Access>,
    pub(crate) reductions: Vec<Reduction>,
    pub(crate) effects: Vec<Effect>,
    /// Each buffer once. They keep the buffers from ending before the task is submitted.
    pub(crate) handles: Vec<Arc<Handle>>,
}

impl Declarations {
    /// The buffer's position among the task's.
    fn slot(&mut self, handle: Arc<Handle>) -> usize {
        self.handles.iter().position(|other| Arc::ptr_eq(other, &handle)).unwrap_or_else(|| {
            self.handles.push(handle);
            self.handles.len() - 1
        })
    }
}

/// One call of a task's closure.
#[derive(Debug)]
pub struct Call<'a> {
    pub(crate) task: &'a Task,
    pub(crate) chunk: &'a Cuboid,
    /// Those of the accesses that have no view yet.
    grants: &'a [Grant<'a>],
    /// Whether no region has more than one box.
    has_only_boxes: bool,
    partial_results: &'a mut [Vec<u8>],
}

impl<'a> Call<'a> {
    /// Calls the task's closure. `regions` and `placed` have an entry for each access, and
    /// `partial_results` for each reduction.
    pub(crate) fn make(
        task: &Task,
        chunk: &Cuboid,
        regions: &[Region],
        placed: &[Option<Placed>],
        partial_results: &mut [Vec<u8>],
    ) -> crate::Result<()> {
        let grants =
            task.accesses.iter().zip(regions).zip(placed).map(|((access, region), placed)| Grant {
                task: &task.name,
                buffer: &task.buffers[access.slot].info,
                region,
                placed: placed.as_ref(),
            });
        let has_only_boxes = regions.iter().all(|region| region.boxes().len() <= 1);
        task.call(Call {
            task,
            chunk,
            grants: &Vec::from_iter(grants),
            has_only_boxes,
            partial_results,
        })
    }

    #[inline(always)]
    fn next_grant(&mut self) -> &'a Grant<'a> {
        let (first, rest) = self.grants.split_first().expect("there is one for each access");
        self.grants = rest;
        first
    }
}

impl<const K: usize, A: Accesses<K>> Accesses<K> for Vec<A> {
    type Views<'a> = Vec<A::Views<'a>>;
    type Kept = Vec<A::Kept>;

    fn declare(self, declarations: &mut Declarations) -> Self::Kept {
        self.into_iter().map(|access| access.declare(declarations)).collect()
    }

    fn bind<'a>(kept: &'a Self::Kept, call: &mut Call<'a>) -> Self::Views<'a> {
        kept.iter().map(|kept| A::bind(kept, call)).collect()
    }
}

impl<const K: usize> Accesses<K> for () {
    type Views<'a> = ();
    type Kept = ();

    fn declare(self, _: &mut Declarations) {}

    fn bind<'a>((): &'a (), _: &mut Call<'a>) {}
}

macro_rules! tuple_of_accesses {
    ($($access:ident $position:tt),+) => {
        impl<const K: usize, $($access: Accesses<K>),+> Accesses<K> for ($($access,)+) {
            type Views<'a> = ($($access::Views<'a>,)+);
            type Kept = ($($access::Kept,)+);

            fn declare(self, declarations: &mut Declarations) -> Self::Kept {
                ($(self.$position.declare(declarations),)+)
            }

            #[inline(always)]
            fn bind<'a>(kept: &'a Self::Kept, call: &mut Call<'a>) -> Self::Views<'a> {
                ($($access::bind(&kept.$position, call),)+)
            }
        }
    };
}

tuple_of_accesses!(A 0);
tuple_of_accesses!(A 0, B 1);
tuple_of_accesses!(A 0, B 1, C 2);
tuple_of_accesses!(A 0, B 1, C 2, D 3);
tuple_of_accesses!(A 0, B 1, C 2, D 3, E 4);
tuple_of_accesses!(A 0, B 1, C 2, D 3, E 4, F 5);
tuple_of_accesses!(A 0, B 1, C 2, D 3, E 4, F 5, G 6);
tuple_of_accesses!(A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7);
