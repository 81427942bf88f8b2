//! The three operators for ensembles of decision trees.

use std::collections::{BTreeSet, HashMap};

use bayplan_graph::ops::{Binary, Forest, Reduction, Select};
use bayplan_graph::{Builder, Size, ValueId, ensure, invalid};
use bayplan_tensor::ElementType;
use bayplan_tensor::scalar::{self, Scalar};

use super::scores::{Transform, above, best, both_classes};
use super::tree_layout::{Branch, Child, Test, Trees};
use super::{one_of, rows};
use crate::item::Item;
use crate::lower::arrays::working_float;
use crate::lower::lookup::picked;
use crate::lower::operands::add_bias;
use crate::lower::{Inputs, Lowered, Operator, operator, with_items};
use crate::node::{Node, required};

// Hit rates are hints for speed.
macro_rules! nodes_and {
    ($($own:literal),*) => {
        &[
            "base_values", "base_values_as_tensor", "nodes_falsenodeids", "nodes_featureids", "nodes_hitrates",
            "nodes_hitrates_as_tensor", "nodes_missing_value_tracks_true", "nodes_modes", "nodes_nodeids",
            "nodes_treeids", "nodes_truenodeids", "nodes_values", "nodes_values_as_tensor", "post_transform", $($own),*
        ]
    };
}

const CLASSIFIER: &[&str] = nodes_and!(
    "class_ids",
    "class_nodeids",
    "class_treeids",
    "class_weights",
    "class_weights_as_tensor",
    "classlabels_int64s",
    "classlabels_strings"
);
const REGRESSOR: &[&str] = nodes_and!(
    "aggregate_function",
    "n_targets",
    "target_ids",
    "target_nodeids",
    "target_treeids",
    "target_weights",
    "target_weights_as_tensor"
);
const ENSEMBLE: &[&str] = &[
    "aggregate_function",
    "leaf_targetids",
    "leaf_weights",
    "membership_values",
    "n_targets",
    "nodes_falseleafs",
    "nodes_falsenodeids",
    "nodes_featureids",
    "nodes_hitrates",
    "nodes_missing_value_tracks_true",
    "nodes_modes",
    "nodes_splits",
    "nodes_trueleafs",
    "nodes_truenodeids",
    "post_transform",
    "tree_roots",
];

pub(super) const OPERATORS: &[Operator] = &[
    operator("ai.onnx.ml.TreeEnsemble", 1, ENSEMBLE, ensemble),
    with_items("ai.onnx.ml.TreeEnsembleClassifier", 1, CLASSIFIER, |_| false, classify),
    operator("ai.onnx.ml.TreeEnsembleRegressor", 1, REGRESSOR, regress),
];

/// Both lists are in the order of their numbers in TreeEnsemble.
const MODES: [&str; 7] = [
    "BRANCH_LEQ",
    "BRANCH_LT",
    "BRANCH_GTE",
    "BRANCH_GT",
    "BRANCH_EQ",
    "BRANCH_NEQ",
    "BRANCH_MEMBER",
];
const AGGREGATES: [(&str, Reduction); 4] = [
    ("AVERAGE", Reduction::Mean),
    ("SUM", Reduction::Sum),
    ("MIN", Reduction::Min),
    ("MAX", Reduction::Max),
];

/// `numbers` are the threshold, or the members. NaN fails every test but that for a difference.
fn branch(
    mode: usize,
    feature: i64,
    numbers: &[f64],
    [yes, no]: [Child; 2],
    tracks_true: bool,
) -> Lowered<Branch> {
    let (test, is_negated) = match (mode, numbers) {
        (0 | 3, &[limit]) => (Test::AtMost(limit), mode == 3),
        (1 | 2, &[limit]) => (Test::Below(limit), mode == 2),
        (4..=6, _) => (Test::Among(numbers.to_vec()), mode == 5),
        _ => return Err(invalid!("a node's mode must be a leaf or one of {}", MODES.join(", "))),
    };
    let is_nan_true = tracks_true || mode == 5;
    let children = if is_negated { [no, yes] } else { [yes, no] };
    Ok(Branch { feature, test, children, nan_child: usize::from(is_nan_true == is_negated) })
}

/// The numbers of a tensor or a list, which may also be called `NAME_as_tensor`.
fn numbers(node: &Node<'_>, name: &str) -> Lowered<Vec<f64>> {
    let given = node
        .literal(&format!("{name}_as_tensor"))?
        .map_or_else(|| node.literal(name), |it| Ok(Some(it)))?;
    given.map_or(Ok(Vec::new()), |it| Ok(it.numbers()?.scalars().map(Scalar::to_f64).collect()))
}

/// Lists of integers that must all have `len` items.
fn lists<'a, const N: usize>(
    node: &'a Node<'_>,
    prefix: &str,
    names: [&str; N],
    len: usize,
) -> Lowered<[&'a [i64]; N]> {
    let mut lists = [&[][..]; N];
    for (list, name) in lists.iter_mut().zip(names) {
        *list = node.ints(&format!("{prefix}_{name}"))?.unwrap_or_default();
        ensure!(list.len() == len, "`{prefix}_{name}` has {} items, but needs {len}", list.len());
    }
    Ok(lists)
}

fn index(value: i64, len: usize, what: &str) -> Lowered<usize> {
    usize::try_from(value)
        .ok()
        .filter(|&it| it < len)
        .ok_or_else(|| invalid!("there is no {what} {value}"))
}

/// The trees of a classifier or a regressor, whose leaves' attributes begin with `prefix`.
fn numbered_trees(node: &Node<'_>, prefix: &str, targets: usize) -> Lowered<Trees> {
    let (modes, limits) =
        (required(node.texts("nodes_modes")?, "nodes_modes")?, numbers(node, "nodes_values")?);
    ensure!(
        limits.len() == modes.len(),
        "there are {} `nodes_values` for {} nodes",
        limits.len(),
        modes.len()
    );
    let names = ["treeids", "nodeids", "featureids", "truenodeids", "falsenodeids"];
    let [tree_ids, ids, features, trues, falses] = lists(node, "nodes", names, modes.len())?;
    let tracks_true = node.ints("nodes_missing_value_tracks_true")?.unwrap_or_default();

    let (mut children, mut branch_count) = (HashMap::with_capacity(modes.len()), 0);
    let (mut roots, mut seen) = (Vec::new(), BTreeSet::new());
    for (at, mode) in modes.iter().enumerate() {
        let child = if mode == "LEAF" { Child::Leaf(at) } else { Child::Branch(branch_count) };
        branch_count += usize::from(mode != "LEAF");
        let (tree, id) = (tree_ids[at], ids[at]);
        ensure!(
            children.insert((tree, id), child).is_none(),
            "tree {tree} has the node {id} twice"
        );
        // A tree's first node is its root.
        roots.extend(((at == 0 || tree_ids[at - 1] != tree) && seen.insert(tree)).then_some(child));
    }
    let find = |tree: i64, id: i64| {
        children.get(&(tree, id)).copied().ok_or_else(|| invalid!("tree {tree} has no node {id}"))
    };
    let branches = (0..modes.len()).filter(|&at| modes[at] != "LEAF").map(|at| {
        let mode = MODES[..6].iter().position(|&it| it == modes[at]).unwrap_or(usize::MAX);
        let children = [find(tree_ids[at], trues[at])?, find(tree_ids[at], falses[at])?];
        branch(mode, features[at], &limits[at..=at], children, tracks_true.get(at) == Some(&1))
    });

    let (weights, mut scores) = (numbers(node, &format!("{prefix}_weights"))?, Vec::new());
    let [trees, leaves, ids] = lists(node, prefix, ["treeids", "nodeids", "ids"], weights.len())?;
    for (at, weight) in weights.into_iter().enumerate() {
        if let Child::Leaf(leaf) = find(trees[at], leaves[at])? {
            scores.push((leaf, index(ids[at], targets, prefix)?, weight));
        }
    }
    Ok(Trees { branches: branches.collect::<Lowered<_>>()?, roots, scores })
}

/// A target that no leaf has scored gets 0.
fn combine(
    b: &mut Builder,
    node: &Node<'_>,
    trees: Trees,
    targets: usize,
    how: Reduction,
) -> Lowered {
    ensure!((1..=i32::MAX as usize).contains(&targets), "the trees cannot have {targets} targets");
    let x = rows(b, node, working_float(b.ty(node.input(0)?).element))?;
    let (function, count) =
        (if how == Reduction::Mean { Reduction::Sum } else { how }, trees.roots.len());
    let forest = Forest { targets, function };
    let totals = trees.apply(b, x, forest)?;
    match how {
        Reduction::Sum => Ok(totals),
        Reduction::Mean => b.binary_scalar(Binary::Div, totals, count as f64),
        _ => {
            let is_unscored = b.binary_scalar(Binary::Equal, totals, forest.start())?;
            let zero = b.scalar(b.ty(x).element, 0.0)?;
            b.add(Select, &[is_unscored, zero, totals])
        }
    }
}

fn add_base(b: &mut Builder, scores: ValueId, base: &[f64]) -> Lowered {
    let base =
        scalar::collect(b.ty(scores).element, &[base.len()], base.iter().map(|&it| it.into()))?;
    let base = (!base.view().is_empty()).then(|| b.constant(base));
    add_bias(b, scores, base)
}

fn target_count(node: &Node<'_>) -> Lowered<usize> {
    Ok(required(node.int("n_targets")?, "n_targets")?.try_into().unwrap_or(0))
}

fn regress(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let (targets, [mean, sum, least, greatest]) = (target_count(node)?, AGGREGATES);
    let how = node.choice("aggregate_function", &[sum, mean, least, greatest])?;
    let mut trees = numbered_trees(node, "target", targets)?;
    if targets == 1 {
        // skl2onnx repeats a leaf's number for each class, and ONNX Runtime counts only the first.
        trees.scores.sort_by_key(|score| score.0);
        trees.scores.dedup_by_key(|score| score.0);
    }
    let totals = combine(b, node, trees, targets, how)?;
    let scores = add_base(b, totals, &numbers(node, "base_values")?)?;
    let scores = Transform::of(node)?.apply(b, scores)?;
    b.cast(scores, ElementType::F32)
}

fn classify(b: &mut Builder, node: &Node<'_>, _: &Inputs) -> Lowered<Vec<Item>> {
    let (labels, transform) =
        (one_of(node, &["classlabels_int64s", "classlabels_strings"])?, Transform::of(node)?);
    let (classes, base) = (labels.element_count(), numbers(node, "base_values")?);
    let trees = numbered_trees(node, "class", classes)?;
    let scored: BTreeSet<_> = trees.scores.iter().map(|score| score.1).collect();
    let are_chances = trees.scores.iter().all(|score| score.2 >= 0.0);
    let totals = combine(b, node, trees, classes, Reduction::Sum)?;

    // Converters give two classes one score: the second's chance or its margin, under the first's number.
    let (class, scores) = match scored.first().filter(|_| classes == 2 && scored.len() == 1) {
        Some(&column) => {
            let score = b.narrow(totals, 1, column.into(), Size::ONE)?;
            let score = add_base(b, score, base.get(column..=column).unwrap_or_default())?;
            let class = above(b, score, if are_chances { 0.5 } else { 0.0 })?;
            let scores = match column {
                0 => both_classes(b, score, are_chances.into(), transform)?,
                _ => transform.apply(b, totals)?,
            };
            (class, scores)
        }
        None => {
            let scores = add_base(b, totals, &base)?;
            (best(b, scores)?, transform.apply(b, scores)?)
        }
    };
    Ok(vec![picked(b, &labels, class)?, Item::Tensor(b.cast(scores, ElementType::F32)?)])
}

fn ensemble(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let (modes, limits) = (numbers(node, "nodes_modes")?, numbers(node, "nodes_splits")?);
    ensure!(
        limits.len() == modes.len(),
        "there are {} `nodes_splits` for {} nodes",
        limits.len(),
        modes.len()
    );
    let names = ["featureids", "truenodeids", "trueleafs", "falsenodeids", "falseleafs"];
    let [features, trues, true_leaves, falses, false_leaves] =
        lists(node, "nodes", names, modes.len())?;
    let (weights, members, targets) =
        (numbers(node, "leaf_weights")?, numbers(node, "membership_values")?, target_count(node)?);
    let tracks_true = node.ints("nodes_missing_value_tracks_true")?.unwrap_or_default();
    let child = |id: i64, is_leaf: i64| match is_leaf {
        0 => index(id, modes.len(), "node").map(Child::Branch),
        _ => index(id, weights.len(), "leaf").map(Child::Leaf),
    };
    let mut sets = members.split(|it| it.is_nan());
    let branches = modes.iter().enumerate().map(|(at, &mode)| {
        let is_set = MODES.get(mode as usize) == MODES.last();
        let numbers =
            if is_set { required(sets.next(), "membership_values")? } else { &limits[at..=at] };
        let children = [child(trues[at], true_leaves[at])?, child(falses[at], false_leaves[at])?];
        branch(mode as usize, features[at], numbers, children, tracks_true.get(at) == Some(&1))
    });
    let [ids] = lists(node, "leaf", ["targetids"], weights.len())?;
    let scores =
        (0..ids.len()).map(|leaf| Ok((leaf, index(ids[leaf], targets, "target")?, weights[leaf])));
    let roots =
        required(node.ints("tree_roots")?, "tree_roots")?.iter().map(|&root| child(root, 0));
    let trees = Trees {
        branches: branches.collect::<Lowered<_>>()?,
        roots: roots.collect::<Lowered<_>>()?,
        scores: scores.collect::<Lowered<_>>()?,
    };
    let how = index(
        node.int("aggregate_function")?.unwrap_or(1),
        AGGREGATES.len(),
        "`aggregate_function`",
    )?;
    let transform = index(
        node.int("post_transform")?.unwrap_or(0),
        Transform::NAMED.len(),
        "`post_transform`",
    )?;
    let totals = combine(b, node, trees, targets, AGGREGATES[how].1)?;
    let scores = Transform::NAMED[transform].1.apply(b, totals)?;
    b.cast(scores, b.ty(node.input(0)?).element)
}
