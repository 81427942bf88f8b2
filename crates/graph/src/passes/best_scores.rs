//! Adds the highest of an output's scores as outputs, so that the others can stay on a device.

use crate::ops::{ArgSort, Gather, RavelAlong};
use crate::{Builder, Graph, Invalid, Size};

/// Adds two outputs of these `names`: the `count` highest scores of each row of the output at
/// `position`, from the highest down, and their indices. A NaN is higher than any number.
pub fn add_best_scores(
    graph: Graph,
    position: usize,
    count: usize,
    names: [&str; 2],
) -> Result<Graph, Invalid> {
    let mut outputs = graph.outputs.clone();
    let (scores, mut b) = (outputs[position].1, Builder::from(graph));
    let (shape, origin) = (b.ty(scores).shape.clone(), "the choice of the best tokens");
    b.set_origin(origin.into());
    let rows = b.reshape(scores, [&shape[..], &[Size::ONE]].concat())?;
    let indices = b.add(ArgSort { len: count.into(), descending: true }, &[rows])?;
    let len = b.sizes().product(&shape);
    let flat = b.reshape(scores, vec![len])?;
    let positions = b.add(RavelAlong { axis: shape.len() - 1, shape }, &[indices])?;
    let best = b.add(Gather { axis: 0 }, &[flat, positions])?;
    outputs.extend(names.map(String::from).into_iter().zip([best, indices]));
    Ok(b.finish(outputs))
}
