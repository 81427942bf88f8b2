//! Support vector machines, and the distances that kernel methods use.

use bayplan_graph::ops::{Binary, Concat, Couple, Gather, Reduction, Select, Unary};
use bayplan_graph::{Builder, Size, ValueId, ensure, invalid};
use bayplan_tensor::{ElementType, Tensor};

use super::scores::{Transform, best, both_classes};
use super::{dot, matrix, one_of, rows, vector};
use crate::item::Item;
use crate::lower::arrays::{chain, filled, merge_axes, reduce};
use crate::lower::lookup::picked;
use crate::lower::operands::{add_bias, shape_of};
use crate::lower::{Inputs, Lowered, Operator, operator, with_items};
use crate::node::{Node, required};

const CLASSIFIER: &[&str] = &[
    "classlabels_ints",
    "classlabels_strings",
    "coefficients",
    "kernel_params",
    "kernel_type",
    "post_transform",
    "prob_a",
    "prob_b",
    "rho",
    "support_vectors",
    "vectors_per_class",
];
const REGRESSOR: &[&str] = &[
    "coefficients",
    "kernel_params",
    "kernel_type",
    "n_supports",
    "one_class",
    "post_transform",
    "rho",
    "support_vectors",
];

pub(super) const OPERATORS: &[Operator] = &[
    with_items("ai.onnx.ml.SVMClassifier", 1, CLASSIFIER, |_| false, classify),
    operator("ai.onnx.ml.SVMRegressor", 1, REGRESSOR, regress),
    operator("com.microsoft.CDist", 2, &["metric"], |b, node| {
        let squares = squared_distances(b, node.input(0)?, node.input(1)?)?;
        let is_root = node.choice("metric", &[("sqeuclidean", false), ("euclidean", true)])?;
        if is_root { b.unary(Unary::Sqrt, squares) } else { Ok(squares) }
    }),
];

/// A pair's chance keeps this far from 0 and 1.
const LEAST_CHANCE: f64 = 1e-7;

/// From each row of `x` to each of `y`. They are made from products, in `f64` since those cancel.
fn squared_distances(b: &mut Builder, x: ValueId, y: ValueId) -> Lowered {
    let ([_, _], [count, _], element) =
        (shape_of(b, x, "A")?, shape_of(b, y, "B")?, b.ty(x).element);
    let (x, y) = (b.cast(x, ElementType::F64)?, b.cast(y, ElementType::F64)?);
    // An infinite feature is infinitely far away, and must not leave a difference of infinities.
    let x = b.unary(Unary::Clip { low: -1e150, high: 1e150 }, x)?;
    let [own, other] = [x, y].map(|rows| {
        let squares = b.binary(Binary::Mul, rows, rows)?;
        reduce(b, Reduction::Sum, squares, [1])
    });
    let (other, products) = (b.reshape(other?, vec![count])?, dot(b, x, y)?);
    let (both, twice) =
        (b.binary(Binary::Add, own?, other)?, b.binary_scalar(Binary::Mul, products, 2.0)?);
    let squares = b.binary(Binary::Sub, both, twice)?;
    let squares = b.binary_scalar(Binary::Max, squares, 0.0)?;
    b.cast(squares, element)
}

/// For each row of the input, its kernel with each of `count` support vectors.
fn kernels(b: &mut Builder, node: &Node<'_>, count: usize) -> Lowered {
    let (x, vectors) =
        (rows(b, node, ElementType::F32)?, matrix(b, node, "support_vectors", count)?);
    let given = node.floats("kernel_params")?.unwrap_or_default();
    let [gamma, offset, degree] = [0, 1, 2].map(|at| given.get(at).map_or(0.0, |&it| it.into()));
    let kind = node.text("kernel_type")?.unwrap_or("LINEAR".into());
    if kind == "RBF" {
        let squares = squared_distances(b, x, vectors)?;
        let exponents = b.binary_scalar(Binary::Mul, squares, -gamma)?;
        return b.unary(Unary::Exp, exponents);
    }
    let products = dot(b, x, vectors)?;
    let shifted = chain(b, products, &[(Binary::Mul, gamma), (Binary::Add, offset)])?;
    match &*kind {
        "LINEAR" => Ok(products),
        "POLY" => b.binary_scalar(Binary::Pow, shifted, degree),
        "SIGMOID" => b.unary(Unary::Tanh, shifted),
        _ => Err(invalid!("`kernel_type` is `{kind}`, but must be LINEAR, POLY, RBF or SIGMOID")),
    }
}

/// `x` times each of `count` rows of coefficients, plus the first `rho`.
fn decide(b: &mut Builder, node: &Node<'_>, x: ValueId, count: usize) -> Lowered {
    let rho = required(node.floats("rho")?.and_then(<[f32]>::first), "rho")?;
    let weights = matrix(b, node, "coefficients", count)?;
    let sums = dot(b, x, weights)?;
    b.binary_scalar(Binary::Add, sums, f64::from(*rho))
}

fn regress(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let x = match usize::try_from(node.int("n_supports")?.unwrap_or(0)) {
        Ok(count @ 1..) => kernels(b, node, count)?,
        _ => rows(b, node, ElementType::F32)?,
    };
    let scores = decide(b, node, x, 1)?;
    if !node.flag("one_class", false)? {
        return Transform::of(node)?.apply(b, scores);
    }
    let [zero, inside, outside] = [0.0, 1.0, -1.0].map(|it| b.scalar(ElementType::F32, it));
    let is_inside = b.binary(Binary::Less, zero?, scores)?;
    b.add(Select, &[is_inside, inside?, outside?])
}

fn classify(b: &mut Builder, node: &Node<'_>, _: &Inputs) -> Lowered<Vec<Item>> {
    let (labels, transform) =
        (one_of(node, &["classlabels_ints", "classlabels_strings"])?, Transform::of(node)?);
    let (classes, counts) =
        (labels.element_count(), node.counts("vectors_per_class")?.unwrap_or_default());
    if counts.iter().all(|&count| count == 0) {
        let x = rows(b, node, ElementType::F32)?;
        let scores = decide(b, node, x, classes)?;
        let class = best(b, scores)?;
        return Ok(vec![picked(b, &labels, class)?, Item::Tensor(transform.apply(b, scores)?)]);
    }
    let (rho, pairs) = (node.floats("rho")?.unwrap_or_default(), classes * (classes - 1) / 2);
    ensure!(
        counts.len() == classes && classes > 1,
        "`vectors_per_class` must fit 2 or more labels"
    );
    ensure!(
        rho.len() >= pairs,
        "`rho` must have a number for each of the {pairs} pairs of classes"
    );
    let duels = Duels::new(b, classes)?;
    let (margins, rho) = (duels.margins(b, node, &counts)?, vector(b, &rho[..pairs])?);
    let margins = add_bias(b, margins, Some(rho))?;

    let zero = b.scalar(ElementType::F32, 0.0)?;
    let is_won = b.binary(Binary::Less, zero, margins)?;
    let wins = b.cast(is_won, ElementType::F32)?;
    let wins = duels.table(b, wins)?;
    let votes = reduce(b, Reduction::Sum, wins, [2])?;
    let class = best(b, votes)?;
    let scores = match node.floats("prob_a")?.filter(|it| !it.is_empty()) {
        Some(slopes) => {
            let shifts = required(node.floats("prob_b")?, "prob_b")?;
            let chances = duels.chances(b, margins, [slopes, shifts])?;
            transform.apply(b, chances)?
        }
        None if classes == 2 => {
            both_classes(b, margins, (transform != Transform::None).into(), transform)?
        }
        None => transform.apply(b, margins)?,
    };
    Ok(vec![picked(b, &labels, class)?, Item::Tensor(scores)])
}

/// The pairs of classes, in the order (0, 1), (0, 2) and so on.
struct Duels {
    classes: usize,
    /// `[classes, classes]`: each pair's number, with the number of pairs added below the diagonal
    /// and twice that on it.
    numbers: ValueId,
}

impl Duels {
    fn pairs(classes: usize) -> impl Iterator<Item = (usize, usize)> + Clone {
        (0..classes).flat_map(move |first| (first + 1..classes).map(move |second| (first, second)))
    }

    fn new(b: &mut Builder, classes: usize) -> Lowered<Self> {
        let count = Self::pairs(classes).count() as i64;
        let mut numbers = vec![2 * count; classes * classes];
        for ((first, second), number) in Self::pairs(classes).zip(0..) {
            (numbers[first * classes + second], numbers[second * classes + first]) =
                (number, count + number);
        }
        Ok(Self { classes, numbers: b.constant(Tensor::new(&[classes, classes], &numbers)?) })
    }

    /// Each class's vectors have a row of coefficients for each other class.
    fn margins(&self, b: &mut Builder, node: &Node<'_>, counts: &[usize]) -> Lowered {
        let total = counts.iter().fold(0, |total: usize, &count| total.saturating_add(count));
        let (kernels, others) = (kernels(b, node, total)?, self.classes - 1);
        let (weights, mut start, mut sums) =
            (matrix(b, node, "coefficients", others)?, 0, Vec::new());
        for &count in counts {
            let [x, weights] =
                [kernels, weights].map(|all| b.narrow(all, 1, Size::from(start), count.into()));
            sums.push(dot(b, x?, weights?)?);
            start += count;
        }
        let sums = b.add(Concat { axis: 1 }, &sums)?;
        let sides: [fn(usize, usize) -> [usize; 2]; 2] =
            [|first, second| [first, second - 1], |first, second| [second, first]];
        let [first, second] = sides.map(|side| {
            let cells = Self::pairs(self.classes).map(|(first, second)| side(first, second));
            let cells: Vec<_> = cells.map(|[class, row]| (class * others + row) as i64).collect();
            let cells = b.constant(Tensor::new(&[cells.len()], &cells)?);
            b.add(Gather { axis: 1 }, &[sums, cells])
        });
        b.binary(Binary::Add, first?, second?)
    }

    /// From the share of each pair that goes to its first class, `[rows, classes, classes]` of all shares.
    fn table(&self, b: &mut Builder, shares: ValueId) -> Lowered {
        let rest = chain(b, shares, &[(Binary::Mul, -1.0), (Binary::Add, 1.0)])?;
        let none = filled(b, ElementType::F32, &[b.ty(shares).shape[0], Size::ONE], 0)?;
        let all = b.add(Concat { axis: 1 }, &[shares, rest, none])?;
        b.add(Gather { axis: 1 }, &[all, self.numbers])
    }

    /// By Platt's scaling.
    fn chances(&self, b: &mut Builder, margins: ValueId, [slopes, shifts]: [&[f32]; 2]) -> Lowered {
        let (slopes, shifts) = (vector(b, slopes)?, vector(b, shifts)?);
        let slopes = merge_axes(b, slopes, 0..0)?;
        let scaled = b.binary(Binary::Mul, margins, slopes)?;
        let odds = add_bias(b, scaled, Some(shifts))?;
        let odds = b.unary(Unary::Neg, odds)?;
        let shares = b.unary(Unary::Sigmoid, odds)?;
        let shares =
            b.unary(Unary::Clip { low: LEAST_CHANCE, high: 1.0 - LEAST_CHANCE }, shares)?;
        let table = self.table(b, shares)?;
        b.add(Couple, &[table])
    }
}
