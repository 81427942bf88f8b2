//! The MPI communicator of a group of collective tasks.

use std::fmt;
use std::mem::ManuallyDrop;

use mpi::topology::SimpleCommunicator;
use mpi::traits::Communicator;

use crate::{Error, Result};

pub(crate) struct OwnedCommunicator(ManuallyDrop<SimpleCommunicator>);

// SAFETY: it is only a handle, which any thread may use since MPI runs with `Threading::Multiple`.
unsafe impl Send for OwnedCommunicator {}
// SAFETY: as above.
unsafe impl Sync for OwnedCommunicator {}

impl OwnedCommunicator {
    /// All ranks call this together.
    pub fn of_all_ranks() -> Result<Self> {
        if !super::allows_threads() {
            return Err(Error::argument("this MPI library cannot be called from several threads"));
        }
        Ok(Self(ManuallyDrop::new(SimpleCommunicator::world().duplicate())))
    }

    pub fn get(&self) -> &SimpleCommunicator {
        &self.0
    }
}

impl Drop for OwnedCommunicator {
    fn drop(&mut self) {
        // Ending MPI has freed it, and freeing it again would abort the process.
        if !mpi::environment::is_finalized() {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.0) };
        }
    }
}

impl fmt::Debug for OwnedCommunicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OwnedCommunicator").finish_non_exhaustive()
    }
}
