//! Random programs against running their tasks one by one, index by index.

use std::ops::Range;

use bayplan_queue::*;
use fastrand::Rng;

use crate::support::*;

const GRIDS: usize = 3;
/// An element repeats its value, and is so long that a grid lies on many pages.
type Cell = [u64; 96];
type Index = [usize; 2];
type Ranges = [Range<usize>; 2];

#[derive(Clone, Debug)]
enum Pattern {
    OneToOne,
    Box(Index),
    Cross(Index),
    Slice(usize),
    Fixed(Ranges),
    All,
    Transposed,
}

#[derive(Clone, Debug)]
struct Hints {
    range: Ranges,
    is_on_host: bool,
    is_2d: bool,
    oversubscription: usize,
    granularity: Index,
}

#[derive(Clone, Debug)]
enum Step {
    /// Each index of `to` gets a hash of what it reads.
    Map {
        hints: Hints,
        from: Vec<(usize, Pattern)>,
        to: usize,
        keeps_old: bool,
        adds_sum: bool,
        salt: u64,
    },
    Reduce {
        hints: Hints,
        from: usize,
        keeps_old: bool,
    },
    Fence(usize, Ranges),
    FenceSum,
    Discard(usize, Ranges),
    Replace(usize, Option<u64>),
    SetLookahead(Lookahead),
    Wait,
}

/// What each step gave, or nothing if it was refused.
type Outcomes = Vec<Option<Vec<u64>>>;

fn indices([rows, columns]: Ranges) -> impl Iterator<Item = Index> {
    rows.flat_map(move |y| columns.clone().map(move |x| [y, x]))
}

fn hash(values: impl Iterator<Item = u64>) -> u64 {
    values.fold(1, |hash, value| (hash ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(23))
}

impl Pattern {
    fn reads(&self, [y, x]: Index, shape: Index) -> impl Iterator<Item = Index> {
        indices(shape.map(|len| 0..len)).filter(move |&[row, column]| {
            let (dy, dx) = (row.abs_diff(y), column.abs_diff(x));
            match self {
                Self::OneToOne => dy + dx == 0,
                Self::Box(halo) => dy <= halo[0] && dx <= halo[1],
                Self::Cross(halo) => dy <= halo[0] && dx <= halo[1] && dy * dx == 0,
                Self::Slice(axis) => [dx, dy][*axis] == 0,
                Self::Fixed([rows, columns]) => rows.contains(&row) && columns.contains(&column),
                Self::All => true,
                Self::Transposed => [row, column] == [x, y],
            }
        })
    }

    fn mapper(&self) -> Mapper<2, 2> {
        match self.clone() {
            Self::OneToOne => Mapper::one_to_one(),
            Self::Box(halo) => Mapper::neighborhood(halo),
            Self::Cross(halo) => Mapper::neighborhood_along_axes(halo),
            Self::Slice(axis) => Mapper::slice(axis),
            Self::Fixed(ranges) => Mapper::fixed(ranges),
            Self::All => Mapper::all(),
            Self::Transposed => Mapper::custom(|chunk| [chunk.range(1), chunk.range(0)]),
        }
    }
}

fn random_ranges(rng: &mut Rng, shape: Index) -> Ranges {
    shape.map(|len| {
        let start = rng.usize(..len);
        if rng.bool() { 0..len } else { start..rng.usize(start..=len) }
    })
}

fn random_lookahead(rng: &mut Rng) -> Lookahead {
    [Lookahead::None, Lookahead::Auto, Lookahead::Infinite][rng.usize(..3)]
}

fn random_step(rng: &mut Rng, shape: Index) -> Step {
    let (range, grid) = (random_ranges(rng, shape), rng.usize(..GRIDS));
    let (is_on_host, is_2d, oversubscription) = (rng.u8(..4) == 0, rng.bool(), rng.usize(1..=3));
    let granularity = range.clone().map(|it| if it.len() % 2 == 0 { rng.usize(1..=2) } else { 1 });
    let hints = Hints { range: range.clone(), is_on_host, is_2d, oversubscription, granularity };
    let source = |rng: &mut Rng| {
        let pattern = match rng.u8(..7) {
            0 => Pattern::OneToOne,
            1 => Pattern::Box([rng.usize(..3), rng.usize(..3)]),
            2 => Pattern::Cross([rng.usize(..3), rng.usize(..3)]),
            3 => Pattern::Slice(rng.usize(..2)),
            4 => Pattern::Fixed(random_ranges(rng, shape)),
            5 => Pattern::All,
            _ => Pattern::Transposed,
        };
        (rng.usize(..GRIDS), pattern)
    };
    match rng.u8(..32) {
        0..3 => Step::Reduce { hints, from: grid, keeps_old: rng.bool() },
        3..5 => Step::Fence(grid, range),
        5 => Step::FenceSum,
        6..8 => Step::Discard(grid, range),
        8 => Step::Replace(grid, rng.bool().then(|| rng.u64(..))),
        9 => Step::SetLookahead(random_lookahead(rng)),
        10 => Step::Wait,
        _ => {
            let from = (0..rng.usize(..3)).map(|_| source(rng)).collect();
            let (keeps_old, adds_sum) = (rng.u8(..3) == 0, rng.u8(..4) == 0);
            Step::Map { hints, from, to: grid, keeps_old, adds_sum, salt: rng.u64(..) }
        }
    }
}

fn run_one_by_one(steps: &[Step], shape: Index) -> Outcomes {
    let mut grids = [(); GRIDS].map(|()| vec![vec![None; shape[1]]; shape[0]]);
    let mut sum = 7_u64;
    let mut run = |step: &Step| {
        let old = grids.clone();
        let values = |grid: usize, at: Vec<Index>| {
            at.into_iter().map(|[y, x]| old[grid][y][x]).collect::<Option<Vec<u64>>>()
        };
        let mut set = |grid: usize, [y, x]: Index, value| grids[grid][y][x] = value;
        match step.clone() {
            Step::Map { hints, from, to, keeps_old, adds_sum, salt } => {
                let compute = |at: Index| {
                    let mut inputs = vec![salt, at[0] as u64, at[1] as u64];
                    for (grid, pattern) in &from {
                        inputs.extend(values(*grid, pattern.reads(at, shape).collect())?);
                    }
                    inputs.extend(values(to, Vec::from_iter(keeps_old.then_some(at)))?);
                    Some((at, hash(inputs.into_iter().chain(adds_sum.then_some(sum)))))
                };
                let results = indices(hints.range).map(compute).collect::<Option<Vec<_>>>()?;
                results.into_iter().for_each(|(at, value)| set(to, at, Some(value)));
            }
            Step::Reduce { hints, from, keeps_old } => {
                let terms = values(from, indices(hints.range).collect())?;
                sum = terms.into_iter().fold(if keeps_old { sum } else { 0 }, u64::wrapping_add);
            }
            Step::Fence(grid, range) => return values(grid, indices(range).collect()),
            Step::FenceSum => return Some(vec![sum]),
            Step::Discard(grid, range) => indices(range).for_each(|at| set(grid, at, None)),
            Step::Replace(grid, value) => {
                indices(shape.map(|len| 0..len)).for_each(|at| set(grid, at, value))
            }
            Step::SetLookahead(_) | Step::Wait => {}
        }
        Some(Vec::new())
    };
    steps.iter().map(&mut run).collect()
}

fn begin(queue: &mut Queue, hints: Hints) -> RangeTask<'_, 2> {
    let task = match hints.is_on_host {
        true => queue.host_task("random", hints.range),
        false => queue.kernel("random", hints.range),
    };
    (if hints.is_2d { task.split_2d() } else { task })
        .oversubscribe(hints.oversubscription)
        .constrain_split(hints.granularity)
}

fn value(cell: &Cell) -> u64 {
    assert_eq!(*cell, [cell[0]; 96]);
    cell[0]
}

fn run_on_queue(queue: &mut Queue, steps: &[Step], shape: Index) -> Result<Outcomes> {
    let mut grids =
        (0..GRIDS).map(|_| queue.buffer::<Cell, 2>("grid", shape)).collect::<Result<Vec<_>>>()?;
    let sum = queue.buffer_from("sum", [], [[7; 96]])?;
    let add = |left: Cell, right: Cell| [value(&left).wrapping_add(value(&right)); 96];
    let mut submit = |step: &Step| {
        match step.clone() {
            Step::Map { hints, from, to, keeps_old, adds_sum, salt } => {
                let sources =
                    Vec::from_iter(from.iter().map(|(grid, it)| grids[*grid].read(it.mapper())));
                let write = if keeps_old { Buffer::read_write } else { Buffer::discard_write };
                let sum = Vec::from_iter(adds_sum.then(|| sum.read(Mapper::all())));
                let accesses = (write(&grids[to], Mapper::one_to_one()), sources, sum);
                begin(queue, hints).run(accesses, move |chunk, (mut target, sources, sum)| {
                    for at in chunk.indices() {
                        let read = from.iter().zip(&sources).flat_map(|((_, pattern), source)| {
                            pattern.reads(at, shape).map(|index| value(&source[index]))
                        });
                        let inputs = [salt, at[0] as u64, at[1] as u64].into_iter().chain(read);
                        let inputs = inputs.chain(keeps_old.then(|| value(&target[at])));
                        target[at] =
                            [hash(inputs.chain(sum.iter().map(|sum| value(&sum[[]])))); 96];
                    }
                })?;
            }
            Step::Reduce { hints, from, keeps_old } => {
                let reduce = if keeps_old { Buffer::reduce } else { Buffer::discard_reduce };
                let accesses = (grids[from].read(Mapper::one_to_one()), reduce(&sum, [0; 96], add));
                begin(queue, hints).run(accesses, |chunk, (terms, mut sum)| {
                    chunk.indices().for_each(|at| sum.combine(terms[at]));
                })?;
            }
            Step::Fence(grid, range) => return queue.fence_part(&grids[grid], range).map(Some),
            Step::FenceSum => return queue.fence(&sum).map(Some),
            Step::Discard(grid, range) => queue.discard(&grids[grid], range)?,
            Step::Replace(grid, None) => grids[grid] = queue.buffer("grid", shape)?,
            Step::Replace(grid, Some(value)) => {
                grids[grid] =
                    queue.buffer_from("grid", shape, vec![[value; 96]; shape[0] * shape[1]])?;
            }
            Step::SetLookahead(lookahead) => queue.set_lookahead(lookahead),
            Step::Wait => queue.wait()?,
        }
        Ok(None)
    };
    let submitted = Vec::from_iter(steps.iter().map(&mut submit));
    let outcome = |submitted: Result<Option<Fence<Vec<Cell>>>>| match submitted {
        Ok(Some(fence)) => Ok(Some(fence.wait()?.iter().map(value).collect())),
        Ok(None) => Ok(Some(Vec::new())),
        Err(error) if error.kind() == ErrorKind::UninitializedRead => Ok(None),
        Err(error) => Err(error),
    };
    submitted.into_iter().map(outcome).collect()
}

fn check(seeds: Range<u64>, nodes: Range<usize>) {
    let (mut compared, mut saved) = (0, 0);
    for seed in seeds.clone() {
        let rng = &mut Rng::with_seed(seed);
        let shape = [rng.usize(1..8), rng.usize(1..8)];
        let mut steps = Vec::from_iter((0..60).map(|_| random_step(rng, shape)));
        let rows = (0..shape[0]).map(|row| [row..row + 1, 0..shape[1]]);
        steps.extend(
            rows.flat_map(|row| (0..GRIDS).map(move |grid| Step::Fence(grid, row.clone()))),
        );
        steps.push(Step::FenceSum);
        let expected = run_one_by_one(&steps, shape);
        compared += expected.iter().flatten().flatten().count();

        let growth = [Growth::Exact, Growth::Geometric, Growth::InPlace][rng.usize(..3)];
        let options = options(growth, random_lookahead(rng))
            .devices(rng.usize(1..=4))
            .threads(rng.usize(1..=3))
            .lookahead_max([0, 3, 1000][rng.usize(..3)])
            .horizon_step(rng.usize(1..=4))
            .horizon_parallelism(rng.usize(1..=8))
            .record(rng.bool());
        // The second run has just too little room for what the first did, so it must save or fail.
        let (nodes, mut budget) = (rng.usize(nodes.clone()), usize::MAX);
        for _ in 0..2 {
            let run = |queue: &mut Queue| {
                Ok((run_on_queue(queue, &steps, shape)?, queue.counters().peak_bytes))
            };
            match simulate(nodes, &options.clone().memory_budget(budget), run) {
                Ok(found) => {
                    for (found, peak) in &found {
                        assert_eq!(*found, expected, "seed {seed}");
                        assert!(*peak as usize <= budget, "seed {seed}");
                    }
                    saved += usize::from(budget < usize::MAX);
                    budget = found[0].1.saturating_sub(1) as usize;
                }
                Err(error) => assert!(error.to_string().contains("budget"), "seed {seed}: {error}"),
            }
        }
    }
    assert!(saved > 5, "some programs must fit into less");
    assert!(compared > 20 * seeds.count(), "most programs must get as far as their results");
}

#[test]
fn one_node_gives_the_same_bits() {
    check(0..300, 1..2);
}

#[test]
fn simulated_nodes_give_the_same_bits() {
    check(1000..1200, 2..6);
}
