//! LinearAttention, as a loop over the tokens that updates one matrix for each head.

use bayplan_graph::ops::{Binary, Expand, MatMul, Unary};
use bayplan_graph::size::Relation;
use bayplan_graph::{Builder, Size, ValueId, ensure};
use bayplan_tensor::ElementType;

use crate::lower::arrays::zeros;
use crate::lower::operands::{positive, shape_of, with_shape};
use crate::lower::scans::for_each_row;
use crate::lower::{Lowered, Operator, with_outputs};
use crate::node::Node;

/// `chunk_size` is a hint that changes no result.
const ATTRIBUTES: &[&str] =
    &["chunk_size", "kv_num_heads", "q_num_heads", "scale", "update_rule", "v_num_heads"];

pub(super) const OPERATORS: &[Operator] =
    &[with_outputs("LinearAttention", 6, ATTRIBUTES, linear_attention)];

const PAST_STATE: usize = 3;
const DECAY: usize = 4;
const BETA: usize = 5;

fn linear_attention(b: &mut Builder, node: &Node<'_>) -> Lowered<Vec<ValueId>> {
    let rules = [
        ("gated_delta", [true; 2]),
        ("linear", [false; 2]),
        ("gated", [true, false]),
        ("delta", [false, true]),
    ];
    let [is_gated, is_delta] = node.choice("update_rule", &rules)?;
    ensure!(
        [DECAY, BETA].map(|input| node.optional(input).is_some()) == [is_gated, is_delta],
        "`decay` and `beta` must be given exactly where `update_rule` uses them"
    );
    let (query_heads, key_heads) =
        (positive(node, "q_num_heads")?, positive(node, "kv_num_heads")?);
    let has_value_heads = node.flag("v_num_heads", false)?;
    ensure!(!has_value_heads || query_heads == key_heads, "`v_num_heads` needs equal other counts");
    let heads = if has_value_heads { positive(node, "v_num_heads")? } else { key_heads };

    let [batch, tokens, _] = shape_of(b, node.input(0)?, "query")?;
    let input = Input { node, batch, tokens, heads };
    let group = divide(b, query_heads, key_heads)?;
    let query = input.by_head(b, 0, "query", key_heads, group)?;
    let key = input.by_head(b, 1, "key", key_heads, Size::ONE)?;
    let value = input.by_head(b, 2, "value", heads, Size::ONE)?;
    let [key_size, value_size] = [key, value].map(|x| b.ty(x).shape[4]);

    let (element, state_shape) =
        (b.ty(node.input(0)?).element, [batch, heads, key_size, value_size]);
    let state = node.optional(PAST_STATE).map_or_else(|| zeros(b, element, &state_shape), Ok)?;
    let (state, state_element) =
        (with_shape(b, state, "past_state", &state_shape)?, b.ty(state).element);
    let state = b.cast(state, ElementType::F32)?;

    let mut rows = vec![query, key, value];
    if is_gated {
        let decay = input.by_head(b, DECAY, "decay", heads, Size::ONE)?;
        let decay = b.transpose(decay, &[0, 1, 2, 4, 3])?;
        rows.push(b.unary(Unary::Exp, decay)?);
    }
    if is_delta {
        let [.., count] = shape_of::<3>(b, node.input(BETA)?, "beta")?;
        b.require("the last length of `beta`", count, Relation::BroadcastsTo, heads)?;
        rows.push(input.by_head(b, BETA, "beta", count, Size::ONE)?);
    }
    let results = for_each_row(b, &[state], &rows, |b, state, rows| {
        let (decay, beta) = (is_gated.then(|| rows[3]), is_delta.then(|| rows[rows.len() - 1]));
        let next = next_state(b, state[0], [rows[1], rows[2]], decay, beta)?;
        let shape = b.ty(state[0]).shape.clone();
        let next = b.reshape(next, shape)?;
        let output = b.add(MatMul::default(), &[rows[0], next])?;
        Ok([next, output].into_iter().chain(node.has_output(2).then_some(next)).collect())
    })?;

    let output = scaled(b, node, results[1], key_size)?;
    let output = b.transpose(output, &[1, 0, 2, 3, 4])?;
    let width = b.sizes().product(&[heads, group, value_size]);
    let output = b.reshape(output, vec![batch, tokens, width])?;
    let mut outputs = vec![b.cast(output, element)?, b.cast(results[0], state_element)?];
    if let Some(&states) = results.get(2) {
        let states = b.transpose(states, &[1, 0, 2, 3, 4])?;
        outputs.push(b.cast(states, state_element)?);
    }
    Ok(outputs)
}

/// The key and the value are rows, so that the state is `[batch, heads, key size, value size]`.
fn next_state(
    b: &mut Builder,
    state: ValueId,
    [key, value]: [ValueId; 2],
    decay: Option<ValueId>,
    beta: Option<ValueId>,
) -> Lowered {
    let state = decay.map_or(Ok(state), |decay| b.binary(Binary::Mul, state, decay))?;
    let mut update = value;
    if let Some(beta) = beta {
        let recalled = b.add(MatMul::default(), &[key, state])?;
        let error = b.binary(Binary::Sub, value, recalled)?;
        update = b.binary(Binary::Mul, beta, error)?;
    }
    let column = b.transpose(key, &[0, 1, 3, 2])?;
    let outer = b.binary(Binary::Mul, column, update)?;
    b.binary(Binary::Add, state, outer)
}

fn scaled(b: &mut Builder, node: &Node<'_>, x: ValueId, key_size: Size) -> Lowered {
    if let Some(scale) = node.float("scale")?.filter(|&scale| scale != 0.0) {
        return b.binary_scalar(Binary::Mul, x, scale);
    }
    let size = b.size_scalar(key_size)?;
    let size = b.cast(size, ElementType::F32)?;
    let root = b.unary(Unary::Sqrt, size)?;
    b.binary(Binary::Div, x, root)
}

fn divide(b: &mut Builder, whole: Size, part: Size) -> Lowered<Size> {
    let quotient = b.sizes().floor_div(whole, part);
    let product = b.sizes().mul(quotient, part);
    b.require("a count and that of its equal parts", whole, Relation::Equal, product)?;
    Ok(quotient)
}

/// What the inputs that have a row for each token share.
struct Input<'a> {
    node: &'a Node<'a>,
    batch: Size,
    tokens: Size,
    /// Those of the state.
    heads: Size,
}

impl Input<'_> {
    /// As `f32[tokens, batch, heads, rows, size]`, with each of its `own` heads repeated to fit.
    fn by_head(&self, b: &mut Builder, index: usize, name: &str, own: Size, rows: Size) -> Lowered {
        let Self { batch, tokens, heads, .. } = *self;
        let x = b.cast(self.node.input(index)?, ElementType::F32)?;
        let [.., width] = shape_of::<3>(b, x, name)?;
        let x = with_shape(b, x, name, &[batch, tokens, width])?;
        let (each, copies) = (divide(b, width, own)?, divide(b, heads, own)?);
        let size = divide(b, each, rows)?;
        let x = b.transpose(x, &[1, 0, 2])?;
        let x = b.reshape(x, vec![tokens, batch, own, Size::ONE, each])?;
        let x = b.add(Expand { shape: vec![copies, each] }, &[x])?;
        b.reshape(x, vec![tokens, batch, heads, rows, size])
    }
}
