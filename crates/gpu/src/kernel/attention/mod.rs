//! Attention, with its operands read through their views.

mod few_queries;
mod mask;
mod matrices;

use bayplan_graph::ValueId;
use bayplan_graph::ops::{Attention, KeySpan, Zeroed};
use bayplan_tensor::shape::strides;

use self::few_queries::{FewQueries, MAX_QUERIES};
use self::mask::masking;
use self::matrices::Matrices;
use super::addressing::has_quads;
use super::{Dispatch, Kernel, Launch, Selector, functions, volume};
use crate::shader::{Footprint, Given, ShaderBuilder, Span, Walk, Width};
use crate::tensor_cores::CooperativeAttention;

const THREADS: usize = 128;
const QUERIES: usize = 64;
/// The keys of a block, the depth of a slice, and the columns for which each thread has one quad.
const BLOCK: usize = 32;

#[derive(Clone, Copy)]
struct Extent {
    matrices: usize,
    queries: usize,
    keys: usize,
    depth: usize,
    width: usize,
}

pub(super) fn select(
    cx: &Selector<'_>,
    value: ValueId,
    attention: &Attention,
    operands: &[ValueId],
) -> Kernel {
    let (attention, shape) = (attention.clone(), cx.shape(value));
    let factors = ["query", "key", "value"].into_iter().zip(operands);
    let factors =
        factors.map(|(name, &operand)| Matrices::factor(cx, name, operand, name == "key"));
    let masks = (3..operands.len()).map(|at| Matrices::mask(cx, at, operands[at]));
    let matrices: Vec<_> = factors.chain(masks).collect();
    let width = Width::quad_if(has_quads(&shape));
    let with_operands = |shader| {
        let shader = with_result(shader, &attention, width).with(functions::LIBRARY);
        let shader = shader.text(masking(&attention, operands.len() - 3));
        matrices.iter().fold(shader, |shader, it| it.add_to(shader))
    };

    let queries = shape[shape.len() - if attention.tokens_first { 3 } else { 2 }].fixed();
    // Wider values take several workgroups, which each score the keys again.
    let wanted = shape[shape.len() - 1].fixed().map_or(2, |width| width.div_ceil(BLOCK));
    let quads =
        wanted.clamp(1, if cx.settings.abilities.workgroup_bytes < 32 << 10 { 1 } else { 4 });
    let (mut shaders, cooperative) =
        (Vec::new(), CooperativeAttention::new(cx, operands[0], quads));
    let cooperative_iterations = cooperative.as_ref().map(|it| it.block_iterations);
    if queries.is_none_or(|count| count > MAX_QUERIES) {
        let plain = || {
            (cx.shader(include_str!("../wgsl/attention.wgsl"), THREADS))
                .constant("ROWS", 4)
                .constant("QUADS", quads)
                .constant("KEY_FETCHES", BLOCK * BLOCK / 4 / THREADS)
                .constant("VALUE_FETCHES", BLOCK * BLOCK / 4 * quads / THREADS)
        };
        let shader = (cooperative.map_or_else(plain, |it| it.shader))
            .with(include_str!("../wgsl/attention_block.wgsl"))
            .taking(lines_of_blocks)
            .flag("HAS_LIMITS", attention.visible != KeySpan::default());
        shaders.push(with_operands(shader).build());
    }
    let (few, first_of_few) = (FewQueries::new(cx), shaders.len());
    if queries.is_none_or(|count| count <= MAX_QUERIES) {
        shaders.extend(few.shaders(cx, (&attention, width), with_operands));
    }

    Kernel::new("attention", shaders, move |sizes| {
        let mut result = sizes.dims(&shape);
        let mut steps = strides(&result);
        attention.reorder(&mut result);
        attention.reorder(&mut steps);
        let (batch, &[queries, width]) = result.split_last_chunk().expect("it is a matrix");
        let from_end = |it: &Matrices, back| sizes.get(it.shape[it.shape.len() - back]) as usize;
        let (depth, keys) = (from_end(&matrices[0], 1), from_end(&matrices[2], 2));
        let given = Given::default()
            .number("queries", queries)
            .number("keys", keys)
            .number("depth", depth)
            .number("width", width)
            .walk("result_matrix", Walk::new(batch, &steps, 0))
            .stride("result_row_step", steps[batch.len()]);
        let given = matrices.iter().fold(given, |given, it| it.give(given, batch, sizes));
        let extent = Extent { matrices: volume(batch), queries, keys, depth, width };
        Ok(match queries {
            ..=MAX_QUERIES => few.launch(first_of_few, extent, given),
            _ => launch_blocks(extent, quads, cooperative_iterations, given),
        })
    })
}

/// `cooperative` has the iterations for a block of keys, if that is on tensor cores.
fn launch_blocks(extent: Extent, quads: usize, cooperative: Option<usize>, given: Given) -> Launch {
    let Extent { matrices, queries, keys, depth, width } = extent;
    let (query_blocks, column_blocks) = (queries.div_ceil(QUERIES), width.div_ceil(BLOCK * quads));
    let given = given.number("query_blocks", query_blocks).number("column_blocks", column_blocks);
    Launch {
        dispatches: vec![Dispatch::new(0, matrices * query_blocks * column_blocks, given)],
        iterations: QUERIES
            + keys.div_ceil(BLOCK) * cooperative.unwrap_or(30 + 10 * depth.div_ceil(BLOCK)),
        detail: cooperative.map_or("", |_| "on tensor cores").into(),
        ..Launch::default()
    }
}

fn lines_of_blocks(footprint: &Footprint<'_>, groups: Span) -> Span {
    let [queries, query_blocks, column_blocks] =
        ["queries", "query_blocks", "column_blocks"].map(|name| footprint.number(name));
    let stripes = groups / column_blocks;
    let rows = (stripes % query_blocks).runs_of(QUERIES as i64).within(queries);
    stripes / query_blocks * queries + rows
}

/// Adds the sizes, the result, and what goes there for a query whose softmax is NaN. The shader's
/// items are lines, each of which is one query of one head.
fn with_result<'a>(
    shader: ShaderBuilder<'a>,
    attention: &Attention,
    width: Width,
) -> ShaderBuilder<'a> {
    (shader.with(include_str!("../wgsl/attention_sizes.wgsl")))
        .constant("LANES", 4)
        .flag("ZEROES_FULLY_MASKED", attention.zeroed != Zeroed::None)
        .flag("ZEROES_NAN", attention.zeroed == Zeroed::AllNan)
        .flag("HAS_QUADS", width == Width::Quad)
        .result(width)
        .touching(|it, lines| {
            let (queries, columns) = (it.number("queries"), Span::below(it.number("width")));
            let rows = lines % queries * it.number("result_row_step");
            it.touch("result", it.walk("result_matrix", lines / queries) + rows + columns);
        })
}
