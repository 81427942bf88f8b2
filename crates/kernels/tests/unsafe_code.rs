//! One small, ragged case of each kernel that has `unsafe` code, at sizes that Miri can run.
//!
//! Every slice is an allocation of its own, so that Miri sees an access past its end. Most values are
//! small whole numbers, whose sums are exact.

use std::num::NonZeroUsize;

use bayplan_kernels::attention::{Attention, Head, Heads, Mask, Matrix, Tokens, Zeroed};
use bayplan_kernels::conv::{self, Conv, Filters};
use bayplan_kernels::integer_matmul::{self, Factor, IntegerMatMul};
use bayplan_kernels::matmul::{self, EncodedProduct, MatMul, Strided, Weights};
use bayplan_kernels::planar_conv::PlanarConv;
use bayplan_kernels::product::{
    EncodedMatrix, EncodedWeights, Epilogue, Scales, Survey, ZeroPoints,
};
use bayplan_kernels::{Axis, Cpu, Isa, Threads, Window, cast, copy, depthwise, formats};
use bytemuck::{cast_slice, cast_slice_mut};

fn cpus() -> impl Iterator<Item = Cpu> {
    let threads = || Threads::new(NonZeroUsize::new(2).unwrap()).unwrap();
    Isa::available().into_iter().map(move |isa| Cpu { isa, threads: threads() })
}

/// From 0 to 15, and mostly 0.
fn numbers(len: usize) -> Vec<f32> {
    (0..len).map(|at| if at % 3 == 0 { (at * 7 % 16) as f32 } else { 0.0 }).collect()
}

fn with_scratch(bytes: usize, run: impl FnOnce(&mut [u8])) {
    let mut scratch = vec![0; bytes + 63];
    let start = scratch.as_ptr().align_offset(64);
    run(&mut scratch[start..][..bytes]);
}

fn product([rows, depth, columns]: [usize; 3], lhs: &[f32], rhs: &[f32]) -> Vec<f32> {
    let sum =
        |row, column| (0..depth).map(|at| lhs[row * depth + at] * rhs[at * columns + column]).sum();
    (0..rows * columns).map(|at| sum(at / columns, at % columns)).collect()
}

fn multiply(cpu: &Cpu, matmul: MatMul<'_>, lhs: &[f32], rhs: Weights<'_>) -> Vec<f32> {
    let lhs = Strided { data: lhs, strides: &[matmul.depth as isize, 1] };
    let mut found = vec![f32::NAN; matmul.rows * matmul.columns];
    with_scratch(matmul.scratch_bytes(cpu), |scratch| {
        matmul.run(cpu, lhs, (rhs, &[]), &Epilogue::default(), scratch, &mut found);
    });
    found
}

#[test]
fn products_of_floats_with_and_without_skipping_zeros() {
    for (extents @ [rows, depth, columns], may_skip_zeros) in
        [([2, 5, 35], false), ([7, 33, 65], true)]
    {
        let (lhs, rhs) = (numbers(rows * depth), numbers(depth * columns));
        let expected = product(extents, &lhs, &rhs);
        for cpu in cpus() {
            let mut packed = vec![0.0; matmul::packed_len(cpu.isa, depth, columns)];
            let stored = Strided { data: cast_slice(&rhs), strides: &[columns as isize, 1] };
            matmul::pack(&cpu, stored, [depth, columns], &mut packed, &|| ());
            let matmul = MatMul {
                batch: &[],
                rows,
                depth,
                columns,
                may_skip_zeros,
                encoded: None,
                is_paired: false,
            };
            assert_eq!(multiply(&cpu, matmul, &lhs, Weights::Packed(&packed)), expected);
        }
    }
}

#[test]
fn thin_and_paired_products() {
    for extents @ [rows, depth, columns] in [[7, 67, 3], [7, 97, 195]] {
        let mut rng = fastrand::Rng::with_seed(0);
        let [lhs, rhs] = [rows, columns]
            .map(|count| (0..count * depth).map(|_| rng.f32() - 0.5).collect::<Vec<_>>());
        let expected = product(extents, &lhs, &rhs);
        for cpu in cpus() {
            let mut packed = vec![0.0; matmul::packed_len(cpu.isa, depth, columns)];
            let stored = Strided { data: cast_slice(&rhs), strides: &[columns as isize, 1] };
            matmul::pack(&cpu, stored, [depth, columns], &mut packed, &|| ());
            let survey = Survey::new(cpu.isa, depth, columns);
            let mut findings = vec![0.0; survey.map_or(0, Survey::floats)];
            survey.inspect(|it| it.take(&cpu, (&packed, None), &mut findings));
            let is_paired = survey.is_some();
            let matmul = MatMul {
                batch: &[],
                rows,
                depth,
                columns,
                may_skip_zeros: false,
                encoded: None,
                is_paired,
            };
            let (lhs, rhs) =
                (Strided { data: &lhs, strides: &[depth as isize, 1] }, Weights::Packed(&packed));
            let mut found = vec![f32::NAN; rows * columns];
            with_scratch(matmul.scratch_bytes(&cpu), |scratch| {
                matmul.run(&cpu, lhs, (rhs, &findings), &Epilogue::default(), scratch, &mut found);
            });
            assert!(found.iter().zip(&expected).all(|(found, it)| (found - it).abs() < 1e-4));
        }
    }
}

#[test]
fn products_of_codes_streamed_expanded_and_in_integer_tiles() {
    let (depth, columns) = (32, 18);
    let rhs = numbers(depth * columns);
    let codes: Vec<_> = rhs.chunks(2).map(|pair| pair[0] as u8 | (pair[1] as u8) << 4).collect();
    let (format, scales, zero_points) = (formats::U4, Scales::F16, ZeroPoints::Shared(0));
    let matrix = EncodedMatrix { format, depth, columns, block_len: depth, scales, zero_points };
    for cpu in cpus() {
        let mut packed = vec![0; matrix.packed_len(cpu.isa)];
        let stored = Strided { data: &codes[..], strides: &[columns as isize, 1] };
        matmul::pack_encoded(&cpu, matrix, stored, [&|_, _| 0.0, &|_, _| 1.0], &mut packed, &|| ());
        for (rows, rounds_lhs) in [(1, false), (5, false), (1, true), (5, true)] {
            // With this as its largest value, a row is rounded to itself.
            let mut lhs = numbers(rows * depth);
            lhs.iter_mut().step_by(depth).for_each(|first| *first = 127.0);
            let encoded = Some(EncodedProduct { matrix, all_rows: rows, rounds_lhs });
            let matmul = MatMul {
                batch: &[],
                rows,
                depth,
                columns,
                may_skip_zeros: false,
                encoded,
                is_paired: false,
            };
            let weights = Weights::Encoded(EncodedWeights { matrix, packed: &packed });
            assert_eq!(
                multiply(&cpu, matmul, &lhs, weights),
                product([rows, depth, columns], &lhs, &rhs)
            );
        }
    }
}

#[test]
fn products_of_bytes() {
    let extents @ [rows, depth, columns] = [7, 9, 19];
    let floats = [numbers(rows * depth), numbers(depth * columns)];
    let expected = product(extents, &floats[0], &floats[1])
        .into_iter()
        .map(|it| it as i32)
        .collect::<Vec<_>>();
    let codes = floats.map(|it| it.into_iter().map(|it| it as u8).collect::<Vec<_>>());
    let factors = || {
        codes.each_ref().map(|codes| Factor {
            codes,
            strides: &[],
            zeros: &[0],
            zero_strides: &[0, 0],
        })
    };
    let weights = integer_matmul::Weights { depth, columns, is_signed: false, taps: None };
    let matmul = IntegerMatMul {
        batch: &[],
        rows,
        weights,
        is_shared: true,
        is_packed: false,
        is_lhs_signed: false,
    };
    for cpu in cpus() {
        let mut found = vec![-1; expected.len()];
        with_scratch(matmul.scratch_bytes(&cpu), |scratch| {
            matmul.run(&cpu, factors(), None, scratch, &mut found)
        });
        assert_eq!(found, expected);
    }
}

#[test]
fn padded_convolutions_as_products_planar_and_depthwise() {
    for (channels, kernel) in [(8, 3), (9, 2)] {
        let x = Axis {
            input: 10,
            output: 13 - kernel,
            kernel,
            stride: 1,
            dilation: 1,
            before: 1,
            after: 1,
        };
        let window = Window { z: Axis::FLAT, y: Axis::FLAT, x };
        let (image, weights) = (numbers(x.input * channels), numbers(channels * kernel));
        let under = |at: usize, tap: usize| {
            image.get((at + tap * channels).wrapping_sub(channels)).unwrap_or(&0.0)
        };
        let sum = |at| {
            (0..kernel).map(|tap| under(at, tap) * weights[at % channels * kernel + tap]).sum()
        };
        let expected: Vec<f32> = (0..x.output * channels).map(sum).collect();
        for cpu in cpus() {
            let (mut found, epilogue) = (vec![f32::NAN; expected.len()], Epilogue::default());
            let mut packed = vec![0.0; channels * kernel];
            depthwise::pack(cast_slice(&weights), channels, &mut packed);
            depthwise::convolve(&cpu, &window, channels, &image, &packed, &epilogue, &mut found);
            assert_eq!(found, expected);

            let filters = Filters { groups: channels, inputs: 1, outputs: 1, taps: kernel };
            let planar = PlanarConv { window, filters, reads_planes: false, writes_planes: false };
            found.fill(f32::NAN);
            with_scratch(planar.scratch_bytes(&cpu), |scratch| {
                planar.run(&cpu, &image, &weights, &epilogue, scratch, &mut found);
            });
            assert_eq!(found, expected);

            let filters = Filters { groups: 1, inputs: channels, outputs: 1, taps: kernel };
            let (mut found, mut packed) =
                (vec![f32::NAN; x.output], vec![0.0; filters.packed_len(cpu.isa)]);
            filters.pack(&cpu, cast_slice(&weights), &mut packed);
            let conv = Conv {
                images: 1,
                window,
                filters,
                may_skip_zeros: false,
                is_encoded: false,
                is_paired: false,
            };
            with_scratch(conv.scratch_bytes(&cpu), |scratch| {
                conv.run(
                    &cpu,
                    &image,
                    (conv::Weights::Packed(&packed), &[]),
                    &epilogue,
                    scratch,
                    &mut found,
                );
            });
            assert!(
                found.into_iter().eq(expected.chunks(channels).map(|it| it.iter().sum::<f32>()))
            );
        }
    }
}

struct OneHead<'a>(Head<'a>);

impl Heads for OneHead<'_> {
    fn head(&self, _: usize) -> Head<'_> {
        self.0
    }

    fn mask(&self, _: usize) -> Mask<'_> {
        Mask::default()
    }

    fn sinks(&self, _: usize) -> Option<Matrix<'_, f32>> {
        None
    }
}

#[test]
fn attention_with_equal_scores_gives_the_mean_of_the_values() {
    let (keys, width, strides) = (4, 9, [9, 1]);
    let values = numbers(keys * width);
    let expected = product([1, keys, width], &[0.25; 4], &values);
    for (cpu, queries) in cpus().zip([1; 4]).chain(cpus().zip([5; 4])) {
        let zeros = vec![0.0; queries * width];
        let halves: Vec<_> = values.iter().copied().map(cast::to_half).collect();
        let head = OneHead(Head {
            queries: Matrix { data: &zeros, strides },
            keys: Tokens::F32(Matrix { data: &values, strides }),
            values: Tokens::F16(Matrix { data: &halves, strides }),
        });
        let attention = Attention {
            heads: 1,
            queries,
            keys,
            depth: width,
            width,
            abreast: 1,
            scale: 1.0,
            zeroed: Zeroed::None,
        };
        let mut found = vec![f32::NAN; queries * width];
        with_scratch(attention.scratch_bytes(&cpu), |scratch| {
            attention.run(&cpu, &head, scratch, &mut found)
        });
        assert_eq!(found, expected.repeat(queries));
    }
}

#[test]
fn transposes_whose_last_squares_overlap() {
    let (rows, columns) = (17, 19);
    let bytes: Vec<_> = (0..rows * columns).map(|at| at as u8).collect();
    let expected: Vec<_> =
        (0..bytes.len()).map(|at| bytes[at % columns * rows + at / columns]).collect();
    let words: Vec<u32> = bytes.iter().map(|&it| it.into()).collect();
    for cpu in cpus() {
        let (mut found, strides) = (vec![0_u32; bytes.len()], [1, rows as isize]);
        copy::strided(&cpu, &words, 0, &strides, &[rows, columns], &mut found);
        assert!(found.iter().map(|&it| it as u8).eq(expected.iter().copied()));
        let found = &mut cast_slice_mut(&mut found)[..bytes.len()];
        copy::strided(&cpu, &bytes, 0, &strides, &[rows, columns], found);
        assert_eq!(found, expected);
    }
}

#[test]
fn the_pool_runs_each_task_once_with_scratch_of_its_own() {
    let (threads, mut counts) = (Threads::new(NonZeroUsize::new(3).unwrap()).unwrap(), [0_u8; 3]);
    for _ in 0..4 {
        threads.for_each_task(9, &mut counts, |_, own| own[0] += 1);
    }
    assert_eq!(counts.iter().sum::<u8>(), 36);
}
