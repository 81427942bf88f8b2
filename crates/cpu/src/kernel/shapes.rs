//! The shapes that a kernel sees: a step's own, or those of one of its bands.

use bayplan_graph::ops::Window;
use bayplan_graph::size::SizeValues;
use bayplan_tensor::shape::Dims;

use crate::bands::{Band, Bandable, Part};
use crate::program::Step;

#[derive(Clone, Copy)]
pub(crate) struct Shapes<'a> {
    pub step: &'a Step,
    pub sizes: &'a SizeValues,
    pub band: Option<Band>,
}

impl<'a> Shapes<'a> {
    pub fn of(step: &'a Step, sizes: &'a SizeValues) -> Self {
        Self { step, sizes, band: None }
    }

    pub fn in_band(self, band: Band) -> Self {
        Self { band: Some(band), ..self }
    }

    pub fn whole(self) -> Self {
        Self { band: None, ..self }
    }

    pub fn operand(&self, position: usize) -> Dims {
        match self.band {
            Some(_) => self.part(position).shape,
            None => self.sizes.dims(&self.step.operands[position].ty.shape),
        }
    }

    pub fn result(&self) -> Dims {
        match self.band {
            Some(_) => self.result_part().shape,
            None => self.sizes.dims(&self.step.result.ty.shape),
        }
    }

    /// The padding before and after a spatial axis of the first operand.
    pub fn padding(&self, window: &Window, axis: usize) -> [usize; 2] {
        match self.band {
            Some(band) if axis == 0 => self.bandable().slide(self.whole(), band).1,
            _ => [window.before[axis], window.after[axis]].map(|it| self.sizes.get(it) as usize),
        }
    }
}

/// For steps that can run in bands.
impl Shapes<'_> {
    /// The shape that is cut into bands.
    pub fn frame(&self) -> Dims {
        if self.bandable().is_to_planes { self.whole().operand(0) } else { self.whole().result() }
    }

    pub fn part(&self, position: usize) -> Part {
        self.bandable().part(self.whole(), self.band.expect("a part is of a band"), position)
    }

    pub fn result_part(&self) -> Part {
        let (mut shape, band) = (self.whole().result(), self.band.expect("a part is of a band"));
        let row_bytes = shape[2..].iter().product::<usize>() * self.step.result.element_bytes();
        let [start, end] = if self.bandable().is_to_planes { [0, shape[1]] } else { band.rows };
        let image_bytes = Some(shape[1] * row_bytes);
        (shape[0], shape[1]) = (1, end - start);
        Part { shape, image_bytes, bytes: start * row_bytes..end * row_bytes }
    }

    pub fn bandable(&self) -> &Bandable {
        self.step.bandable.as_ref().expect("only such steps are put in groups")
    }
}
