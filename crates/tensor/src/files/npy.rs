//! NumPy's `.npy` format.

use std::io::{self, Read, Write};

use half::f16;
use npyz::{AutoSerialize, DType, Endianness, NpyHeader, Order, TypeChar, WriterBuilder};

use super::invalid;
use crate::scalar::{self, ReadScalars};
use crate::shape::{self, Offsets};
use crate::{Element, ElementType, Tensor, TensorView};

/// The limit that NumPy itself sets.
const MAX_HEADER_BYTES: usize = 10_000;

/// Reads one array, in either byte order and either axis order.
///
/// The reader holds at most `most_bytes`, so a header that promises more allocates nothing.
pub fn read(mut reader: impl Read, most_bytes: u64) -> io::Result<Tensor> {
    let header = read_header(&mut reader)
        .map_err(|error| invalid(format!("not a valid .npy file: {error}")))?;
    let (element, endianness) = element_type(&header.dtype()).ok_or_else(|| {
        invalid(format!("expected numbers or bools, found dtype {}", header.dtype().descr()))
    })?;
    let mut shape: Vec<usize> = header.shape().iter().map(|&len| len as usize).collect();
    let is_fortran = header.order() == Order::Fortran;
    if is_fortran {
        shape.reverse();
    }

    let cut_short = || {
        invalid(format!("the file is cut short: its header promises {element}{:?}", header.shape()))
    };
    if shape::byte_len(element, &shape).map_err(invalid)? as u64 > most_bytes {
        return Err(cut_short());
    }
    let mut tensor = Tensor::zeros(element, &shape).map_err(invalid)?;
    let bytes = tensor.view_mut().bytes;
    reader.read_exact(bytes).map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => cut_short(),
        _ => error,
    })?;
    if endianness == Endianness::Big {
        bytes.chunks_exact_mut(element.bytes()).for_each(<[u8]>::reverse);
    }
    if is_fortran { reverse_axes(tensor.view()) } else { Ok(tensor) }
}

/// Writes one array. NumPy has no `bf16`, so that is widened to `f32`, which loses nothing.
pub fn write(writer: impl Write, tensor: TensorView<'_>) -> io::Result<()> {
    match tensor.element {
        ElementType::F32 => write_as::<f32>(writer, tensor),
        ElementType::F64 => write_as::<f64>(writer, tensor),
        ElementType::F16 => write_as::<f16>(writer, tensor),
        ElementType::I8 => write_as::<i8>(writer, tensor),
        ElementType::I16 => write_as::<i16>(writer, tensor),
        ElementType::I32 => write_as::<i32>(writer, tensor),
        ElementType::I64 => write_as::<i64>(writer, tensor),
        ElementType::U8 => write_as::<u8>(writer, tensor),
        ElementType::U16 => write_as::<u16>(writer, tensor),
        ElementType::U32 => write_as::<u32>(writer, tensor),
        ElementType::U64 => write_as::<u64>(writer, tensor),
        ElementType::Bool => write_as::<bool>(writer, tensor),
        ElementType::BF16 => {
            let values = (0..tensor.len()).map(|index| tensor.get(index));
            let wide = scalar::collect(ElementType::F32, &tensor.shape, values).map_err(invalid)?;
            write_as::<f32>(writer, wide.view())
        }
    }
}

/// Screens the header first: `npyz` takes exponential time on nested brackets, and multiplies the
/// lengths unchecked.
fn read_header(reader: &mut impl Read) -> io::Result<NpyHeader> {
    let mut bytes = vec![0; 8];
    reader.read_exact(&mut bytes)?;
    if bytes.starts_with(b"\x93NUMPY") {
        let mut len = [0; 4];
        let field = &mut len[..if bytes[6] == 1 { 2 } else { 4 }];
        reader.read_exact(field)?;
        bytes.extend(&*field);
        let len = u32::from_le_bytes(len) as usize;
        if len > MAX_HEADER_BYTES {
            return Err(invalid(format!(
                "its header is over the limit of {MAX_HEADER_BYTES} bytes"
            )));
        }
        let mut text = vec![0; len];
        reader.read_exact(&mut text)?;
        if text.iter().filter(|byte| b"{[(".contains(byte)).count() > 2 {
            return Err(invalid("expected a plain array, found records or a nested header"));
        }
        // This many bits are enough for the product of all the header's numbers.
        let numbers = text.split(|byte| !byte.is_ascii_digit()).map(String::from_utf8_lossy);
        let bits: f64 =
            numbers.filter_map(|number| number.parse().ok()).map(|n: f64| n.max(1.0).log2()).sum();
        if bits > 63.0 {
            return Err(invalid("its shape is over the limit of a tensor's size"));
        }
        bytes.extend(text);
    }
    NpyHeader::from_reader(&bytes[..])
}

fn write_as<T: Element + AutoSerialize>(
    writer: impl Write,
    tensor: TensorView<'_>,
) -> io::Result<()> {
    let shape: Vec<u64> = tensor.shape.iter().map(|&len| len as u64).collect();
    let options = npyz::WriteOptions::<T>::new().default_dtype().shape(&shape);
    let mut writer = options.writer(writer).begin_nd()?;
    writer.extend(tensor.as_slice::<T>().map_err(invalid)?.iter().copied())?;
    writer.finish()
}

fn element_type(dtype: &DType) -> Option<(ElementType, Endianness)> {
    let DType::Plain(plain) = dtype else { return None };
    let element = match (plain.type_char(), plain.size_field()) {
        (TypeChar::Float, 2) => ElementType::F16,
        (TypeChar::Float, 4) => ElementType::F32,
        (TypeChar::Float, 8) => ElementType::F64,
        (TypeChar::Int, 1) => ElementType::I8,
        (TypeChar::Int, 2) => ElementType::I16,
        (TypeChar::Int, 4) => ElementType::I32,
        (TypeChar::Int, 8) => ElementType::I64,
        (TypeChar::Uint, 1) => ElementType::U8,
        (TypeChar::Uint, 2) => ElementType::U16,
        (TypeChar::Uint, 4) => ElementType::U32,
        (TypeChar::Uint, 8) => ElementType::U64,
        (TypeChar::Bool, 1) => ElementType::Bool,
        _ => return None,
    };
    Some((element, plain.endianness()))
}

fn reverse_axes(tensor: TensorView<'_>) -> io::Result<Tensor> {
    let (mut shape, mut strides) = (tensor.shape, shape::strides(&tensor.shape));
    shape.reverse();
    strides.reverse();
    let values = Offsets::new(&shape, &strides, 0).map(|offset| tensor.get(offset));
    scalar::collect(tensor.element, &shape, values).map_err(invalid)
}
