//! What pairing needs to know of packed weights. It is stored after them.

use std::ops::Range;

use fearless_simd::prelude::*;

use crate::isa::vectorize;
use crate::product::EncodedWeights;
use crate::product::pack::{PanelSource, panel_width};
use crate::vector::{Native, WIDE, lanes, load};
use crate::{Cpu, Isa};

/// With fewer columns, preparing a row takes the time that pairing saves.
const LEAST_COLUMNS: usize = 192;
/// A shallower tile spends its time on finishing, and a deeper band takes much memory.
const DEPTHS: Range<usize> = 96..1 << 14;
/// How far a paired column's size may be from the typical one. Its errors grow by as much.
const SPREAD: f32 = 4.0;
const TYPICAL_SIZES: Range<f32> = 1e-8..1e8;
/// A column whose weights are all multiples of this share of their size looks made by hand.
const COARSE: f32 = 1.0 / 1024.0;
/// The rows that are looked at together.
const PIECE: usize = 64;

/// The extents of weights that can gain by pairing.
#[derive(Clone, Copy, Debug)]
pub struct Survey {
    isa: Isa,
    depth: usize,
    columns: usize,
}

/// The parts of a survey.
pub(super) struct Surveyed<'a> {
    /// The root of the median column's mean square.
    pub typical: f32,
    /// For each row, the least mean square that it has in any paired panel, over the typical one.
    pub floors: &'a [f32],
    /// A vector for the first half of each panel. It is NaN unless the panel is paired.
    pub corrections: &'a [f32],
}

impl<'a> Surveyed<'a> {
    /// Returns `None` if no panel is paired.
    pub fn read(survey: &'a [f32], depth: usize) -> Option<Self> {
        let (floors, corrections) = survey[WIDE..].split_at(depth.next_multiple_of(WIDE));
        (survey[0] > 0.0).then_some(Self { typical: survey[0], floors, corrections })
    }
}

#[derive(Clone, Copy, Default)]
struct Column {
    sum: f32,
    squares: f32,
    correction: f32,
    /// The value of the lowest bit that any weight has set.
    finest: f32,
    /// Whether another column looks equal. Their results must tie, so both are summed plainly.
    has_twin: bool,
}

type Packed<'a> = (&'a [f32], Option<EncodedWeights<'a>>);

impl Survey {
    pub fn new(isa: Isa, depth: usize, columns: usize) -> Option<Self> {
        let pays = isa.has_spare_adders() && DEPTHS.contains(&depth) && columns >= LEAST_COLUMNS;
        pays.then_some(Self { isa, depth, columns })
    }

    /// The length of what [`take`](Self::take) writes.
    pub fn floats(self) -> usize {
        let corrections = self.panels() * self.isa.lanes();
        WIDE + self.depth.next_multiple_of(WIDE) + corrections.next_multiple_of(WIDE)
    }

    fn panels(self) -> usize {
        self.columns.div_ceil(panel_width(self.isa))
    }

    /// `packed` are the panels, and how they are read unless they are floats.
    pub fn take(self, cpu: &Cpu, packed: Packed<'_>, survey: &mut [f32]) {
        survey.fill(0.0);
        let (half, depth) = (self.isa.lanes(), self.depth as f32);
        let mut columns = vec![Column::default(); self.panels() * 2 * half];
        cpu.threads.for_each_chunk(&mut columns, 2 * half, |start, columns| {
            vectorize!(self.isa, |simd| self.measure(simd, packed, start / (2 * half), columns));
        });
        let typical = (find_twins(&mut columns[..self.columns]) / depth).sqrt();
        if !TYPICAL_SIZES.contains(&typical) {
            return;
        }
        let (floors, corrections) = survey[WIDE..].split_at_mut(self.depth.next_multiple_of(WIDE));
        for (corrections, panel) in corrections.chunks_mut(half).zip(columns.chunks(2 * half)) {
            let is_paired = panel[..half].iter().all(|column| column.suits(typical, depth));
            for (correction, column) in corrections.iter_mut().zip(panel) {
                *correction = if is_paired { column.correction } else { f32::NAN };
            }
        }
        let paired = || (0..self.panels()).filter(|panel| !corrections[panel * half].is_nan());
        cpu.threads.for_each_chunk(&mut floors[..self.depth], PIECE, |start, floors| {
            let mut spare = [0.0; PIECE * 2 * WIDE];
            floors.fill(f32::INFINITY);
            for panel in paired() {
                let rows = self.rows(packed, panel, start..start + floors.len(), &mut spare);
                vectorize!(self.isa, |simd| lower_floors(simd, rows, floors));
            }
            floors.iter_mut().for_each(|floor| *floor /= half as f32 * typical * typical);
        });
        // Otherwise the rows would be prepared for too little.
        if 2 * paired().count() > self.panels() {
            survey[0] = typical;
        }
    }

    fn rows<'a>(
        self,
        (floats, encoded): Packed<'a>,
        panel: usize,
        rows: Range<usize>,
        spare: &'a mut [f32],
    ) -> &'a [f32] {
        let (width, len) = (panel_width(self.isa), rows.len() * panel_width(self.isa));
        let Some(encoded) = encoded else {
            return &floats[(panel * self.depth + rows.start) * width..][..len];
        };
        encoded.pack_rows(self.isa, rows, panel, &mut spare[..len]);
        &spare[..len]
    }

    #[inline(always)]
    fn measure<S: Simd>(self, simd: S, packed: Packed<'_>, panel: usize, columns: &mut [Column]) {
        let (zero, half) = (Native::<S>::splat(simd, 0.0), lanes(simd));
        let mut totals = [[zero, zero, zero, Native::<S>::splat(simd, f32::INFINITY)]; 2];
        let mut spare = [0.0; PIECE * 2 * WIDE];
        for start in (0..self.depth).step_by(PIECE) {
            let rows = self.rows(packed, panel, start..self.depth.min(start + PIECE), &mut spare);
            for four in rows.chunks(8 * half) {
                for (side, [sum, squares, correction, finest]) in totals.iter_mut().enumerate() {
                    let mut x = [zero; 4];
                    for (x, row) in x.iter_mut().zip(four.chunks_exact(2 * half)) {
                        *x = load(simd, row, side * half);
                    }
                    *sum += (x[0] + x[1]) + (x[2] + x[3]);
                    *squares += x[0].mul_add(x[0], x[1] * x[1]) + x[2].mul_add(x[2], x[3] * x[3]);
                    if four.len() == 8 * half {
                        *correction += x[0].mul_sub(x[1], x[2] * x[3]);
                    }
                    let bits = x[0].abs().to_bits();
                    let lowest = x[0].abs() - Native::<S>::from_bits(bits & (bits - 1));
                    *finest = lowest.simd_gt(0.0).select(finest.min(lowest), *finest);
                }
            }
        }
        for (columns, totals) in columns.chunks_exact_mut(half).zip(totals) {
            for (lane, column) in columns.iter_mut().enumerate() {
                let [sum, squares, correction, finest] = totals.map(|it| it.as_slice()[lane]);
                *column = Column { sum, squares, correction, finest, has_twin: false };
            }
        }
    }
}

#[inline(always)]
fn lower_floors<S: Simd>(simd: S, rows: &[f32], floors: &mut [f32]) {
    for (floor, row) in floors.iter_mut().zip(rows.chunks_exact(2 * lanes(simd))) {
        let weights: Native<S> = load(simd, row, 0);
        let squares = (weights * weights).reduce_sum();
        *floor = if squares < *floor { squares } else { *floor };
    }
}

/// Returns the median of the columns' squares.
fn find_twins(columns: &mut [Column]) -> f32 {
    let marks = columns.iter().map(|it| [it.squares, it.sum, it.correction].map(f32::to_bits));
    let mut marks: Vec<_> = marks.zip(0_usize..).collect();
    marks.sort_unstable();
    for equal in marks.chunk_by(|a, b| a.0 == b.0).filter(|equal| equal.len() > 1) {
        equal.iter().for_each(|&(_, column)| columns[column].has_twin = true);
    }
    columns[marks[marks.len() / 2].1].squares
}

impl Column {
    /// Trained weights have both signs and many digits, so their sums are rounded whatever the
    /// method. A model may count on the exact sums of others.
    fn suits(&self, typical: f32, depth: f32) -> bool {
        let size = (self.squares / depth).sqrt();
        (typical / SPREAD..typical * SPREAD).contains(&size)
            && self.sum.abs() < 0.5 * size * depth
            && !self.has_twin
            && self.finest < COARSE * size
    }
}
