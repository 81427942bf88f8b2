//! NumPy's `.npy` format.

use std::io::{self, Read, Write};

use half::f16;
use npyz::{AutoSerialize, DType, Endianness, NpyHeader, Order, TypeChar, WriterBuilder};

use super::invalid;
use crate::scalar::{self, ReadScalars};
use crate::shape::{self, Dims, Offsets};
use crate::{ElementType, Tensor, TensorView};

/// The limit that NumPy itself sets.
const MAX_HEADER_BYTES: usize = 10_000;

/// What a file says of its elements.
#[derive(Clone, Copy, Debug)]
pub struct Header {
    pub element: ElementType,
    pub shape: Dims,
    /// Whether the first axis is the one whose neighbours are next to each other.
    pub is_fortran: bool,
    is_big_endian: bool,
}

impl Header {
    pub fn read(reader: &mut impl Read) -> io::Result<Self> {
        let header = read_header(reader)
            .map_err(|error| invalid(format!("not a valid .npy file: {error}")))?;
        let (element, endianness) = element_type(&header.dtype()).ok_or_else(|| {
            invalid(format!("expected numbers or bools, found dtype {}", header.dtype().descr()))
        })?;
        let shape: Vec<usize> = header.shape().iter().map(|&len| len as usize).collect();
        shape::byte_len(element, &shape).map_err(invalid)?;
        Ok(Self {
            element,
            shape: shape.into_iter().collect(),
            is_fortran: header.order() == Order::Fortran,
            is_big_endian: endianness == Endianness::Big,
        })
    }

    /// Fails if the elements take more than so many bytes.
    pub fn check_len(&self, bytes: u64) -> io::Result<()> {
        let needed = self.shape.iter().product::<usize>() * self.element.bytes();
        if needed as u64 > bytes { Err(self.cut_short()) } else { Ok(()) }
    }

    /// For whole elements as they were read.
    pub fn fix_byte_order(&self, bytes: &mut [u8]) {
        if self.is_big_endian {
            bytes.chunks_exact_mut(self.element.bytes()).for_each(<[u8]>::reverse);
        }
    }

    fn cut_short(&self) -> io::Error {
        let (element, shape) = (self.element, &self.shape[..]);
        invalid(format!("the file is cut short: its header promises {element}{shape:?}"))
    }
}

/// Reads one array, in either byte order and either axis order.
///
/// The reader holds at most `most_bytes`, so a header that promises more allocates nothing.
pub fn read(mut reader: impl Read, most_bytes: u64) -> io::Result<Tensor> {
    let header = Header::read(&mut reader)?;
    header.check_len(most_bytes)?;
    let mut shape = header.shape;
    if header.is_fortran {
        shape.reverse();
    }
    let mut tensor = Tensor::zeros(header.element, &shape).map_err(invalid)?;
    let bytes = tensor.view_mut().bytes;
    reader.read_exact(bytes).map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => header.cut_short(),
        _ => error,
    })?;
    header.fix_byte_order(bytes);
    if header.is_fortran { reverse_axes(tensor.view()) } else { Ok(tensor) }
}

/// NumPy has no `bf16`, so that is widened to `f32`, which loses nothing.
pub fn stored_type(element: ElementType) -> ElementType {
    if element == ElementType::BF16 { ElementType::F32 } else { element }
}

/// Writes one array, as its [`stored_type`].
pub fn write(mut writer: impl Write, tensor: TensorView<'_>) -> io::Result<()> {
    writer.write_all(&header(tensor.element, &tensor.shape)?)?;
    let stored = stored_type(tensor.element);
    if stored == tensor.element {
        return writer.write_all(tensor.bytes);
    }
    let values = (0..tensor.len()).map(|index| tensor.get(index));
    writer.write_all(scalar::collect(stored, &tensor.shape, values).map_err(invalid)?.view().bytes)
}

/// What comes before the row-major elements, which are of the [`stored_type`].
pub fn header(element: ElementType, shape: &[usize]) -> io::Result<Vec<u8>> {
    match element {
        ElementType::F32 | ElementType::BF16 => header_of::<f32>(shape),
        ElementType::F64 => header_of::<f64>(shape),
        ElementType::F16 => header_of::<f16>(shape),
        ElementType::I8 => header_of::<i8>(shape),
        ElementType::I16 => header_of::<i16>(shape),
        ElementType::I32 => header_of::<i32>(shape),
        ElementType::I64 => header_of::<i64>(shape),
        ElementType::U8 => header_of::<u8>(shape),
        ElementType::U16 => header_of::<u16>(shape),
        ElementType::U32 => header_of::<u32>(shape),
        ElementType::U64 => header_of::<u64>(shape),
        ElementType::Bool => header_of::<bool>(shape),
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

fn header_of<T: AutoSerialize>(shape: &[usize]) -> io::Result<Vec<u8>> {
    let (shape, mut bytes): (Vec<_>, _) =
        (shape.iter().map(|&len| len as u64).collect(), Vec::new());
    let options = npyz::WriteOptions::<T>::new().default_dtype().shape(&shape);
    drop(options.writer(&mut bytes).begin_nd()?);
    Ok(bytes)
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
