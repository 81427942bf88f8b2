//! The program's constants, each stored once.

use std::collections::HashMap;

use crate::compiler::grid::Grid;
use crate::{DataType, Raw};

/// Some vectors of the constants. As weights, the rows after them are zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Vectors {
    pub start: u32,
    pub count: u32,
}

impl Vectors {
    /// Weights that change nothing, and so need neither the array nor any constants.
    pub const IDENTITY: Self = Self { start: u32::MAX, count: 0 };
}

#[derive(Debug)]
pub(crate) struct Constants {
    pub ty: DataType,
    pub lanes: usize,
    pub scalars: Vec<Raw>,
    known: HashMap<Vec<Raw>, Vectors>,
    /// Of the numbers beyond the type's range, the furthest from zero, or a NaN if there is one.
    pub excess: Option<f32>,
}

impl Constants {
    pub fn new(ty: DataType, lanes: usize) -> Self {
        Self { ty, lanes, scalars: Vec::new(), known: HashMap::new(), excess: None }
    }

    /// The drivers want at least one.
    pub fn vector_count(&self) -> usize {
        (self.scalars.len() / self.lanes).max(1)
    }

    pub fn scalars_of(&self, Vectors { start, count }: Vectors) -> &[Raw] {
        &self.scalars[start as usize * self.lanes..][..count as usize * self.lanes]
    }

    fn round(&mut self, values: &[f32]) -> Vec<Raw> {
        let beyond = values.iter().copied().filter(|&value| !self.ty.holds(value));
        self.excess = beyond.chain(self.excess).max_by(|a, b| a.abs().total_cmp(&b.abs()));
        values.iter().map(|&value| self.ty.raw(value + 0.0)).collect()
    }

    /// Rounds `values` and keeps all their vectors.
    pub fn whole(&mut self, values: &[f32]) -> Vectors {
        let raw = self.round(values);
        self.intern(raw)
    }

    /// Rounds `values` and drops their last vectors of zeros. Returns `None` if that is all.
    pub fn add(&mut self, values: &[f32]) -> Option<Vectors> {
        let mut raw = self.round(values);
        raw.truncate((raw.iter().rposition(|&raw| raw != 0)? + 1).next_multiple_of(self.lanes));
        Some(self.intern(raw))
    }

    /// For each of `scalars`, `count` vectors that have it in every lane.
    pub fn repeated(&mut self, scalars: &[Raw], count: usize) -> Vectors {
        let len = count * self.lanes;
        self.intern(scalars.iter().flat_map(|&raw| std::iter::repeat_n(raw, len)).collect())
    }

    fn intern(&mut self, raw: Vec<Raw>) -> Vectors {
        *self.known.entry(raw).or_insert_with_key(|raw| {
            let start = self.scalars.len() / self.lanes;
            self.scalars.extend(raw);
            Vectors { start: start as u32, count: (raw.len() / self.lanes) as u32 }
        })
    }

    /// The vector with each lane's channel's value.
    pub fn by_channel(
        &mut self,
        grid: &Grid,
        block: usize,
        value: impl Fn(usize) -> f32,
    ) -> Option<Vectors> {
        let lane = |lane| grid.lane_content(block, lane).map_or(0.0, |(_, channel)| value(channel));
        self.add(&(0..self.lanes).map(lane).collect::<Vec<_>>())
    }

    pub fn in_all_lanes(&mut self, value: f32) -> Option<Vectors> {
        self.add(&vec![value; self.lanes])
    }

    /// `matrix` has a row for each lane of a vector of `from`, and a column for each of `to`.
    pub fn tile(
        &mut self,
        matrix: &[f32],
        from: (&Grid, usize),
        to: (&Grid, usize),
    ) -> Option<Vectors> {
        let is_real =
            |(grid, block): (&Grid, usize), lane| grid.lane_content(block, lane).is_some();
        let is_identity = matrix.chunks(self.lanes).enumerate().all(|(lane, row)| {
            let expected = |column| f32::from(u8::from(column == lane && is_real(to, lane)));
            is_real(from, lane) == is_real(to, lane)
                && (0..).zip(row).all(|(at, &it)| it == expected(at))
        });
        if is_identity { Some(Vectors::IDENTITY) } else { self.add(matrix) }
    }
}
