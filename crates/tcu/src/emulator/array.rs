//! The systolic array, which rounds and saturates after each product.

use std::collections::VecDeque;

use fearless_simd::{Level, dispatch};

use crate::number::{Fixed, float};
use crate::{DataType, Raw};

#[derive(Clone, Debug)]
pub(super) struct Array {
    data_type: DataType,
    level: Level,
    /// The bias, and then the weights of each input lane. Each is there with whether it was loaded.
    rows: VecDeque<(Vec<Raw>, bool)>,
}

impl Array {
    pub fn new(data_type: DataType, rows: impl Iterator<Item = Vec<Raw>>) -> Self {
        Self { data_type, level: Level::new(), rows: rows.map(|row| (row, false)).collect() }
    }

    /// Shifts a row in as the bias.
    pub fn push(&mut self, values: &[Raw]) {
        self.rows.rotate_right(1);
        self.rows[0].0.copy_from_slice(values);
        self.rows[0].1 = true;
    }

    pub fn is_loaded(&self, rows: usize) -> bool {
        self.rows[rows - 1].1
    }

    /// Sets `sums`, and returns how many of its steps saturated.
    pub fn multiply(&self, input: &[Raw], sums: &mut [Raw]) -> u64 {
        sums.copy_from_slice(&self.rows[0].0);
        let terms = input.iter().zip(self.rows.iter().skip(1)).map(|(&x, (row, _))| (x, &row[..]));
        dispatch!(self.level, _simd => add_products(self.data_type.fixed(), terms, sums))
    }

    /// The same for one lane, with zeros in the others.
    pub fn multiply_lane(&self, input: &[Raw], lane: usize, sums: &mut [Raw]) -> u64 {
        sums.fill(0);
        sums[lane] = self.rows[0].0[lane];
        let weights = self.rows.iter().skip(1).map(|(row, _)| &row[lane..=lane]);
        let terms = input.iter().copied().zip(weights);
        add_products(self.data_type.fixed(), terms, &mut sums[lane..=lane])
    }
}

#[inline(always)]
fn add_products<'a>(
    fixed: Option<Fixed>,
    terms: impl Iterator<Item = (Raw, &'a [Raw])>,
    sums: &mut [Raw],
) -> u64 {
    let mut saturations = 0_u32;
    for (x, weights) in terms {
        let pairs = sums.iter_mut().zip(weights);
        match fixed {
            None => {
                for (sum, &weight) in pairs {
                    *sum = (float(x) * float(weight) + float(*sum)).to_bits().cast_signed();
                }
            }
            Some(_) if x == 0 => {}
            // The same as below in 32 bits, which is several times faster.
            Some(fixed @ Fixed { bits: ..=16, fraction }) => {
                let (max, almost_half) = (fixed.max() as Raw, (1 << (fraction - 1)) - 1);
                for (sum, &weight) in pairs {
                    let exact = x.wrapping_mul(weight).wrapping_add(*sum << fraction);
                    let rounded =
                        exact.wrapping_add(almost_half).wrapping_add(exact >> fraction & 1)
                            >> fraction;
                    *sum = rounded.max(!max).min(max);
                    saturations = saturations.wrapping_add((*sum != rounded).into());
                }
            }
            Some(fixed) => {
                for (sum, &weight) in pairs {
                    let is_saturated;
                    (*sum, is_saturated) = fixed.multiply_add(x, weight, *sum);
                    saturations += u32::from(is_saturated);
                }
            }
        }
    }
    saturations.into()
}
