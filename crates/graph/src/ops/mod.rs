//! The primitives. Each has one home, with its attributes, type rule and reference implementation.
//!
//! To add one, implement `Operator` in a file of its own and add a line to the list below.

mod append;
mod arg_extreme;
mod attention;
mod attributes;
mod binary;
mod cast;
mod codes;
mod concat;
mod control;
mod conv;
mod couple;
mod cum_sum;
mod eliminate;
mod encode;
mod epilogue;
mod forest;
mod formula;
mod fourier;
mod gather;
mod generators;
mod image;
mod integer_conv;
mod integer_formula;
mod integer_matmul;
mod matmul;
mod non_zero;
mod normalize;
mod pad;
mod pool;
mod quantize;
mod random;
mod ravel;
mod read_sizes;
mod recurrence;
mod reduce;
mod resample;
mod roi_align;
mod rotate;
mod sample;
mod scaled_matmul;
mod scatter;
mod score_mask;
mod select;
mod softmax;
mod sort;
mod strided;
mod suppress;
mod term;
mod text;
mod typing;
mod unary;
mod update_cache;
mod window;

pub use append::Append;
pub use arg_extreme::ArgExtreme;
pub use attention::{Attention, Zeroed};
pub(crate) use attributes::{Attribute, Field, Visitor};
use bayplan_tensor::{TensorView, TensorViewMut};
pub use binary::Binary;
pub use cast::{BitCast, Cast};
pub use codes::{Dequantize, Grid, Requantize};
pub use concat::Concat;
pub use control::{Body, Control, ResultOf};
pub use conv::Conv;
pub use couple::Couple;
pub use cum_sum::{Accumulation, CumSum};
pub use eliminate::Eliminate;
pub use encode::{Encode, Rounding};
pub use epilogue::Epilogue;
pub use forest::Forest;
pub use formula::{Formula, Reading};
pub use fourier::Fourier;
pub use gather::{Gather, resolve_index};
pub use generators::{Iota, SizeList};
pub use image::{ImageSides, Pixels};
pub use integer_conv::IntegerConv;
pub use integer_formula::IntegerFormula;
pub use integer_matmul::IntegerMatMul;
pub use matmul::MatMul;
pub use non_zero::NonZero;
pub use normalize::Normalize;
pub use pad::{Pad, PadMode};
pub use pool::{ArgPool, Pool, Pooling};
pub use quantize::{Extremes, Quantize};
pub use random::Random;
pub(crate) use random::mix;
pub use ravel::{Ravel, RavelAlong};
pub use read_sizes::ReadSizes;
pub use recurrence::{Cell, Recurrence};
pub use reduce::{Reduce, Reduction};
pub use resample::Resample;
pub use roi_align::{Bin, RoiAlign};
pub use rotate::Rotate;
pub use sample::{Border, Interpolation, Sample};
pub use scaled_matmul::ScaledMatMul;
pub use scatter::{Scatter, Update};
pub use score_mask::{KeySpan, ScoreChange, ScoreStep};
pub use select::Select;
pub use softmax::Softmax;
pub use sort::{ArgSort, Search};
pub use strided::{Expand, Reshape, Slice, Source, Transpose};
pub use suppress::{Bounds, Suppress};
pub use term::Term;
pub use text::{
    CountTokens, Find, Matches, Measure, MurmurHash, Parse, Pattern, SameText, Spell, Spelling,
    Splitter, Splitting, Tokens,
};
pub(crate) use typing::Typing;
pub use unary::Unary;
pub use update_cache::{UpdateCache, start_of};
pub use window::Window;

use crate::size::SizeValues;
use crate::{Invalid, Size, TensorType};

trait Operator {
    /// Shows each attribute to `visit`, which prints it or fills it in.
    fn attributes(&mut self, _visit: &mut Visitor<'_>) {}

    /// The result's type, or why the operands do not fit.
    fn infer(&self, inputs: &[&TensorType], cx: &mut Typing<'_>) -> Result<TensorType, Invalid>;

    /// The definition that every faster kernel is tested against.
    ///
    /// It sets all of `output`, which is not empty, and does not allocate unless it fails or works on
    /// text or image files.
    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        output: TensorViewMut<'_>,
        sizes: &SizeValues,
    ) -> Result<(), Invalid>;
}

macro_rules! primitives {
    (families { $($family:ident,)* } singles { $($single:ident: $name:literal,)* }) => {
        #[derive(Clone, Debug, PartialEq)]
        pub enum Op {
            $($family($family),)*
            $($single($single),)*
        }

        impl Op {
            /// The name in the text form.
            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$family(function) => function.into(),)*
                    $(Self::$single(_) => $name,)*
                }
            }

            /// The operator of that name, with default attributes.
            pub(crate) fn from_name(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$single(Default::default())),)*
                    _ => None$(.or_else(|| name.parse().ok().map(Self::$family)))*,
                }
            }
        }

        primitives!(@all $($family)* $($single)*);
    };
    (@all $($op:ident)*) => {
        impl Op {
            fn operator(&self) -> &dyn Operator {
                match self {
                    $(Self::$op(op) => op,)*
                }
            }

            pub(crate) fn visit_attributes(&mut self, visit: &mut Visitor<'_>) {
                match self {
                    $(Self::$op(op) => op.attributes(visit),)*
                }
            }
        }

        $(impl From<$op> for Op {
            fn from(op: $op) -> Self {
                Self::$op(op)
            }
        })*
    };
}

primitives! {
    families {
        Binary,
        Unary,
    }
    singles {
        Append: "append",
        ArgExtreme: "arg_extreme",
        ArgPool: "arg_pool",
        ArgSort: "arg_sort",
        Attention: "attention",
        BitCast: "bit_cast",
        Cast: "cast",
        Concat: "concat",
        Control: "control",
        Conv: "conv",
        CountTokens: "count_tokens",
        Couple: "couple",
        CumSum: "cum_sum",
        Dequantize: "dequantize",
        Eliminate: "eliminate",
        Encode: "encode",
        Expand: "expand",
        Extremes: "extremes",
        Find: "find",
        Forest: "forest",
        Formula: "formula",
        Fourier: "fourier",
        Gather: "gather",
        ImageSides: "image_sides",
        IntegerConv: "integer_conv",
        IntegerFormula: "integer_formula",
        IntegerMatMul: "integer_matmul",
        Iota: "iota",
        MatMul: "matmul",
        Matches: "matches",
        Measure: "measure",
        MurmurHash: "murmur_hash",
        NonZero: "non_zero",
        Normalize: "normalize",
        Pad: "pad",
        Parse: "parse",
        Pixels: "pixels",
        Pool: "pool",
        Quantize: "quantize",
        Random: "random",
        Ravel: "ravel",
        RavelAlong: "ravel_along",
        ReadSizes: "read_sizes",
        Recurrence: "recurrence",
        Reduce: "reduce",
        Requantize: "requantize",
        Resample: "resample",
        Reshape: "reshape",
        ResultOf: "result_of",
        RoiAlign: "roi_align",
        Rotate: "rotate",
        SameText: "same_text",
        Sample: "sample",
        ScaledMatMul: "scaled_matmul",
        Scatter: "scatter",
        Search: "search",
        Select: "select",
        SizeList: "sizes",
        Slice: "slice",
        Softmax: "softmax",
        Spell: "spell",
        Suppress: "suppress",
        Tokens: "tokens",
        Transpose: "transpose",
        UpdateCache: "update_cache",
    }
}

impl Op {
    /// Whether each element of the result depends only on the same position of each operand.
    pub fn is_element_wise(&self) -> bool {
        match self {
            Self::Formula(formula) => formula.is_element_wise(),
            Self::Dequantize(_) | Self::Requantize(_) => true,
            _ => matches!(self, Self::Unary(_) | Self::Binary(_) | Self::Select(_) | Self::Cast(_)),
        }
    }

    /// Whether the result is the operand with other strides, none of them negative.
    pub fn is_forward_view(&self) -> bool {
        match self {
            Self::Slice(slice) => slice.steps.iter().all(|&step| step > 0),
            _ => matches!(self, Self::Reshape(_) | Self::Transpose(_) | Self::Expand(_)),
        }
    }

    /// What a product does to its sums before it stores them.
    pub fn epilogue(&self) -> Option<&Epilogue> {
        match self {
            Self::MatMul(MatMul { epilogue, .. })
            | Self::Conv(Conv { epilogue, .. })
            | Self::ScaledMatMul(ScaledMatMul { epilogue }) => Some(epilogue),
            _ => None,
        }
    }

    /// Computes the result the plain way. The operands must fit the type rule.
    pub fn reference(
        &self,
        inputs: &[TensorView<'_>],
        output: TensorViewMut<'_>,
        sizes: &SizeValues,
    ) -> Result<(), Invalid> {
        if output.view().is_empty() {
            Ok(())
        } else {
            self.operator().reference(inputs, output, sizes)
        }
    }

    pub(crate) fn infer(
        &self,
        inputs: &[&TensorType],
        cx: &mut Typing<'_>,
    ) -> Result<TensorType, Invalid> {
        let ty = self.operator().infer(inputs, cx)?;
        ty.check_limits()?;
        Ok(ty)
    }

    pub(crate) fn attributes(&self) -> Vec<(&'static str, Attribute)> {
        let mut attributes = Vec::new();
        self.clone().visit_attributes(&mut |name, field| attributes.push((name, field.get())));
        attributes
    }

    pub fn bodies(&self) -> &[Body] {
        if let Self::Control(control) = self { &control.bodies } else { &[] }
    }

    /// Whether the same operands and sizes always give the same result, and nothing else happens.
    pub fn is_pure(&self) -> bool {
        !matches!(
            self,
            Self::Append(_)
                | Self::Control(_)
                | Self::Random(_)
                | Self::ReadSizes(_)
                | Self::ResultOf(_)
        )
    }

    /// Whether the operands are all that the result depends on, so that it can be folded.
    pub(crate) fn is_foldable(&self) -> bool {
        self.is_pure() && self.free_sizes().is_empty()
    }

    /// The sizes among the attributes that only a run can evaluate.
    pub fn free_sizes(&self) -> Vec<Size> {
        let attributes = self.attributes();
        let own = attributes.iter().flat_map(|(_, attribute)| attribute.free_sizes());
        own.chain(self.bodies().iter().flat_map(|body| body.outer_sizes.clone())).collect()
    }
}
