//! FlexAttention: attention whose scores and weights each pass through a graph of the model's.

use bayplan_graph::ops::{Binary, Expand, MatMul, Softmax, Unary};
use bayplan_graph::{Builder, Size, ValueId, invalid};

use crate::lower::arrays::widen;
use crate::lower::operands::{shape_of, with_shape};
use crate::lower::{Lowered, Operator, operator};
use crate::node::Node;
use crate::types::element_type;

pub(super) const OPERATORS: &[Operator] = &[operator(
    "ai.onnx.preview.FlexAttention",
    3,
    &["prob_mod", "scale", "score_mod", "softmax_precision"],
    flex_attention,
)];

fn flex_attention(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let (query, element) = (widen(b, node.input(0)?)?, b.ty(node.input(0)?).element);
    let [_, heads, _, head_size] = shape_of(b, query, "Q")?;
    let key = for_each_query_head(b, node.input(1)?, "K", heads)?;
    let value = for_each_query_head(b, node.input(2)?, "V", heads)?;
    let wide = b.ty(query).element;

    let key = b.transpose(key, &[0, 1, 3, 2])?;
    let products = b.add(MatMul::default(), &[query, key])?;
    let scores = if let Some(scale) = node.float("scale")? {
        b.binary_scalar(Binary::Mul, products, scale)?
    } else {
        let size = b.size_scalar(head_size)?;
        let size = b.cast(size, wide)?;
        let root = b.unary(Unary::Sqrt, size)?;
        b.binary(Binary::Div, products, root)?
    };
    let scores = b.cast(scores, node.int("softmax_precision")?.map_or(Ok(wide), element_type)?)?;
    let scores = modified(b, node, "score_mod", scores)?;
    let weights = b.add(Softmax::default(), &[scores])?;
    let weights = modified(b, node, "prob_mod", weights)?;
    let weights = b.cast(weights, wide)?;
    let output = b.add(MatMul::default(), &[weights, value])?;
    b.cast(output, element)
}

fn for_each_query_head(b: &mut Builder, x: ValueId, name: &str, heads: Size) -> Lowered {
    let ([batch, own, tokens, size], x) = (shape_of(b, x, name)?, widen(b, x)?);
    let group = b.sizes().floor_div(heads, own);
    let x = b.reshape(x, vec![batch, own, Size::ONE, tokens, size])?;
    let x = b.add(Expand { shape: vec![group, tokens, size] }, &[x])?;
    b.reshape(x, vec![batch, heads, tokens, size])
}

fn modified(b: &mut Builder, node: &Node<'_>, name: &str, x: ValueId) -> Lowered {
    if node.graph(name)?.is_none() {
        return Ok(x);
    }
    let shape = b.ty(x).shape.clone();
    match node.lower_graph(b, name, &[x])?[..] {
        [result] => with_shape(b, result, name, &shape),
        _ => Err(invalid!("`{name}` must have one output")),
    }
}
