//! Quantised kernels against their definitions, at sizes that are too large for the reference
//! target and at the ends of their ranges.

use std::num::NonZeroUsize;

use bayplan_kernels::integer_matmul::{Factor, IntegerMatMul, Weights};
use bayplan_kernels::quantize::{Grid, extremes};
use bayplan_kernels::{Cpu, Isa, Threads};
use fastrand::Rng;

fn cpus() -> impl Iterator<Item = Cpu> {
    Isa::available().into_iter().flat_map(|isa| {
        let threads = |count| Threads::new(NonZeroUsize::new(count).unwrap()).unwrap();
        [1, 3].map(|count| Cpu { isa, threads: threads(count) })
    })
}

/// A row-major matrix with one zero point.
struct Matrix {
    codes: Vec<u8>,
    zero: [u8; 1],
    is_signed: bool,
}

impl Matrix {
    fn new(len: usize, is_signed: bool, mut byte: impl FnMut() -> u8) -> Self {
        Self { zero: [byte()], codes: (0..len).map(|_| byte()).collect(), is_signed }
    }

    fn centered(&self) -> Vec<i32> {
        let value = |code: u8| if self.is_signed { code.cast_signed().into() } else { code.into() };
        let zero: i32 = value(self.zero[0]);
        self.codes.iter().map(|&code| value(code) - zero).collect()
    }

    fn factor(&self) -> Factor<'_> {
        Factor { codes: &self.codes, strides: &[], zeros: &self.zero, zero_strides: &[0, 0] }
    }
}

fn check_product([rows, depth, columns]: [usize; 3], lhs: &Matrix, rhs: &Matrix) {
    let (a, b) = (lhs.centered(), rhs.centered());
    let sum = |at: usize| {
        let terms = (0..depth).map(|k| a[at / columns * depth + k] * b[k * columns + at % columns]);
        terms.fold(0, i32::wrapping_add)
    };
    let expected: Vec<i32> = (0..rows * columns).map(sum).collect();
    let product = IntegerMatMul {
        batch: &[],
        rows,
        weights: Weights { depth, columns, is_signed: rhs.is_signed, taps: None },
        is_shared: true,
        is_packed: false,
        is_lhs_signed: lhs.is_signed,
    };
    for cpu in cpus() {
        let mut scratch = vec![0x7e; product.scratch_bytes(&cpu) + 64];
        let (start, mut found) = (scratch.as_ptr().align_offset(64), vec![-1; expected.len()]);
        product.run(&cpu, [lhs.factor(), rhs.factor()], None, &mut scratch[start..], &mut found);
        assert!(found == expected, "{product:?} on {cpu:?}");
    }
}

#[test]
fn bands_blocks_and_panels_cover_ragged_products() {
    let mut rng = Rng::with_seed(0);
    for extents @ [rows, depth, columns] in
        [[1, 390, 300], [4, 9, 97], [5, 770, 33], [145, 13, 250], [301, 3601, 2]]
    {
        let [lhs, rhs] =
            [rows, columns].map(|lines| Matrix::new(lines * depth, rng.bool(), || rng.u8(..)));
        check_product(extents, &lhs, &rhs);
    }
}

#[test]
fn the_largest_products_do_not_saturate() {
    let mut rng = Rng::with_seed(1);
    for case in 0..16 {
        let (extents @ [rows, depth, columns], mut byte) =
            ([[2, 64, 20], [7, 64, 20]][case % 2], || [0x00, 0x7f, 0x80, 0xff][rng.usize(..4)]);
        let lhs = Matrix::new(rows * depth, case & 2 != 0, &mut byte);
        check_product(extents, &lhs, &Matrix::new(depth * columns, case & 4 != 0, byte));
    }
}

#[test]
fn weights_on_both_sides_of_what_16_bits_can_sum_are_exact() {
    let mut rng = Rng::with_seed(3);
    for (case, largest) in [64, -64, 65, -65, 64, -64, 65, -65_i8].into_iter().enumerate() {
        let extents @ [rows, depth, columns] = [[3, 70, 131], [23, 390, 70]][case / 4];
        let mut lhs = Matrix::new(rows * depth, false, || rng.u8(..));
        let mut rhs = Matrix::new(depth * columns, true, || rng.i8(-64..=64).cast_unsigned());
        // Only the first two weights of the last column meet the largest codes.
        lhs.codes[..2].fill(255);
        for row in 1..=2 {
            rhs.codes[row * columns - 1] = largest.cast_unsigned();
        }
        check_product(extents, &lhs, &rhs);
    }
}

#[test]
fn codes_at_any_distance_from_their_zero_point_are_exact() {
    let mut rng = Rng::with_seed(4);
    for case in 0..120 {
        let extents @ [rows, depth, columns] =
            [rng.usize(5..13), rng.usize(60..700), rng.usize(35..60)];
        let (zero, spread, largest) =
            (rng.u8(..) * u8::from(case % 3 > 0), 1 + case, rng.i8(1..=64));
        // Signs that agree make each sum as large as its energies allow.
        let signs: Vec<i16> = (0..depth).map(|_| if rng.bool() { 1 } else { -1 }).collect();
        let code = |at: usize| {
            let distance = if case % 2 == 0 { spread } else { rng.i16(0..=spread) };
            (i16::from(zero) + signs[at % depth] * distance).clamp(0, 255) as u8
        };
        let flip = if case % 5 == 0 { 0x80 } else { 0 };
        let codes = (0..rows * depth).map(code).map(|it| it ^ flip).collect();
        let lhs = Matrix { codes, zero: [zero ^ flip], is_signed: flip != 0 };
        let weight = |at: usize| match at % columns % 3 {
            0 => signs[at / columns] as i8 * largest,
            1 => -signs[at / columns] as i8 * largest,
            _ => rng.i8(-largest..=largest),
        };
        let codes = (0..depth * columns).map(weight).map(i8::cast_unsigned).collect();
        check_product(extents, &lhs, &Matrix { codes, zero: [case as u8 % 4], is_signed: true });
    }
}

#[test]
fn a_sum_past_the_range_of_i32_wraps() {
    let full = || Matrix { codes: vec![255; 70_000], zero: [0], is_signed: false };
    check_product([1, 70_000, 1], &full(), &full());
}

#[test]
fn extremes_and_nan_are_found_wherever_they_lie() {
    let mut rng = Rng::with_seed(2);
    for cpu in cpus() {
        assert_eq!(extremes(&cpu, &[]), [f32::INFINITY, f32::NEG_INFINITY]);
        for len in [2, 15, 16, 17, 100, 32_769, 70_001] {
            let (mut values, at) = (vec![3.0; len], rng.usize(..len - 1));
            (values[at], values[len - 1]) = (2.0, 4.0);
            assert_eq!(extremes(&cpu, &values), [2.0, 4.0]);
            values[at] = f32::NAN;
            assert!(extremes(&cpu, &values).iter().all(|it| it.is_nan()));
        }
    }
}

#[test]
fn quantising_rounds_to_even_and_saturates() {
    let values = [1.0, 3.0, -1.0, -3.0, 1e30, -1e30, f32::INFINITY, f32::NAN, 300.0].repeat(3);
    let unsigned = [10, 12, 10, 8, 255, 0, 255, 0, 160];
    let signed = [10, 12, 10, 8, 127, -128, 127, 0, 127].map(i8::cast_unsigned);
    for cpu in cpus() {
        for (is_signed, expected) in [(false, unsigned), (true, signed)] {
            let mut codes = vec![0x7e; values.len()];
            Grid { scale: 2.0, zero: 10.0, is_signed }.quantize(&cpu, &values, &mut codes);
            assert_eq!(codes, expected.repeat(3), "{cpu:?}");
        }
    }
}
