//! Image files as inputs.

use bayplan_graph::ops::{Binary, Gather, ImageSides, Pixels, Reduction};
use bayplan_graph::{Builder, Size};
use bayplan_tensor::{ElementType, Tensor};

use super::arrays::reduce;
use super::{Lowered, Operator, operator};
use crate::node::Node;

pub(super) const OPERATORS: &[Operator] = &[operator("ImageDecoder", 1, &["pixel_format"], decode)
    .note("A file that is damaged, or takes over 512 MiB as pixels, gives an empty image.")];

/// ITU-R 601's shares of red, green and blue, in units of 2⁻¹⁶.
const LUMA: [i32; 3] = [19595, 38470, 7471];

#[derive(Clone, Copy)]
enum Format {
    Rgb,
    Bgr,
    Grey,
}

fn decode(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let formats = [("RGB", Format::Rgb), ("BGR", Format::Bgr), ("Grayscale", Format::Grey)];
    let (file, format) = (node.input(0)?, node.choice("pixel_format", &formats)?);
    let sides = b.add(ImageSides, &[file])?;
    let sides = b.read_sizes(sides)?;
    let rgb = b.add(Pixels { height: sides[0], width: sides[1] }, &[file])?;
    match format {
        Format::Rgb => Ok(rgb),
        Format::Bgr => {
            let order = b.constant(Tensor::new(&[3], &[2_i64, 1, 0])?);
            b.add(Gather { axis: 2 }, &[rgb, order])
        }
        Format::Grey => {
            let (levels, shares) =
                (b.cast(rgb, ElementType::I32)?, b.constant(Tensor::new(&[3], &LUMA)?));
            let parts = b.binary(Binary::Mul, levels, shares)?;
            let sums = reduce(b, Reduction::Sum, parts, [2])?;
            let sums = b.binary_scalar(Binary::Add, sums, 1 << 15)?;
            let grey = b.binary_scalar(Binary::Div, sums, 1 << 16)?;
            let grey = b.cast(grey, ElementType::U8)?;
            b.reshape(grey, vec![sides[0], sides[1], Size::ONE])
        }
    }
}
