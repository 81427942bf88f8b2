//! Matches what a caller names to a function's inputs or outputs.

use std::collections::HashMap;

use bayplan_graph::Port;
use bayplan_graph::size::Sizes;

use crate::{ElementType, Error, Result, TensorInfo};

/// Messages list at most this many names.
const LISTED_NAMES: usize = 8;

/// A function's inputs, or its outputs.
pub(crate) struct Ports {
    /// "input" or "output".
    role: &'static str,
    pub infos: Vec<TensorInfo>,
    positions: HashMap<String, usize>,
}

impl Ports {
    pub fn new(role: &'static str, ports: &[Port], sizes: &Sizes) -> Self {
        Self {
            role,
            infos: ports.iter().map(|port| TensorInfo::new(port, sizes)).collect(),
            positions: ports.iter().map(|port| port.name.to_string()).zip(0..).collect(),
        }
    }

    pub fn position(&self, name: &str) -> Result<usize> {
        self.positions.get(name).copied().ok_or_else(|| {
            let (role, known) = (self.role, list(self.infos.iter()));
            Error::argument(format!("the model has no {role} `{name}`: expected {known}"))
        })
    }

    /// Puts each item into `slots` at its port's position.
    pub fn arrange<T>(
        &self,
        items: impl IntoIterator<Item = (impl AsRef<str>, T)>,
        slots: &mut Vec<Option<T>>,
    ) -> Result<()> {
        let role = self.role;
        slots.resize_with(self.infos.len(), || None);
        for (name, item) in items {
            let name = name.as_ref();
            if slots[self.position(name)?].replace(item).is_some() {
                return Err(Error::argument(format!("{role} `{name}` is given twice")));
            }
        }
        Ok(())
    }

    pub fn require_all<T>(&self, slots: &[Option<T>]) -> Result<()> {
        if slots.iter().all(Option::is_some) {
            return Ok(());
        }
        let missing = self.infos.iter().zip(slots).filter(|(_, slot)| slot.is_none());
        Err(Error::argument(format!(
            "missing {}: expected {}",
            self.role,
            list(missing.map(|(info, _)| info))
        )))
    }

    pub fn check_element(&self, position: usize, found: ElementType) -> Result<()> {
        let info = &self.infos[position];
        if found == info.element_type() {
            return Ok(());
        }
        let (role, name, expected) = (self.role, info.name(), info.type_text());
        Err(Error::argument(format!(
            "{role} `{name}` has element type {found}: expected {expected}"
        )))
    }

    /// Checks the rank and the fixed axes.
    pub fn check_shape(&self, position: usize, found: &[usize]) -> Result<()> {
        let info = &self.infos[position];
        let mut axes = info.shape().iter().zip(found);
        if found.len() == info.shape().len()
            && axes.all(|(dim, &len)| dim.fixed().is_none_or(|own| own == len))
        {
            return Ok(());
        }
        let (role, name, expected) = (self.role, info.name(), info.type_text());
        Err(Error::argument(format!("{role} `{name}` has shape {found:?}: expected {expected}")))
    }
}

fn list<'a>(infos: impl Iterator<Item = &'a TensorInfo>) -> String {
    let mut names: Vec<_> =
        infos.map(|info| format!("`{}` ({})", info.name(), info.type_text())).collect();
    if names.len() > LISTED_NAMES {
        let more = names.drain(LISTED_NAMES..).count();
        names.push(format!("{more} more"));
    }
    if names.is_empty() { "none".to_owned() } else { names.join(", ") }
}
