//! Linear classifiers and regressors.

use bayplan_graph::{Builder, ensure};
use bayplan_tensor::{ElementType, Strings, Tensor};

use super::scores::{Transform, above, best, both_classes};
use super::{dot, matrix, one_of, rows, vector};
use crate::item::Item;
use crate::literal::Literal;
use crate::lower::lookup::picked;
use crate::lower::operands::add_bias;
use crate::lower::{Inputs, Lowered, Operator, operator, with_items};
use crate::node::Node;

// `multi_class` tells how the model was trained, and `post_transform` has its effect.
const CLASSIFIER: &[&str] = &[
    "classlabels_ints",
    "classlabels_strings",
    "coefficients",
    "intercepts",
    "multi_class",
    "post_transform",
];

pub(super) const OPERATORS: &[Operator] = &[
    with_items("ai.onnx.ml.LinearClassifier", 1, CLASSIFIER, |_| false, classify),
    operator(
        "ai.onnx.ml.LinearRegressor",
        1,
        &["coefficients", "intercepts", "post_transform", "targets"],
        |b, node| {
            let targets = node.int("targets")?.unwrap_or(1).try_into().unwrap_or(0);
            let scores = scores(b, node, targets)?;
            Transform::of(node)?.apply(b, scores)
        },
    ),
];

fn scores(b: &mut Builder, node: &Node<'_>, count: usize) -> Lowered {
    let (x, weights) = (rows(b, node, ElementType::F32)?, matrix(b, node, "coefficients", count)?);
    let intercepts = node.floats("intercepts")?.filter(|it| !it.is_empty());
    let (sums, bias) = (dot(b, x, weights)?, intercepts.map(|it| vector(b, it)).transpose()?);
    add_bias(b, sums, bias)
}

fn classify(b: &mut Builder, node: &Node<'_>, _: &Inputs) -> Lowered<Vec<Item>> {
    let (mut labels, transform) =
        (one_of(node, &["classlabels_ints", "classlabels_strings"])?, Transform::of(node)?);
    let count = node.floats("intercepts")?.map_or(labels.element_count(), <[f32]>::len);
    let raw = scores(b, node, count)?;
    let (class, scores) = match (count, labels.element_count()) {
        (1, 2) => (above(b, raw, 0.0)?, both_classes(b, raw, 1.0, transform)?),
        (1, _) => {
            labels = match labels {
                Literal::Strings(_) => Literal::Strings(Strings::new(&[2], ["0", "1"])?),
                _ => Literal::Numbers(Tensor::new(&[2], &[0_i64, 1])?.into()),
            };
            (above(b, raw, 0.0)?, transform.apply(b, raw)?)
        }
        (_, classes) => {
            ensure!(classes >= count, "there are {classes} labels for {count} classes");
            (best(b, raw)?, transform.apply(b, raw)?)
        }
    };
    Ok(vec![picked(b, &labels, class)?, Item::Tensor(scores)])
}
