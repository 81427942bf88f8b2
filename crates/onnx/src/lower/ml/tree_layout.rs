//! Lays decision trees out as the tables of [`Forest`].

use std::collections::HashMap;

use bayplan_graph::ops::{Forest, Reduction};
use bayplan_graph::size::Relation;
use bayplan_graph::{Builder, ValueId, ensure};
use bayplan_tensor::scalar::{self, Scalar};
use bayplan_tensor::{ElementType, Tensor};

use crate::lower::Lowered;

/// A tree's leaves have a score for every target between their first and their last.
const MAX_SCORES: usize = 1 << 28;
/// Trees may share nodes, and each gets its own copy of those.
const MAX_NODES: usize = 1 << 27;

pub(super) enum Test {
    AtMost(f64),
    Below(f64),
    Among(Vec<f64>),
}

#[derive(Clone, Copy)]
pub(super) enum Child {
    Branch(usize),
    Leaf(usize),
}

pub(super) struct Branch {
    pub feature: i64,
    pub test: Test,
    /// Where a number goes if the test holds, and if not.
    pub children: [Child; 2],
    /// Which of the two NaN takes.
    pub nan_child: usize,
}

/// A leaf, a target and what the one adds to the other.
pub(super) type Score = (usize, usize, f64);

/// Every child and leaf is in range, and every target.
pub(super) struct Trees {
    pub branches: Vec<Branch>,
    pub roots: Vec<Child>,
    pub scores: Vec<Score>,
}

/// A row of the table of nodes, and the most tests on a path from it.
#[derive(Clone, Copy)]
struct Laid {
    row: [i64; 3],
    depth: i32,
}

#[derive(Clone, Copy)]
enum Progress {
    Begun,
    Done(Laid),
}

struct Layout<'a> {
    trees: &'a Trees,
    element: ElementType,
    columns: Vec<[i32; 2]>,
    column_numbers: HashMap<[i32; 2], i64>,
    nodes: Vec<[i64; 3]>,
    /// For each leaf of the table, its own number and its tree's.
    leaves: Vec<[usize; 2]>,
    /// For each branch, the last tree that reached it.
    progress: Vec<Option<(usize, Progress)>>,
}

impl Trees {
    /// `[rows, targets]` of combined scores, for a matrix of `f32` or `f64`.
    pub fn apply(mut self, b: &mut Builder, x: ValueId, forest: Forest) -> Lowered {
        self.scores.sort_by_key(|score| score.0);
        let element = b.ty(x).element;
        let mut layout = Layout {
            trees: &self,
            element,
            columns: vec![[0, 0]],
            column_numbers: HashMap::new(),
            nodes: Vec::new(),
            leaves: Vec::new(),
            progress: vec![None; self.branches.len()],
        };
        let trees = self.roots.iter().enumerate().map(|(tree, &root)| layout.add_tree(tree, root));
        let mut trees: Vec<_> = trees.collect::<Lowered<_>>()?;
        let scores = layout.scores(forest, &mut trees)?;
        let needed =
            layout.columns[1..].iter().map(|column| column[0] as usize + 1).max().unwrap_or(0);
        b.require("the number of features", b.ty(x).shape[1], Relation::AtLeast, needed.into())?;

        let keys = if element == ElementType::F32 { ElementType::I32 } else { ElementType::I64 };
        let cells = layout.nodes.as_flattened().iter().map(|&it| it.into());
        let tables = [
            Tensor::new(&[layout.columns.len(), 2], layout.columns.as_flattened())?,
            scalar::collect(keys, &[layout.nodes.len(), 3], cells)?,
            Tensor::new(&[trees.len(), 3], trees.as_flattened())?,
            scores,
        ];
        let operands: Vec<_> = [x].into_iter().chain(tables.map(|it| b.constant(it))).collect();
        b.add(forest, &operands)
    }

    fn scores_of(&self, leaf: usize) -> &[Score] {
        let rest = &self.scores[self.scores.partition_point(|score| score.0 < leaf)..];
        &rest[..rest.iter().take_while(|score| score.0 == leaf).count()]
    }
}

impl Layout<'_> {
    /// Depth first, so that a subtree lies together. It does not recurse, since a tree may be a chain.
    fn add_tree(&mut self, tree: usize, root: Child) -> Lowered<[i32; 3]> {
        let mut pending = vec![(root, false)];
        while let Some((child, is_ready)) = pending.pop() {
            let Child::Branch(index) = child else { continue };
            let branch = &self.trees.branches[index];
            let progress = match self.progress[index].filter(|(own, _)| *own == tree) {
                _ if is_ready => {
                    let children = branch.children.map(|child| self.laid(tree, child));
                    Progress::Done(self.add_branch(branch, children)?)
                }
                Some((_, progress)) => {
                    ensure!(
                        matches!(progress, Progress::Done(_)),
                        "the nodes of a tree form a cycle"
                    );
                    continue;
                }
                None => {
                    pending.push((child, true));
                    pending.extend(branch.children.map(|child| (child, false)));
                    Progress::Begun
                }
            };
            self.progress[index] = Some((tree, progress));
            ensure!(
                self.nodes.len() <= MAX_NODES,
                "the trees are over the limit of {MAX_NODES} nodes"
            );
        }
        let root = self.laid(tree, root);
        Ok([self.push(root) as i32, root.depth, 0])
    }

    fn laid(&mut self, tree: usize, child: Child) -> Laid {
        match child {
            Child::Leaf(leaf) => {
                self.leaves.push([leaf, tree]);
                Laid { row: [self.leaves.len() as i64 - 1, 0, 0], depth: 0 }
            }
            Child::Branch(index) => match self.progress[index] {
                Some((_, Progress::Done(laid))) => laid,
                _ => unreachable!("children come first"),
            },
        }
    }

    fn push(&mut self, Laid { row: [threshold, column, next], .. }: Laid) -> i64 {
        let own = self.nodes.len() as i64;
        self.nodes.push([threshold, column, if column == 0 { own } else { next }]);
        own
    }

    fn add_branch(&mut self, branch: &Branch, [yes, no]: [Laid; 2]) -> Lowered<Laid> {
        let feature = i32::try_from(branch.feature).unwrap_or(-1);
        ensure!(feature >= 0, "a tree tests the feature {}", branch.feature);
        let for_nan = [yes, no][branch.nan_child];
        let is_nan_above = branch.nan_child == 1;
        Ok(match branch.test {
            Test::AtMost(limit) | Test::Below(limit) => {
                // With NaN as its limit, a test holds for no number.
                let is_strict = matches!(branch.test, Test::Below(_));
                let limit = if limit.is_nan() {
                    self.key_at_most(f64::NEG_INFINITY, true)
                } else {
                    self.key_at_most(limit, is_strict)
                };
                self.split((feature, is_nan_above), limit, [yes, no])
            }
            Test::Among(ref members) => {
                let exact = members
                    .iter()
                    .filter(|&&it| self.key_at_most(it, true) < self.key_at_most(it, false));
                let mut keys: Vec<_> = exact
                    .filter(|it| !it.is_nan())
                    .map(|&it| self.key_at_most(it, false))
                    .collect();
                keys.sort_unstable();
                keys.dedup();
                let numbers = self.search(feature, &keys, [yes, no]);
                self.split(
                    (feature, true),
                    self.key_at_most(f64::INFINITY, false),
                    [numbers, for_nan],
                )
            }
        })
    }

    /// Tests by halves whether a feature has one of the sorted `keys`.
    fn search(&mut self, feature: i32, keys: &[i64], [yes, no]: [Laid; 2]) -> Laid {
        let Some(&middle) = keys.get(keys.len() / 2) else { return no };
        let (lower, higher) = (&keys[..keys.len() / 2], &keys[keys.len() / 2 + 1..]);
        let [lower, higher] = [lower, higher].map(|half| self.search(feature, half, [yes, no]));
        let not_lower = self.split((feature, true), middle, [yes, higher]);
        self.split((feature, true), middle - 1, [lower, not_lower])
    }

    fn split(
        &mut self,
        (feature, is_nan_above): (i32, bool),
        threshold: i64,
        [low, high]: [Laid; 2],
    ) -> Laid {
        let column = [feature, is_nan_above.into()];
        let number = *self.column_numbers.entry(column).or_insert_with(|| {
            self.columns.push(column);
            self.columns.len() as i64 - 1
        });
        let next = self.push(low);
        self.push(high);
        Laid { row: [threshold, number, next], depth: low.depth.max(high.depth) + 1 }
    }

    /// The key of the greatest feature that is at most `limit`, or if `is_strict` below it.
    fn key_at_most(&self, limit: f64, is_strict: bool) -> i64 {
        let nearest = if self.element == ElementType::F32 { (limit as f32).into() } else { limit };
        Forest::key(nearest, self.element)
            - i64::from(nearest > limit || is_strict && nearest == limit)
    }

    /// The table of the leaves' scores. It sets each tree's first target.
    fn scores(&self, forest: Forest, trees: &mut [[i32; 3]]) -> Lowered<Tensor> {
        let mut ranges = vec![[forest.targets, 0]; trees.len()];
        for &[leaf, tree] in &self.leaves {
            for &(_, target, _) in self.trees.scores_of(leaf) {
                ranges[tree] = [ranges[tree][0].min(target), ranges[tree][1].max(target + 1)];
            }
        }
        let width =
            ranges.iter().map(|[start, end]| end.saturating_sub(*start)).max().unwrap_or(0).max(1);
        ensure!(
            self.leaves.len().saturating_mul(width) <= MAX_SCORES,
            "the leaves are over the limit of {MAX_SCORES} scores"
        );
        for (tree, [start, _]) in trees.iter_mut().zip(ranges) {
            tree[2] = start.min(forest.targets - width) as i32;
        }
        let mut cells = vec![forest.start(); self.leaves.len() * width];
        for (row, &[leaf, tree]) in cells.chunks_mut(width).zip(&self.leaves) {
            for &(_, target, score) in self.trees.scores_of(leaf) {
                let cell = &mut row[target - trees[tree][2] as usize];
                *cell = match forest.function {
                    Reduction::Min => cell.min(score),
                    Reduction::Max => cell.max(score),
                    _ => *cell + score,
                };
            }
        }
        Ok(scalar::collect(
            self.element,
            &[self.leaves.len(), width],
            cells.into_iter().map(Scalar::Float),
        )?)
    }
}
