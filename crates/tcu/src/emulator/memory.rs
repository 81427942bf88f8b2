//! A store of vectors that takes room only where it is used, and knows what was written.

use std::collections::HashMap;

use crate::{DataType, Raw};

const PAGE_VECTORS: usize = 1024;

#[derive(Clone, Debug)]
pub(super) struct Memory {
    lanes: usize,
    data_type: DataType,
    /// What unwritten vectors hold, if not zeros.
    noise: Option<fastrand::Rng>,
    pages: Vec<Page>,
    positions: HashMap<usize, usize>,
    /// The number and the position of the page that was used last.
    recent: Option<(usize, usize)>,
}

#[derive(Clone, Debug)]
struct Page {
    scalars: Vec<Raw>,
    is_written: Vec<bool>,
}

impl Memory {
    pub fn new(lanes: usize, data_type: DataType, noise: Option<fastrand::Rng>) -> Self {
        Self { lanes, data_type, noise, pages: Vec::new(), positions: HashMap::new(), recent: None }
    }

    /// The vector, and whether anything has written it.
    #[inline]
    pub fn vector(&mut self, address: usize) -> (&mut [Raw], &mut bool) {
        let (number, index) = (address / PAGE_VECTORS, address % PAGE_VECTORS);
        let position = match self.recent {
            Some((recent, position)) if recent == number => position,
            _ => self.find_page(number),
        };
        let page = &mut self.pages[position];
        (&mut page.scalars[index * self.lanes..][..self.lanes], &mut page.is_written[index])
    }

    pub fn write(&mut self, address: usize, values: &[Raw]) {
        let (vector, is_written) = self.vector(address);
        vector.copy_from_slice(values);
        *is_written = true;
    }

    pub fn bytes(&self) -> usize {
        self.pages.len() * PAGE_VECTORS * (self.lanes * size_of::<Raw>() + 1)
    }

    fn find_page(&mut self, number: usize) -> usize {
        let position = *self.positions.entry(number).or_insert(self.pages.len());
        if position == self.pages.len() {
            let mut scalars = vec![0; PAGE_VECTORS * self.lanes];
            if let Some(noise) = &mut self.noise {
                scalars.fill_with(|| self.data_type.narrow(noise.i32(..)));
            }
            self.pages.push(Page { scalars, is_written: vec![false; PAGE_VECTORS] });
        }
        self.recent = Some((number, position));
        position
    }
}
