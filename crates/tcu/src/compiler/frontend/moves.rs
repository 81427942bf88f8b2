//! Nodes that only move elements: reshapes, transposes, slices, pads, joins and fixed gathers.
//!
//! Each is run on the reference with element numbers for data, which tells where every element
//! goes. Moves in a row combine into one.

use bayplan_graph::ops::{Expand, Transpose};
use bayplan_graph::{Constant, Invalid, Op, Size, ValueId, invalid};
use bayplan_tensor::shape::{Dims, broadcast_strides};
use bayplan_tensor::{ElementType, Tensor};

use super::{Frame, Frontend, Pending, floats};
use crate::compiler::network::{Map, Source, Term};

pub(super) fn is_move(op: &Op) -> bool {
    matches!(op, Op::Reshape(_) | Op::Transpose(_) | Op::Slice(_) | Op::Expand(_))
        || matches!(op, Op::Pad(_) | Op::Concat(_) | Op::Gather(_))
}

impl Frontend<'_> {
    pub(super) fn movement(
        &mut self,
        op: &Op,
        operands: &[ValueId],
        shape: Dims,
    ) -> Result<Pending, Invalid> {
        let (data, indices) = match op {
            Op::Gather(_) => {
                let indices = self.constant(operands[1]).map(Constant::aligned).transpose()?;
                (
                    &operands[..1],
                    Some(
                        indices
                            .ok_or_else(|| invalid!("the TCU gathers only by constant indices"))?,
                    ),
                )
            }
            _ => (operands, None),
        };
        let first = data.iter().position(|&operand| self.constant(operand).is_none()).unwrap_or(0);
        let data: Vec<_> = data.iter().map(|&operand| self.pending(operand)).collect();
        let from = data[first].frame;
        let is_planar = match op {
            Op::Transpose(Transpose { axes }) => axes.get(1) == Some(&from.channel_axis()),
            // Where axes of length 1 allow it, tf2onnx writes a reshape for its last transpose.
            Op::Reshape(_) if is_to_channels_last(from, &shape) => false,
            // ONNX's own convention holds unless the last axis is plainly still the channels.
            Op::Reshape(_) => from.is_planar() || from.shape.last() != shape.last(),
            _ => from.is_planar(),
        };
        self.moved(op, data, indices, Frame::new(shape, is_planar))
    }

    /// `value` broadcast to another frame's shape, and stored as that is.
    pub(super) fn reframed(&mut self, value: Pending, frame: Frame) -> Result<Pending, Invalid> {
        if value.frame == frame {
            return Ok(value);
        }
        let shape = frame.shape.iter().map(|&len| Size::from(len)).collect();
        self.moved(&Expand { shape }.into(), vec![value], None, frame)
    }

    /// `constant`, broadcast to the frame.
    pub(super) fn constant_sum(&self, constant: &Constant, frame: Frame) -> Pending {
        let (values, strides) =
            (floats(constant), broadcast_strides(constant.shape(), &frame.shape));
        let bias = frame.offsets(&strides).map(|offset| values[offset]).collect();
        let source = Source::Sum { terms: Vec::new(), bias: by_channel(bias, frame) };
        Pending { origin: self.origin.clone(), frame, source, steps: Vec::new() }
    }

    fn moved(
        &mut self,
        op: &Op,
        data: Vec<Pending>,
        indices: Option<Constant>,
        frame: Frame,
    ) -> Result<Pending, Invalid> {
        let numbers = self.element_numbers(op, &data, indices, frame)?;
        if data[0].frame.extent() == frame.extent() && numbers.iter().copied().eq(0..numbers.len())
        {
            return Ok(Pending { frame, ..data[0].clone() });
        }

        let (mut first, mut terms, mut bias) = (0, Vec::new(), vec![0.0; numbers.len()]);
        for value in data {
            let extent = value.frame.extent();
            let own = numbers
                .iter()
                .map(|number| number.checked_sub(first).filter(|&at| at < extent.len()));
            let value = if value.is_movable() { value } else { self.settled(value) };
            let Source::Sum { terms: own_terms, bias: own_bias } = value.source else {
                unreachable!("what can be moved is a sum")
            };
            for (bias, at) in bias.iter_mut().zip(own.clone()) {
                *bias += at.map_or(0.0, |at| own_bias[at % own_bias.len()]);
            }
            for Term { input, map } in own_terms {
                let sources: Vec<_> = own.clone().map(|at| map.source(at?)).collect();
                if sources.iter().any(Option::is_some) {
                    terms.push(Term { input, map: Map::Shuffle(sources) });
                }
            }
            first += extent.len();
        }
        let source = Source::Sum { terms, bias: by_channel(bias, frame) };
        Ok(Pending { origin: self.origin.clone(), frame, source, steps: Vec::new() })
    }

    /// For each stored element of the result, which stored element of all the operands it is.
    fn element_numbers(
        &self,
        op: &Op,
        data: &[Pending],
        indices: Option<Constant>,
        frame: Frame,
    ) -> Result<Vec<usize>, Invalid> {
        let (mut next, mut operands) = (0_i64.., Vec::new());
        for value in data {
            let mut numbers = vec![0; value.frame.extent().len()];
            value.frame.positions().zip(&mut next).for_each(|(at, number)| numbers[at] = number);
            operands.push(Tensor::new(&value.frame.shape, &numbers)?);
        }
        let mut views: Vec<_> = operands.iter().map(Tensor::view).collect();
        views.extend(indices.as_ref().map(Constant::view).transpose()?);
        let mut result = Tensor::zeros(ElementType::I64, &frame.shape)?;
        op.reference(&views, result.view_mut(), &self.sizes)?;
        let numbers: &[i64] = result.as_slice()?;
        Ok(frame.positions().map(|at| numbers[at] as usize).collect())
    }
}

fn is_to_channels_last(from: Frame, shape: &Dims) -> bool {
    let (extent, is_other) = (from.extent(), from.shape != *shape);
    let keeps_order = extent.channels == 1 || extent.height * extent.width == 1;
    let is_moved = from.shape.len() == shape.len() && Frame::new(*shape, false).extent() == extent;
    from.is_planar() && is_other && keeps_order && is_moved
}

impl Map {
    /// For a map that can be moved, what element `at` is a multiple of.
    pub(super) fn source(&self, at: usize) -> Option<(u32, f32)> {
        match self {
            Self::Shuffle(sources) => sources[at],
            Self::Filters(diagonal) => Some((at as u32, diagonal.weights[at % diagonal.groups])),
        }
    }
}

/// One value for each channel if all pixels have the same, or else all `values`.
pub(super) fn by_channel(mut values: Vec<f32>, frame: Frame) -> Vec<f32> {
    let channels = frame.extent().channels;
    if values.chunks(channels.max(1)).all(|pixel| *pixel == values[..channels]) {
        values.truncate(channels);
    }
    values
}
