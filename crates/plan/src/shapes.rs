//! The shapes that a kernel sees: a step's own, or those of one of its bands.

use std::fmt;
use std::ops::Range;

use bayplan_graph::Op;
use bayplan_graph::ops::{Resample, Window};
use bayplan_graph::size::SizeValues;
use bayplan_tensor::shape::Dims;

use crate::footprint::{Band, Bandable, Footprint, Part};
use crate::step::Step;

#[derive(Clone, Copy)]
pub struct Shapes<'a> {
    step: &'a Step,
    pub sizes: &'a SizeValues,
    pub band: Option<Band>,
}

impl<'a> Shapes<'a> {
    #[inline]
    pub(crate) fn of(step: &'a Step, sizes: &'a SizeValues) -> Self {
        Self { step, sizes, band: None }
    }

    #[inline]
    pub(crate) fn in_band(self, band: Band) -> Self {
        Self { band: Some(band), ..self }
    }

    #[inline]
    pub fn whole(self) -> Self {
        Self { band: None, ..self }
    }

    #[inline]
    pub fn operand(&self, position: usize) -> Dims {
        match self.band {
            Some(_) => self.part(position).shape,
            None => self.sizes.dims(&self.step.operands[position].ty.shape),
        }
    }

    #[inline]
    pub fn result(&self) -> Dims {
        match self.band {
            Some(_) => self.result_part().shape,
            None => self.sizes.dims(&self.step.result.ty.shape),
        }
    }

    /// The padding before and after a spatial axis of the first operand.
    #[inline]
    pub fn padding(&self, window: &Window, axis: usize) -> [usize; 2] {
        match self.band {
            Some(_) if axis == 0 => self.slide().1,
            _ => [window.before[axis], window.after[axis]].map(|it| self.sizes.get(it) as usize),
        }
    }
}

/// For steps that can run in bands.
impl Shapes<'_> {
    /// The shape that is cut into bands.
    pub(crate) fn frame(&self) -> Dims {
        if self.bandable().is_to_planes { self.whole().operand(0) } else { self.whole().result() }
    }

    /// The first row of the first operand that the kernel is given, and that of the result which it
    /// must compute. The step must be a pad or a resampling.
    pub fn first_rows(&self) -> [usize; 2] {
        self.band.map_or([0; 2], |band| [self.nearby_rows().start, band.rows[0]])
    }

    fn nearby_rows(&self) -> Range<usize> {
        let (whole, Band { rows: rows @ [start, end], .. }) = self.whole_and_band();
        let (len, get) = (whole.operand(0)[1], |size| whole.sizes.get(size) as usize);
        match self.bandable().footprints[0] {
            Footprint::Stretched { taps } => {
                Resample::reach(get(taps), [len, whole.result()[1]], rows)
            }
            Footprint::Padded { before, after } => {
                let (before, after) = (get(before), get(after));
                // Padding that is longer than the axis goes back and forth over all of it.
                let first = start.saturating_sub(before).min(len.saturating_sub(after + 1));
                first..end.saturating_sub(before).max(before + 1).min(len)
            }
            _ => start..end,
        }
    }

    /// What the band reads of an operand.
    pub(crate) fn part(&self, position: usize) -> Part {
        let (whole, band) = self.whole_and_band();
        let (mut shape, frame) = (whole.operand(position), whole.frame());
        let (element, [start, end]) = (whole.step.operands[position].element_bytes(), band.rows);
        let all = |shape: Dims| Part {
            shape,
            image_bytes: None,
            bytes: 0..shape.iter().product::<usize>() * element,
        };
        let rows = match &self.bandable().footprints[position] {
            Footprint::Whole => return all(shape),
            Footprint::Aligned if shape.len() + 1 < frame.len() => return all(shape),
            Footprint::Aligned => {
                if shape.len() < frame.len() {
                    shape.insert(0, 1);
                }
                if shape[1] == frame[1] { start..end } else { 0..1 }
            }
            Footprint::Image => 0..shape[1],
            Footprint::Listed => {
                shape[0] = end - start;
                return Part { shape, image_bytes: None, bytes: start * element..end * element };
            }
            Footprint::Stretched { .. } | Footprint::Padded { .. } => self.nearby_rows(),
            Footprint::Sliding { .. } => self.slide().0,
            Footprint::Strided(op) => return self.strided_part(op),
        };
        let row_bytes = shape[2..].iter().product::<usize>() * element;
        let image_bytes = (shape[0] == frame[0]).then_some(shape[1] * row_bytes);
        (shape[0], shape[1]) = (1, rows.len());
        Part { shape, image_bytes, bytes: rows.start * row_bytes..rows.end * row_bytes }
    }

    /// The rows of the first operand under a band's windows, and the padding on their two sides.
    fn slide(&self) -> (Range<usize>, [usize; 2]) {
        let (whole, band) = self.whole_and_band();
        let Footprint::Sliding { stride, span, before, after } = self.bandable().footprints[0]
        else {
            unreachable!("only steps with a window have padding")
        };
        let [before, after] = [before, after].map(|pad| whole.sizes.get(pad) as usize);
        let len = whole.operand(0)[1];
        // These count from the start of the padding.
        let start = band.rows[0] * stride;
        let end = ((band.rows[1] - 1) * stride + span).min(before + len + after);
        let [first, last] = [start, end].map(|at| at.saturating_sub(before).min(len));
        let padding = [before.saturating_sub(start), end.saturating_sub(start.max(before + len))];
        (first..last.max(first), padding)
    }

    /// What the band reads through a strided operator. It begins with the band's first element.
    fn strided_part(&self, op: &Op) -> Part {
        let (whole, band) = self.whole_and_band();
        let (from, mut to) = (whole.operand(0), whole.result());
        let source = op.source(&from, &to, whole.sizes).expect("the operator is strided");
        let (stride, len) =
            (|axis: usize| source.strides[axis] as usize, from.iter().product::<usize>());
        let has_images = to[0] == 1 || stride(0) * to[0] == len;
        let image_len = has_images.then_some(len / to[0]);
        let first = source.start
            + band.rows[0] * stride(1)
            + if has_images { 0 } else { band.image * stride(0) };
        to[1] = band.rows[1] - band.rows[0];
        let len = 1 + (1..to.len()).map(|axis| (to[axis] - 1) * stride(axis)).sum::<usize>();
        let element = whole.step.result.element_bytes();
        Part {
            shape: [len].into_iter().collect(),
            image_bytes: image_len.map(|len| len * element),
            bytes: first * element..(first + len) * element,
        }
    }

    /// What the band writes of the result.
    pub(crate) fn result_part(&self) -> Part {
        let (whole, band) = self.whole_and_band();
        let mut shape = whole.result();
        let row_bytes = shape[2..].iter().product::<usize>() * self.step.result.element_bytes();
        let [start, end] = if self.bandable().is_to_planes { [0, shape[1]] } else { band.rows };
        let image_bytes = Some(shape[1] * row_bytes);
        (shape[0], shape[1]) = (1, end - start);
        Part { shape, image_bytes, bytes: start * row_bytes..end * row_bytes }
    }

    /// Whether the step moves the channels to the front. Its bands are then those of its operand.
    pub fn is_to_planes(&self) -> bool {
        self.bandable().is_to_planes
    }

    fn whole_and_band(&self) -> (Self, Band) {
        (self.whole(), self.band.expect("only a band has parts"))
    }

    fn bandable(&self) -> &Bandable {
        self.step.bandable.as_ref().expect("only such steps are put in groups")
    }
}

impl fmt::Debug for Shapes<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Shapes({}, {:?})", self.step.origin, self.band)
    }
}
