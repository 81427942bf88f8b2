//! The names and types of a session's inputs and outputs.

use std::collections::HashMap;
use std::ffi::c_void;

use bayplan::{Declaration, Dim, Function, Model, TensorInfo};

use super::Session;
use crate::allocator::Allocator;
use crate::boundary::{ArrayMut, Count, New, Out, Tagged};
use crate::devices::{DEVICE, ProviderDevice};
use crate::memory_info::{CPU, MemoryInfo};
use crate::status::{Result, Status};
use crate::type_info::TypeInfo;

// The roles that a port can have.
pub const INPUTS: usize = 0;
pub const OUTPUTS: usize = 1;
pub const INITIALIZERS: usize = 2;

/// The ports of each role.
pub struct Ports([Vec<(String, TypeInfo)>; 3]);

impl Ports {
    pub fn new(model: &Model, function: &Function) -> Self {
        let input = |info: &TensorInfo| {
            let shape = info.has_shape().then(|| info.shape());
            (info.name().to_owned(), TypeInfo::new(info.value_type(), shape))
        };
        // The file may list an output twice, and the function has it once.
        let inferred: HashMap<_, _> = function.outputs().iter().map(|it| (it.name(), it)).collect();
        let output = |declared: &Declaration| {
            let info = inferred[declared.name()];
            let shape = output_shape(info, declared);
            (info.name().to_owned(), TypeInfo::new(info.value_type(), shape.as_deref()))
        };
        Self([
            function.inputs().iter().map(input).collect(),
            model.outputs().iter().map(output).collect(),
            function.overridable_inputs().iter().map(input).collect(),
        ])
    }

    fn get(&self, role: usize, index: usize) -> Result<&(String, TypeInfo)> {
        let all = &self.0[role];
        all.get(index).ok_or_else(|| Status::fail(format!("{index} is not below {}", all.len())))
    }

    fn fill<T: Copy>(&self, role: usize, item: T, out: ArrayMut<T>, room: Count) -> Result {
        let count = self.0[role].len();
        if room.get() < count {
            return Err(Status::argument(format!("there is room for {} of {count}", room.get())));
        }
        out.fill(room, std::iter::repeat_n(item, count))
    }
}

/// What bayplan worked out, with the file's word for each axis that it left free.
fn output_shape(inferred: &TensorInfo, declared: &Declaration) -> Option<Vec<Dim>> {
    let own = inferred.shape();
    match declared.shape() {
        theirs if !inferred.has_shape() => theirs.map(Vec::from),
        Some(theirs) if theirs.len() == own.len() => {
            let better = |(own, theirs): (&Dim, &Dim)| match (own, theirs) {
                (Dim::Fixed(_), _) | (_, Dim::Free(None)) => own.clone(),
                _ => theirs.clone(),
            };
            Some(own.iter().zip(theirs).map(better).collect())
        }
        _ => Some(own.into()),
    }
}

pub fn count<const ROLE: usize>(session: &Session, out: Out<usize>) -> Result {
    out.set(session.ports.0[ROLE].len())
}

pub fn name<const ROLE: usize>(
    session: &Session,
    index: usize,
    allocator: Allocator,
    out: Out<*mut c_void>,
) -> Result {
    out.set(allocator.string(&session.ports.get(ROLE, index)?.0)?.leak())
}

pub fn type_info<const ROLE: usize>(session: &Session, index: usize, out: New<TypeInfo>) -> Result {
    out.give(session.ports.get(ROLE, index)?.1.clone())
}

pub fn memory_infos<const ROLE: usize>(
    session: &Session,
    out: ArrayMut<*const Tagged<MemoryInfo>>,
    room: Count,
) -> Result {
    session.ports.fill(ROLE, CPU.lend(), out, room)
}

pub fn devices<const ROLE: usize>(
    session: &Session,
    out: ArrayMut<*const Tagged<ProviderDevice>>,
    room: Count,
) -> Result {
    session.ports.fill(ROLE, DEVICE.lend(), out, room)
}
