//! The files beside a model that hold its weights.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use bayplan_graph::{Facts, Invalid, invalid};
use bayplan_tensor::files::Companions;

use crate::mapping::ModelFile;

/// Each is mapped when it is first read, and then stays the same file for the model's life.
#[derive(Debug)]
pub(crate) struct ExternalFiles {
    /// `None` for a model that has no path.
    companions: Option<Companions>,
    opened: Mutex<HashMap<String, ModelFile>>,
    facts: Arc<Facts>,
}

impl ExternalFiles {
    pub fn new(own: &ModelFile, companions: Option<Companions>) -> Self {
        Self { companions, opened: Mutex::default(), facts: own.facts.clone() }
    }

    pub fn path(&self, location: &str) -> Option<PathBuf> {
        Some(self.companions.as_ref()?.path(location))
    }

    pub fn opened(&self) -> Vec<ModelFile> {
        self.opened.lock().unwrap_or_else(PoisonError::into_inner).values().cloned().collect()
    }

    pub fn give(&self, location: String, bytes: Vec<u8>) {
        let mut opened = self.opened.lock().unwrap_or_else(PoisonError::into_inner);
        let file = ModelFile::from_heap(bytes).at(&location, &self.facts);
        if opened.insert(location, file).is_some() {
            self.facts.clear();
        }
    }

    pub fn get(&self, location: &str) -> Result<ModelFile, Invalid> {
        let mut opened = self.opened.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(file) = opened.get(location) {
            return Ok(file.clone());
        }
        let companions = self.companions.as_ref().ok_or_else(|| {
            invalid!("its data is in `{location}`, so the model must be loaded from a path")
        })?;
        let file = companions.resolve(location).and_then(|path| ModelFile::map(&path));
        let file = file.map_err(|cause| {
            let path = companions.path(location);
            invalid!("cannot read the external data `{}`: {cause}", path.display())
        })?;
        let file = file.at(location, &self.facts);
        opened.insert(location.to_owned(), file.clone());
        Ok(file)
    }
}
