//! Decodes an image file, in two steps: one measures it, and the other gives its pixels.

use bayplan_tensor::files::pixels;
use bayplan_tensor::{ElementType, TensorView, TensorViewMut};

use super::typing::exactly;
use super::{Operator, Typing, Visitor};
use crate::size::SizeValues;
use crate::{Invalid, Size, TensorType, ensure};

fn file<'a>(inputs: &[&'a TensorType]) -> Result<&'a TensorType, Invalid> {
    let [file] = exactly(inputs)?;
    ensure!(file.element == ElementType::U8 && file.rank() == 1, "expected bytes, found {file}");
    Ok(file)
}

/// The height and the width, which are 0 for a file that cannot be decoded.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ImageSides;

impl Operator for ImageSides {
    fn attributes(&mut self, _: &mut Visitor<'_>) {}

    fn infer(&self, inputs: &[&TensorType], _: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        file(inputs)?;
        Ok(TensorType { element: ElementType::I64, shape: vec![Size::Fixed(2)] })
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        output: TensorViewMut<'_>,
        _: &SizeValues,
    ) -> Result<(), Invalid> {
        let image = pixels::decode(inputs[0].as_bytes()).unwrap_or_default();
        output.into_slice()?.copy_from_slice(&[image.height(), image.width()].map(i64::from));
        Ok(())
    }
}

/// Red, green and blue, along the last axis.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Pixels {
    pub height: Size,
    pub width: Size,
}

impl Operator for Pixels {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        visit("height", &mut self.height);
        visit("width", &mut self.width);
    }

    fn infer(&self, inputs: &[&TensorType], cx: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        cx.require_lengths(&[self.height, self.width])?;
        Ok(file(inputs)?.with_shape(vec![self.height, self.width, Size::Fixed(3)]))
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        mut output: TensorViewMut<'_>,
        _: &SizeValues,
    ) -> Result<(), Invalid> {
        let (image, levels) =
            (pixels::decode(inputs[0].as_bytes()).unwrap_or_default(), output.as_mut_bytes());
        ensure!(image.len() == levels.len(), "the image is not as large as it was measured");
        levels.copy_from_slice(&image);
        Ok(())
    }
}
