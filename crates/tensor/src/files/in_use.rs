//! Keeps an output from replacing a file that the same work reads or writes.

use std::io;
use std::path::{Path, PathBuf};

use super::{access, destination};

const OUTPUT: &str = "another output";

/// Files, each with its role as a message would name it, such as `the model`.
#[derive(Clone, Debug, Default)]
pub struct FilesInUse(Vec<(&'static str, PathBuf)>);

impl FilesInUse {
    /// Protects a file that is read, for as long as it exists.
    pub fn protect(&mut self, role: &'static str, path: impl AsRef<Path>) {
        self.0.push((role, destination(path.as_ref())));
    }

    /// All that is protected.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().map(|(_, path)| path.as_path())
    }

    /// Protects a file that will be written. Fails if it is in use under any name, or may not be
    /// replaced.
    pub fn claim(&mut self, path: &Path) -> io::Result<()> {
        let path = destination(path);
        let identity = identity(&path);
        let is_same = |role, other: &Path| match identity {
            Some(_) => self::identity(other) == identity,
            None => role == OUTPUT && other == path,
        };
        let conflict = match self.0.iter().find(|(role, other)| is_same(*role, other)) {
            Some((OUTPUT, _)) => Conflict::TwoOutputs,
            Some((role, _)) => Conflict::Input(role),
            None => {
                access::check_replaceable(&path)?;
                self.check_nesting(&path)?;
                self.0.push((OUTPUT, path));
                return Ok(());
            }
        };
        Err(io::Error::other(conflict))
    }

    /// Protects a folder that will be replaced with all that it holds. Fails if anything in it is
    /// in use.
    pub fn claim_folder(&mut self, path: &Path) -> io::Result<()> {
        let path = destination(path);
        self.check_nesting(&path)?;
        self.0.push((OUTPUT, path));
        Ok(())
    }

    /// Fails if `path` holds what is in use, or lies in a folder that is.
    fn check_nesting(&self, path: &Path) -> io::Result<()> {
        let is_nested = |other: &Path| other.starts_with(path) || path.starts_with(other);
        match self
            .0
            .iter()
            .find(|(role, other)| (*role == OUTPUT || other.exists()) && is_nested(other))
        {
            Some((OUTPUT, _)) => Err(io::Error::other(Conflict::TwoOutputs)),
            Some((role, _)) => Err(io::Error::other(Conflict::Input(role))),
            None => Ok(()),
        }
    }

    /// Whether an error is one of a file in use, and so the caller's slip and not the system's.
    pub fn is_conflict(error: &io::Error) -> bool {
        error.get_ref().is_some_and(|cause| cause.is::<Conflict>())
    }
}

#[derive(Debug, thiserror::Error)]
enum Conflict {
    #[error("two outputs cannot go to one file")]
    TwoOutputs,
    #[error("an output cannot replace {0}")]
    Input(&'static str),
}

/// What all names of an existing file have in common, hard links too.
#[cfg(unix)]
fn identity(path: &Path) -> Option<(u64, u64)> {
    use std::os::unix::fs::MetadataExt;

    path.metadata().ok().map(|it| (it.dev(), it.ino()))
}

#[cfg(not(unix))]
fn identity(path: &Path) -> Option<PathBuf> {
    path.canonicalize().ok()
}
