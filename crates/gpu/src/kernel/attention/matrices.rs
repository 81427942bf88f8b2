//! How attention's shaders find the matrix of each head in an operand.

use bayplan_graph::size::SizeValues;
use bayplan_graph::{Op, Size, ValueId};
use bayplan_plan::views::{Addressing, Chain, DeviceGraph, View, swap_of_last_two};
use bayplan_tensor::shape::strides;

use crate::kernel::Selector;
use crate::kernel::addressing::{ShaderAddressing, has_quads};
use crate::shader::{Footprint, Given, ShaderBuilder, Span, Walk, Width};

/// For its `NAME`, a shader gets `walk_NAME(matrix)` for a matrix's start, `NAME_offset(start, row,
/// column)`, and `fetch_NAME`.
pub(super) struct Matrices {
    name: String,
    stored: ValueId,
    /// With the matrices as the shader sees them.
    pub shape: Vec<Size>,
    width: Width,
    way: Way,
}

enum Way {
    View(View),
    /// Through reshapes too, such as those with which heads share their keys. Where strides cannot
    /// express one, the host would copy. A shader takes a *detour* instead: it walks from an offset in
    /// that copy to the element that would be there.
    Chain {
        chain: Chain,
        stored_shape: Vec<Size>,
        detours: usize,
        is_transposed: bool,
    },
}

impl Matrices {
    /// The queries, keys or values. The shader takes the keys as rows, so they are `is_transposed`.
    pub fn factor(cx: &Selector<'_>, name: &str, operand: ValueId, is_transposed: bool) -> Self {
        let swap =
            if is_transposed { swap_of_last_two(cx.graph.ty(operand).rank()) } else { vec![] };
        let view = View::behind(cx, operand).transposed(&swap);
        let (shape, name) = (view.shape().to_vec(), name.to_owned());
        let (stored, chain) = Chain::on_device(cx.into(), operand);
        let (stored, stored_shape) = (cx.memory_of(stored), cx.shape(stored));
        let detours = chain.most_copies(&stored_shape);
        let saves_copy =
            cx.producer_on_gpu(view.stored).is_some_and(|(op, _)| op.is_forward_view());
        // Detours may be slower than a copy, unless that is of a whole cache for each token.
        if !saves_copy || detours > 0 && !DeviceGraph::from(cx).is_cache(stored) {
            return Self {
                name,
                stored: view.stored,
                shape,
                width: view.width(),
                way: Way::View(view),
            };
        }
        let row_axis = shape.len() - 1 - usize::from(is_transposed);
        let width = Width::quad_if(axis_of_quads(&chain, &stored_shape) == Some(row_axis));
        let way = Way::Chain { chain, stored_shape, detours, is_transposed };
        Self { name, stored, shape, width, way }
    }

    /// The operand at `position`, which is a part of the mask.
    pub fn mask(cx: &Selector<'_>, position: usize, operand: ValueId) -> Self {
        let (name, view) = (format!("operand{position}"), View::behind(cx, operand));
        let (stored, shape) = (view.stored, view.shape().to_vec());
        Self { name, stored, shape, width: Width::Single, way: Way::View(view) }
    }

    pub fn add_to<'a>(&self, shader: ShaderBuilder<'a>) -> ShaderBuilder<'a> {
        let (name, mut detours) = (&self.name, String::new());
        let (mut fields, mut start) = (format!("{name}: Walk,\n"), String::new());
        if let Way::Chain { detours: count, .. } = self.way {
            fields = format!("{name}_matrix: Walk,\n{name}_start: Walk,\n{name}_detours: u32,\n");
            start = format!(
                "fn walk_{name}(matrix: u32) -> u32 {{ return walk_{name}_start(walk_{name}_matrix(matrix)); }}"
            );
            for number in (0..count).rev() {
                let detour = format!("{name}_detour{number}");
                fields += &format!("{detour}: Walk,\n");
                detours += &format!(
                    "    if given.{name}_detours > {number}u {{ at = walk_{detour}(at); }}\n"
                );
            }
        }
        let shader = shader.touching(self.toucher());
        shader.read(name, self.stored, self.width).text(fetching(name, self.width)).text(format!(
            "struct Given {{
{fields}{name}_row_step: u32,
{name}_column_step: u32,
}}
{start}
fn {name}_offset(start: u32, row: u32, column: u32) -> u32 {{
    var at = start + row * given.{name}_row_step + column * given.{name}_column_step;
{detours}    return at;
}}"
        ))
    }

    /// Says what the shader reads for some lines, unless it takes detours.
    fn toucher(&self) -> impl Fn(&mut Footprint<'_>, Span) + use<> {
        let name = self.name.clone();
        let is_chain = matches!(self.way, Way::Chain { .. });
        move |it, lines| {
            let (queries, own) = (it.number("queries"), |field| format!("{name}_{field}"));
            let (matrices, all) = (lines / queries, |len| Span::below(it.number(len)));
            let starts = match is_chain {
                false => it.walk(&name, matrices),
                true if it.number(&own("detours")) > 0 => return,
                true => it.walk(&own("start"), it.walk(&own("matrix"), matrices)),
            };
            let (rows, columns) = match &name[..] {
                "query" => (lines % queries, all("depth")),
                "key" => (all("keys"), all("depth")),
                "value" => (all("keys"), all("width")),
                _ => (lines % queries, all("keys")),
            };
            let [row_step, column_step] = ["row_step", "column_step"].map(|at| it.number(&own(at)));
            it.touch(&name, starts + rows * row_step + columns * column_step);
        }
    }

    /// `batch` has the lengths of the result's axes before its matrices.
    pub fn give(&self, mut given: Given, batch: &[usize], sizes: &SizeValues) -> Given {
        let name = &self.name;
        let [row_step, column_step] = match &self.way {
            Way::View(view) => {
                let (walk, steps) = view.split(batch, sizes);
                given = given.walk(name.clone(), walk);
                steps
            }
            Way::Chain { chain, stored_shape, detours, is_transposed } => {
                let mut copies = Vec::new();
                let last = chain.follow(&sizes.dims(stored_shape), sizes, |it| copies.push(*it));
                given = given.number(format!("{name}_detours"), copies.len());
                for number in 0..*detours {
                    let whole = |it: &Addressing| Walk::new(&it.lengths, &it.strides, it.start);
                    let walk = copies.get(number).map_or_else(|| Walk::new(&[], &[], 0), whole);
                    given = given.walk(format!("{name}_detour{number}"), walk);
                }
                let (own, outer) = (&last.shape[..last.shape.len() - 2], last.lengths.len() - 2);
                let numbers = own.iter().zip(strides(own)).map(|(&len, it)| unless_one(len, it));
                let numbers = std::iter::repeat_n(0, batch.len() - own.len()).chain(numbers);
                let start = Walk::new(&last.lengths[..outer], &last.strides, last.start);
                given = given
                    .walk(format!("{name}_matrix"), Walk::new(batch, &Vec::from_iter(numbers), 0))
                    .walk(format!("{name}_start"), start);
                let axes = if *is_transposed { [outer + 1, outer] } else { [outer, outer + 1] };
                axes.map(|axis| unless_one(last.lengths[axis], last.strides[axis]))
            }
        };
        given
            .stride(format!("{name}_row_step"), row_step)
            .stride(format!("{name}_column_step"), column_step)
    }
}

/// An axis of length 1 is broadcast.
fn unless_one(len: usize, stride: isize) -> isize {
    if len == 1 { 0 } else { stride }
}

/// The axis of the chain's result that is made of aligned quads, whatever the free sizes are.
fn axis_of_quads<'a>(chain: &'a Chain, mut before: &'a [Size]) -> Option<usize> {
    let mut axis = has_quads(before).then(|| before.len() - 1)?;
    for (op, shape) in chain.nodes() {
        let from_end = shape.len().checked_sub(before.len() - axis);
        axis = match op {
            Op::Transpose(it) => it.axes.iter().position(|&own| own == axis)?,
            Op::Slice(it) => {
                (it.steps[axis] == 1 && has_quads(&it.starts[..=axis])).then_some(axis)?
            }
            Op::Reshape(_) => from_end.filter(|&own| shape[own + 1..] == before[axis + 1..])?,
            _ => from_end?,
        };
        before = has_quads(&shape[..=axis]).then_some(shape)?;
    }
    Some(axis)
}

/// `fetch_NAME` gives four elements of a row, with zeros outside the matrix.
fn fetching(name: &str, width: Width) -> String {
    let fetch = |lane, target, read| {
        format!(
            "    if row < rows && column + {lane}u < columns {{
        terms{target} = {name}{read}({name}_offset(start, row, column + {lane}u));
    }}
"
        )
    };
    let fetches = match width {
        Width::Quad => fetch(0, String::new(), "_quad"),
        Width::Single => (0..4).map(|lane| fetch(lane, format!("[{lane}]"), "")).collect(),
    };
    format!(
        "fn fetch_{name}(start: u32, row: u32, rows: u32, column: u32, columns: u32) -> vec4f {{
    var terms = vec4f();
{fetches}    return terms;
}}"
    )
}
