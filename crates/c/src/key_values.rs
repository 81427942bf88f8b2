//! `OrtKeyValuePairs`, which also holds the entries of options.

use std::ffi::{CStr, CString, c_char};
use std::ptr::null;

use crate::boundary::{New, Object, Out};

#[derive(Default)]
pub struct KeyValues {
    /// In the order in which the keys came.
    pairs: Vec<[CString; 2]>,
    /// The addresses of the keys and of the values, which C reads as two arrays.
    addresses: [Vec<usize>; 2],
}

impl Object for KeyValues {
    const NAME: &str = "OrtKeyValuePairs";
}

impl KeyValues {
    pub fn get(&self, key: &CStr) -> Option<&CStr> {
        self.pairs.iter().find(|[own, _]| **own == *key).map(|[_, value]| &**value)
    }

    pub fn insert(&mut self, key: &CStr, value: &CStr) {
        match self.pairs.iter_mut().find(|[own, _]| **own == *key) {
            Some([_, own]) => *own = value.into(),
            None => self.pairs.push([key.into(), value.into()]),
        }
        self.list_addresses();
    }

    fn list_addresses(&mut self) {
        self.addresses = [0, 1].map(|side| {
            self.pairs.iter().map(|pair| pair[side].as_ptr().expose_provenance()).collect()
        });
    }
}

impl Clone for KeyValues {
    fn clone(&self) -> Self {
        let mut clone = Self { pairs: self.pairs.clone(), ..Self::default() };
        clone.list_addresses();
        clone
    }
}

pub fn create(out: New<KeyValues>) {
    out.put(KeyValues::default());
}

/// As in ONNX Runtime, an empty key is ignored.
pub fn add(pairs: &mut KeyValues, key: &CStr, value: &CStr) {
    if !key.is_empty() {
        pairs.insert(key, value);
    }
}

pub fn get(pairs: &KeyValues, key: &CStr) -> *const c_char {
    pairs.get(key).map_or(null(), CStr::as_ptr)
}

pub fn list(
    pairs: &KeyValues,
    keys: Out<*const usize>,
    values: Out<*const usize>,
    count: Out<usize>,
) {
    let start = |addresses: &[usize]| addresses.first().map_or(null(), |_| addresses.as_ptr());
    keys.put(start(&pairs.addresses[0]));
    values.put(start(&pairs.addresses[1]));
    count.put(pairs.pairs.len());
}

pub fn remove(pairs: &mut KeyValues, key: &CStr) {
    // `key` may be the one that is freed, so it is not read afterwards.
    if let Some(position) = pairs.pairs.iter().position(|[own, _]| **own == *key) {
        pairs.pairs.remove(position);
    }
    pairs.list_addresses();
}
