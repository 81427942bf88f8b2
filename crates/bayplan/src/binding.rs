//! Matches what a caller names to a function's inputs or outputs.

use std::collections::HashMap;
use std::sync::Arc;

use crate::{ElementType, Error, Result, TensorInfo};

/// Messages list at most this many names.
const LISTED_NAMES: usize = 8;

/// A function's inputs, or its outputs.
pub(crate) struct Ports {
    /// "input" or "output".
    role: &'static str,
    pub infos: Vec<TensorInfo>,
    /// Those that the context does not carry.
    pub visible: Vec<TensorInfo>,
    is_carried: Vec<bool>,
    /// How many come before those that are overridable.
    required: usize,
    positions: HashMap<Arc<str>, usize>,
}

impl Ports {
    pub fn new(
        role: &'static str,
        infos: Vec<TensorInfo>,
        carried: impl Iterator<Item = usize>,
    ) -> Self {
        let mut is_carried = vec![false; infos.len()];
        carried.for_each(|position| is_carried[position] = true);
        let visible = infos.iter().zip(&is_carried).filter(|(_, is_carried)| !**is_carried);
        Self {
            role,
            visible: visible.map(|(info, _)| info.clone()).collect(),
            positions: infos.iter().map(TensorInfo::shared_name).zip(0..).collect(),
            required: infos.len(),
            infos,
            is_carried,
        }
    }

    /// Makes the last `count` initializers, which need not be given.
    pub fn overriding(mut self, count: usize) -> Self {
        self.visible.truncate(self.visible.len() - count);
        Self { required: self.required - count, ..self }
    }

    pub fn overridable(&self) -> &[TensorInfo] {
        &self.infos[self.required..]
    }

    pub fn position(&self, name: &str) -> Result<usize> {
        let role = self.role;
        Err(Error::argument(match self.positions.get(name) {
            Some(&position) if !self.is_carried[position] => return Ok(position),
            Some(_) => format!("{role} `{name}` is carried by the context"),
            None => {
                format!("the model has no {role} `{name}`: expected {}", list(self.visible.iter()))
            }
        }))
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
        let missing = (0..self.required).filter(|&at| {
            slots[at].is_none() && !self.is_carried[at] && !self.infos[at].is_optional()
        });
        if missing.clone().next().is_none() {
            return Ok(());
        }
        let names = list(missing.map(|position| &self.infos[position]));
        Err(Error::argument(format!("missing {}: expected {names}", self.role)))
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
        if !info.has_shape()
            || found.len() == info.shape().len()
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
