//! Chooses tiles that fit the memory limit, and lose the least time to halos and cache misses.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use bayplan_tensor::shape::{self, Dims, unravel};

use super::workspace::port_bytes;
use super::{Ranges, Room, Whole, arena_bytes, shape_of};
use crate::{Error, Result};

/// Each run of neighbouring elements that is read or written costs as much as so many more.
const RUN_COST: f64 = 8.0;

/// An arena up to this size runs at full speed. It is about two last-level caches, as windows that
/// wait for a skip connection are seldom touched. It is fixed so that all ranks plan alike.
const CACHED_BYTES: usize = 64 << 20;

/// How much longer a run would take if none of its arena stayed in the cache.
const MISS_COST: f64 = 0.8;

/// A box of steps, cut evenly.
#[derive(Clone, Debug)]
pub(crate) struct Grid {
    steps: Ranges,
    /// The tiles along each cut.
    counts: Vec<usize>,
    /// Along each cut, tiles begin at multiples of so many steps.
    grains: Vec<usize>,
}

impl Grid {
    /// One tile. Those that are cut from it begin at multiples of `grains`.
    pub fn undivided(steps: Ranges, grains: Vec<usize>) -> Self {
        Self { counts: vec![1; steps.len()], steps, grains }
    }

    /// About how many steps a tile has along a cut.
    pub fn tile_steps(&self, cut: usize) -> usize {
        self.steps[cut].len().div_ceil(self.counts[cut])
    }

    /// The steps at whose multiples tiles begin, if there are several along the cut.
    pub fn grain(&self, cut: usize) -> Option<usize> {
        (self.counts[cut] > 1).then_some(self.grains[cut])
    }

    /// What all tiles read of the largest input, over what one tile would.
    pub fn work_ratio(&self, whole: &Whole) -> f64 {
        let ratio = |cut| {
            self.total_extent(whole, cut) / Self::extent(whole, cut, &self.steps[cut]).max(1) as f64
        };
        (0..self.counts.len()).map(ratio).product::<f64>().max(1.0)
    }

    pub fn len(&self) -> usize {
        self.counts.iter().product()
    }

    /// The steps of a tile, counting row-major.
    pub fn tile(&self, number: usize) -> Ranges {
        let places = unravel(number, &self.counts).into_iter().enumerate();
        places.map(|(cut, place)| self.range(cut, place)).collect()
    }

    /// A tile that is as large as any, along every cut.
    pub fn largest(&self, whole: &Whole) -> Ranges {
        let longest = |cut| self.kinds(whole, cut).pop().expect("there is a tile");
        (0..self.counts.len()).map(longest).collect()
    }

    fn range(&self, cut: usize, place: usize) -> Range<usize> {
        let (all, count) = (&self.steps[cut], self.counts[cut] as u128);
        let grains = |place: usize| (self.most_tiles(cut) as u128 * place as u128 / count) as usize;
        let edge = |place| all.end.min(all.start + grains(place) * self.grains[cut]);
        edge(place)..edge(place + 1)
    }

    /// The elements of the largest input that a tile reads along a cut.
    fn extent(whole: &Whole, cut: usize, steps: &Range<usize>) -> usize {
        let cut = &whole.cuts[cut];
        cut.with_halo(whole.leading_ruler(cut), steps).len()
    }

    /// One range for each extent that tiles have along a cut, the shortest first.
    fn kinds(&self, whole: &Whole, cut: usize) -> Ranges {
        let ranges = (0..self.counts[cut]).map(|place| self.range(cut, place));
        let by_extent: BTreeMap<_, _> =
            ranges.map(|it| (Self::extent(whole, cut, &it), it)).collect();
        by_extent.into_values().collect()
    }

    fn most_tiles(&self, cut: usize) -> usize {
        self.steps[cut].len().div_ceil(self.grains[cut])
    }

    fn total_extent(&self, whole: &Whole, cut: usize) -> f64 {
        let ranges = (0..self.counts[cut]).map(|place| self.range(cut, place));
        ranges.map(|steps| Self::extent(whole, cut, &steps) as f64).sum()
    }

    /// In proportion to the work of all tiles.
    fn work(&self, whole: &Whole) -> f64 {
        let total = |cut| self.total_extent(whole, cut);
        let mut tile = whole.read(whole.leader, &self.largest(whole));
        let mut all = shape::whole(&whole.inputs[whole.leader]);
        let mut run = shape::runs(&tile, [&all]).0;
        if whole.is_fortran {
            tile.reverse();
            all.reverse();
            run = run.min(shape::runs(&tile, [&all]).0);
        }
        (0..self.counts.len()).map(total).product::<f64>() * (1.0 + RUN_COST / run.max(1) as f64)
    }

    fn with_count(&self, cut: usize, count: usize) -> Self {
        let mut grid = self.clone();
        grid.counts[cut] = count.min(self.most_tiles(cut));
        grid
    }

    /// A few more tiles along a cut, if that can make the largest shorter.
    fn finer(&self, whole: &Whole, cut: usize) -> Option<Self> {
        let extent = |grid: &Self| Self::extent(whole, cut, &grid.largest(whole)[cut]);
        let next = |grid: &Self| {
            let count = grid.counts[cut];
            (count < grid.most_tiles(cut)).then(|| grid.with_count(cut, count + count.div_ceil(8)))
        };
        let old_extent = extent(self);
        std::iter::successors(next(self), next).find(|it| extent(it) < old_extent)
    }
}

pub(crate) struct Planner<'a> {
    whole: &'a Whole,
    /// The bytes that the caller takes to read and write a tile.
    staging: &'a dyn Fn(&[Range<usize>]) -> usize,
    room: Room,
    arenas: HashMap<Vec<Dims>, usize>,
}

impl<'a> Planner<'a> {
    pub fn new(whole: &'a Whole, staging: &'a dyn Fn(&[Range<usize>]) -> usize) -> Result<Self> {
        Ok(Self { whole, staging, room: Room::of(&whole.function)?, arenas: HashMap::new() })
    }

    /// Cuts `grid` into tiles for `workers` that each have the function's memory limit.
    pub fn plan(&mut self, mut grid: Grid, workers: usize) -> Result<Grid> {
        let (mut least, mut smallest) = (usize::MAX, grid.clone());
        while !self.fits(&grid)? {
            // Planning an arena takes time, and is of no use while the ports alone are too large.
            let counts_arena = self.estimate(&grid, false)? <= self.room.bytes;
            if counts_arena && self.need(&grid)? < least {
                (least, smallest) = (self.need(&grid)?, grid.clone());
            }
            match self.refine(&grid, counts_arena)? {
                Some(finer) => grid = finer,
                None if !self.room.is_limit => {
                    return Ok(if counts_arena { smallest } else { grid });
                }
                None => {
                    let error = self.room.refusal(least.min(self.need(&grid)?));
                    let lines = self.whole.refusal_lines();
                    return Err(Error::new(error.kind(), format!("{error}{lines}")));
                }
            }
        }
        let grid = self.fit_cache(&grid)?;
        self.balance(grid, workers)
    }

    /// What the tiles leave of the room.
    pub fn spare_bytes(&mut self, grid: &Grid) -> Result<usize> {
        Ok(self.room.bytes.saturating_sub(self.need(grid)?))
    }

    /// About the least room in which tiles that are cut from `grid` keep to a work ratio.
    pub fn bytes_for(&mut self, mut grid: Grid, work_ratio: f64) -> Result<usize> {
        while let Some(finer) = self.refine(&grid, true)?
            && finer.work_ratio(self.whole) <= work_ratio
        {
            grid = finer;
        }
        self.estimate(&grid, true)
    }

    fn arena_bytes(&mut self, tile: &[Range<usize>]) -> Result<usize> {
        let inputs = 0..self.whole.inputs.len();
        let shapes: Vec<_> = inputs.map(|input| shape_of(&self.whole.read(input, tile))).collect();
        if let Some(&bytes) = self.arenas.get(&shapes) {
            return Ok(bytes);
        }
        let bytes = arena_bytes(&self.whole.function, &shapes)?;
        self.arenas.insert(shapes, bytes);
        Ok(bytes)
    }

    /// The bytes for the largest tile, with or without its arena.
    fn estimate(&mut self, grid: &Grid, counts_arena: bool) -> Result<usize> {
        let tile = grid.largest(self.whole);
        let arena = if counts_arena { self.arena_bytes(&tile)? } else { 0 };
        Ok(port_bytes(self.whole, &tile)
            .saturating_add((self.staging)(&tile))
            .saturating_add(arena))
    }

    /// The bytes for all tiles. A smaller one can have a larger arena, if it runs without bands.
    fn need(&mut self, grid: &Grid) -> Result<usize> {
        let (ports, largest) = (self.estimate(grid, false)?, self.estimate(grid, true)?);
        if largest > self.room.bytes {
            return Ok(largest);
        }
        let kinds: Vec<_> = (0..grid.counts.len()).map(|cut| grid.kinds(self.whole, cut)).collect();
        let counts: Vec<_> = kinds.iter().map(Vec::len).collect();
        (0..counts.iter().product()).try_fold(largest, |most, number| {
            let tile = unravel(number, &counts).into_iter().zip(&kinds);
            let tile: Ranges = tile.map(|(kind, all)| all[kind].clone()).collect();
            Ok(most.max(ports.saturating_add(self.arena_bytes(&tile)?)))
        })
    }

    fn fits(&mut self, grid: &Grid) -> Result<bool> {
        Ok(self.estimate(grid, false)? <= self.room.bytes && self.need(grid)? <= self.room.bytes)
    }

    /// A few more tiles along the cut where that saves the most memory for the work that it adds.
    fn refine(&mut self, grid: &Grid, counts_arena: bool) -> Result<Option<Grid>> {
        let (whole, mut best) = (self.whole, None::<(f64, Grid)>);
        let (bytes, work) = (self.estimate(grid, counts_arena)? as f64, grid.work(whole));
        for cut in 0..grid.counts.len() {
            let Some(finer) = grid.finer(whole, cut) else { continue };
            let saved = (bytes / self.estimate(&finer, counts_arena)? as f64).ln();
            let added = (finer.work(whole) / work).ln();
            let merit = saved.max(1e-6) / added.max(1e-9);
            best = best.filter(|(other, _)| *other >= merit).or(Some((merit, finer)));
        }
        Ok(best.map(|(_, grid)| grid))
    }

    /// The share of the largest tile's arena that the cache cannot hold.
    fn spill(&mut self, grid: &Grid) -> Result<f64> {
        let arena = self.arena_bytes(&grid.largest(self.whole))?;
        Ok(1.0 - CACHED_BYTES as f64 / arena.max(CACHED_BYTES) as f64)
    }

    /// Adds tiles along one cut, if the cache then saves more time than their halos take.
    fn fit_cache(&mut self, grid: &Grid) -> Result<Grid> {
        let whole = self.whole;
        let time = |grid: &Grid, spill: f64| grid.work(whole) * (1.0 + MISS_COST * spill);
        let (mut least, mut best) = (time(grid, self.spill(grid)?), grid.clone());
        for cut in 0..grid.counts.len() {
            let mut grid = grid.clone();
            while self.spill(&grid)? > 0.0
                && let Some(finer) = grid.finer(whole, cut).filter(|it| it.work(whole) < least)
            {
                grid = finer;
                let own = time(&grid, self.spill(&grid)?);
                if own < least && self.fits(&grid)? {
                    (least, best) = (own, grid.clone());
                }
            }
        }
        Ok(best)
    }

    /// Adds tiles along one cut, if that leaves less for the busiest worker.
    fn balance(&mut self, grid: Grid, workers: usize) -> Result<Grid> {
        let load = |grid: &Grid| {
            grid.work(self.whole) / grid.len() as f64 * grid.len().div_ceil(workers) as f64
        };
        let along = |cut| (1..workers).map(move |more| (cut, more));
        let finer = (0..grid.counts.len()).flat_map(along);
        let finer = finer.map(|(cut, more)| grid.with_count(cut, grid.counts[cut] + more));
        let mut better: Vec<_> = finer.map(|it| (load(&it), it)).collect();
        let own = load(&grid);
        better.retain(|(other, _)| *other < own);
        better.sort_by(|(a, _), (b, _)| a.total_cmp(b));
        for (_, finer) in better {
            if self.fits(&finer)? {
                return Ok(finer);
            }
        }
        Ok(grid)
    }
}
