//! Products of a few rows with constant weights, as in decoding.
//!
//! Such a product also *absorbs* the node before it, if that is a norm or is element-wise, such as a
//! gate: each workgroup computes the rows for itself, and the node's own step dispatches nothing.
//! The number of rows is known only in a run, so both kernels decide by it then.

use bayplan_graph::size::SizeValues;
use bayplan_graph::{Op, Size, ValueId};

use super::addressing::has_quads;
use super::epilogue::Ending;
use super::expression::{Expression, Reach, is_arithmetic};
use super::{Dispatch, Kernel, Launch, Selector, least_volume, packed, rows, volume};
use crate::packing::Packing;
use crate::shader::{Binding, Given, ShaderBuilder, Span, Width};

/// With more rows, a product takes tiles.
const MAX_ROWS: usize = 8;

/// The rows of one workgroup, unless there is only one.
const GROUP_ROWS: usize = 4;

/// One workgroup takes the whole depth, so a deeper product is better cut into parts.
const MAX_DEPTH: usize = 1 << 15;

/// A node with more readers is stored, since each would compute it again.
const MAX_READERS: usize = 3;

/// The weights, the result, a bias and a residual.
const OWN_BINDINGS: usize = 4;

/// With fewer workgroups, each takes fewer columns, so that a large card has work for all its parts.
const ENOUGH_GROUPS: usize = 256;

const NO_NORM: &str = "
fn statistics_of(row: u32, thread: u32) -> vec2f { return vec2f(); }
fn normalized(x: f32, k: u32, statistics: vec2f) -> f32 { return x; }
";

/// Adds the shaders for a few rows to the `tiled` kernel of a product, if it can have so few.
pub(super) fn add_to(cx: &Selector<'_>, value: ValueId, mut tiled: Kernel) -> Option<Kernel> {
    let (Some((Op::MatMul(matmul), operands)), Some(depth)) =
        (cx.graph.producer(value), depth_of(cx, value))
    else {
        return Some(tiled);
    };
    let bindings = tiled.shaders.iter().flat_map(|shader| &shader.bindings);
    let mut panels = Vec::from_iter(bindings.filter_map(|binding| match binding {
        Binding::Operand(it) if it.value == operands[1] => it.packing.clone(),
        _ => None,
    }));
    panels.sort_by_key(Packing::first_column);
    panels.dedup();
    let result = cx.shape(value);
    let ending =
        Ending::new(cx, value, matmul.epilogue, operands, Width::quad_if(has_quads(&result)));
    let (lhs, detail) = match absorbed(cx, operands[0]) {
        Some(lhs) => (lhs, format!("few rows with {}", cx.graph.producer(operands[0])?.0.name())),
        None => (Lhs::plain(cx, operands[0]), "few rows".to_owned()),
    };
    let workgroup = Workgroup::new(cx, panels[0].width() / 4);
    let (least_rows, is_fixed) = least_volume(&result[..result.len() - 1]);
    if is_fixed {
        tiled.shaders.clear();
    }
    // For one row and for more, the position of the first panel's shader.
    let mut shaders = [0; 2];
    for (position, rows) in shaders.iter_mut().zip([1, GROUP_ROWS]) {
        *position = tiled.shaders.len();
        let can_occur = if rows == 1 { least_rows == 1 } else { least_rows > 1 || !is_fixed };
        for panel in panels.iter().filter(|_| can_occur) {
            let shader = cx.shader(include_str!("wgsl/few_rows.wgsl"), workgroup.threads);
            let shader = packed::read(with_runs(cx, shader, rows, panel), operands[1], panel)
                .taking(|it, _| Span::below(it.number("rows")));
            tiled.shaders.push(ending.add_to(lhs.add_to(cx, shader))?.build());
        }
    }

    let product =
        Product { lhs: lhs.expression, panels, ending, depth, workgroup, shaders, detail };
    let in_tiles = tiled.launcher;
    let launcher = move |sizes: &SizeValues| match rows_of(&result, sizes) {
        rows @ ..=MAX_ROWS => Ok(product.launch(rows, sizes)),
        _ => in_tiles(sizes),
    };
    Some(Kernel { launcher: Box::new(launcher), ..tiled })
}

/// Has the kernel of `value` do nothing in the runs in which its readers absorb it.
pub(super) fn unless_absorbed(cx: &Selector<'_>, value: ValueId, kernel: Kernel) -> Kernel {
    if absorbed(cx, value).is_none() {
        return kernel;
    }
    let (shape, by_itself) = (cx.shape(value), kernel.launcher);
    let launcher = move |sizes: &SizeValues| match rows_of(&shape, sizes) {
        ..=MAX_ROWS => Ok(Launch { detail: "in the next product".into(), ..Launch::default() }),
        _ => by_itself(sizes),
    };
    Kernel { launcher: Box::new(launcher), ..kernel }
}

fn rows_of(shape: &[Size], sizes: &SizeValues) -> usize {
    volume(&sizes.dims(&shape[..shape.len() - 1]))
}

/// The depth of `value`, if it is a product that may have few rows.
fn depth_of(cx: &Selector<'_>, value: ValueId) -> Option<usize> {
    let (Op::MatMul(matmul), operands) = cx.graph.producer(value)? else { return None };
    let (weights, result) = (cx.graph.as_constant(operands[1])?, &cx.graph.ty(value).shape);
    let [depth, columns] =
        matmul.matrix_axes(1, weights.shape().len()).map(|it| weights.shape()[it]);
    let applies = matmul.lhs_axes.is_empty()
        && (1..=MAX_DEPTH).contains(&depth)
        && columns > 0
        && weights.element_count() == depth * columns
        && (1..=MAX_ROWS).contains(&least_volume(&result[..result.len() - 1]).0);
    applies.then_some(depth)
}

/// The left operand.
struct Lhs {
    /// Its elements, or those before its norm.
    expression: Expression,
    norm: Option<ValueId>,
}

/// How products compute `value`, if all its readers are ones that absorb it.
fn absorbed(cx: &Selector<'_>, value: ValueId) -> Option<Lhs> {
    let absorbs = |&reader: &ValueId| {
        let operands = cx.producer_on_gpu(reader).map_or(&[][..], |(_, operands)| operands);
        matches!(operands, [_, others @ ..] if !others.contains(&value))
            && depth_of(cx, reader).is_some()
    };
    let readers = cx.sides.readers.get(value)?;
    ((1..=MAX_READERS).contains(&readers.len()) && readers.iter().all(absorbs)).then_some(())?;
    match cx.producer_on_gpu(value)? {
        (Op::Normalize(_), operands) => {
            let others = OWN_BINDINGS + operands.len() - 1;
            let expression = Expression::reading(cx, operands[0], Reach::Views, others);
            expression.fits(cx, others).then_some(Lhs { expression, norm: Some(value) })
        }
        (op, _) if is_arithmetic(op) || matches!(op, Op::Cast(_)) => {
            let expression = Expression::computing(cx, value, OWN_BINDINGS)?;
            expression.fits(cx, OWN_BINDINGS).then_some(Lhs { expression, norm: None })
        }
        _ => None,
    }
}

impl Lhs {
    fn plain(cx: &Selector<'_>, value: ValueId) -> Self {
        Self { expression: Expression::reading(cx, value, Reach::Views, OWN_BINDINGS), norm: None }
    }

    fn add_to<'a>(&self, cx: &Selector<'_>, shader: ShaderBuilder<'a>) -> ShaderBuilder<'a> {
        let touch = self.expression.toucher();
        let shader = (self.expression.add_to(shader, "lhs"))
            .touching(move |it, rows| touch(it, rows.runs_of(it.number("depth"))));
        match self.norm.and_then(|norm| cx.graph.producer(norm)) {
            Some((Op::Normalize(norm), operands)) => {
                let shader = shader.with(include_str!("wgsl/few_rows_norm.wgsl"));
                rows::with_norm_parameters(cx, rows::with_group_sums(cx, shader), norm, operands)
            }
            _ => shader.with(NO_NORM),
        }
    }
}

/// Sets how much of the depth a thread and a workgroup take at a time.
fn with_runs<'a>(
    cx: &Selector<'_>,
    shader: ShaderBuilder<'a>,
    rows: usize,
    packing: &Packing,
) -> ShaderBuilder<'a> {
    // A thread has up to four loads under way, and every block is a multiple of 16.
    let has_long_blocks = !packing.has_blocks() || packing.block_len().is_multiple_of(32);
    let per_word = u32::BITS as usize / packing.format().bits();
    let run = (4 * per_word).min(if rows == 1 && has_long_blocks { 32 } else { 16 });
    let staged = if cx.settings.abilities.workgroup_bytes < 32 << 10 { 2048 } else { 4096 };
    shader
        .constant("ROWS", rows)
        .constant("CHUNK", staged / rows)
        .constant("RUN_QUADS", run / 4)
        .constant("WORDS", run / per_word)
}

#[derive(Clone, Copy)]
struct Workgroup {
    threads: usize,
    /// The quads of columns that it takes.
    across: usize,
}

impl Workgroup {
    fn new(cx: &Selector<'_>, quads: usize) -> Self {
        if cx.settings.abilities.is_software {
            // It has few cores to fill, and each workgroup computes the rows again.
            return Self { threads: 32, across: quads.next_power_of_two().min(16) };
        }
        // Four quads are 64 bytes, the least that memory gives at its full rate.
        let across = [16, 8].into_iter().find(|across| quads / across >= ENOUGH_GROUPS);
        Self { threads: 256, across: across.unwrap_or(4) }
    }
}

struct Product {
    lhs: Expression,
    panels: Vec<Packing>,
    ending: Ending,
    depth: usize,
    workgroup: Workgroup,
    shaders: [usize; 2],
    detail: String,
}

impl Product {
    fn launch(&self, rows: usize, sizes: &SizeValues) -> Launch {
        let row_blocks = rows.div_ceil(GROUP_ROWS);
        let Workgroup { threads, across } = self.workgroup;
        let given = (self.ending.give(self.lhs.give(Given::default(), sizes), sizes))
            .number("rows", rows)
            .number("depth", self.depth)
            .number("across", across)
            .number("row_blocks", row_blocks);
        let dispatch = |(shader, panel): (usize, &Packing)| {
            let groups = (panel.width() / 4).div_ceil(across) * row_blocks;
            Dispatch::new(shader, groups, packed::give(given.clone(), panel))
        };
        let shaders = self.shaders[usize::from(rows > 1)]..;
        Launch {
            dispatches: shaders.zip(&self.panels).map(dispatch).collect(),
            detail: self.detail.clone(),
            iterations: 4 * GROUP_ROWS * self.depth.div_ceil(threads)
                + self.depth / (threads / across),
            ..Launch::default()
        }
    }
}
