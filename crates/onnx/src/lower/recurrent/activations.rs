//! Reads a recurrent layer's activations from its attributes.

use bayplan_graph::{ensure, invalid};

use super::Lowered;
use crate::lower::named_activations::Activation;
use crate::node::{Node, required};

/// The activations of each direction.
pub(super) fn list(
    node: &Node<'_>,
    defaults: &[&str],
    directions: usize,
) -> Lowered<Vec<Vec<Activation>>> {
    let count = defaults.len() * directions;
    let names = node.texts("activations")?;
    let names =
        names.unwrap_or_else(|| defaults.repeat(directions).into_iter().map(Into::into).collect());
    // A plain layer's default has two names, and exporters write those for one direction too.
    let is_padded = count == 1 && names.len() == 2;
    ensure!(names.len() == count || is_padded, "`activations` must have {count} names");

    // Each activation takes the next of the numbers that it needs.
    let numbers = |name| -> Lowered<_> {
        let mut values = node.floats(name)?.unwrap_or_default().iter();
        Ok(move |default: Option<f64>| required(values.next().map(|&x| x.into()).or(default), name))
    };
    let (mut alpha, mut beta) = (numbers("activation_alpha")?, numbers("activation_beta")?);
    let all = names[..count].iter().map(|name| {
        Activation::named(name, |parameter, default| match parameter {
            "alpha" => alpha(default),
            "beta" => beta(default),
            _ => Err(invalid!("`{name}` is not an activation of recurrent layers")),
        })
    });
    let all: Vec<_> = all.collect::<Lowered<_>>()?;
    Ok(all.chunks(defaults.len()).map(<[_]>::to_vec).collect())
}
