//! Tensors of strings. A graph sees one as two tensors: a text, and a *span* of it for each element.

use std::fmt;
use std::sync::Arc;

use crate::error::Cause;
use crate::{Tensor, TensorError, TensorView};

/// The most bytes that the strings of one tensor may have together.
pub const MAX_TEXT_BYTES: usize = i32::MAX as usize;
/// A span is an `i64` of its start times this, plus its length. So 0 is an empty string.
pub const SPAN_START: i64 = 1 << 32;

/// A row-major tensor of UTF-8 strings. Clones share it.
#[derive(Clone)]
pub struct Strings(Arc<[Tensor; 2]>);

impl Strings {
    /// Copies `items`. Fails unless `shape` has that many elements, or if they have 2 GiB together.
    pub fn new(
        shape: &[usize],
        items: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self, TensorError> {
        let (mut spans, mut text) = (Vec::new(), String::new());
        for item in items {
            let item = item.as_ref();
            if text.len() + item.len() > MAX_TEXT_BYTES {
                return Err(Cause::TooMuchText.into());
            }
            spans.push(span(text.len(), item.len()));
            text += item;
        }
        Ok(Self(Arc::new([
            Tensor::new(shape, &spans)?,
            Tensor::new(&[text.len()], text.as_bytes())?,
        ])))
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        self.0[0].shape()
    }

    /// The elements, in row-major order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> + Clone {
        let [spans, text] = parts(self);
        let spans = spans.as_slice::<i64>().expect("`new` made them").iter();
        spans.map(move |&span| read(text.as_bytes(), span).expect("`new` made it"))
    }
}

pub fn span(start: usize, len: usize) -> i64 {
    start as i64 * SPAN_START + len as i64
}

pub fn read(text: &[u8], span: i64) -> Result<&str, TensorError> {
    let (start, len) = ((span / SPAN_START) as usize, span as u32 as usize);
    let bytes = text.get(start..).and_then(|rest| rest.get(..len));
    bytes.and_then(|it| str::from_utf8(it).ok()).ok_or_else(|| Cause::NotText.into())
}

/// The spans and the text.
pub fn parts(strings: &Strings) -> [TensorView<'_>; 2] {
    strings.0.each_ref().map(Tensor::view)
}

/// Copies only what the spans refer to.
pub fn from_parts(spans: TensorView<'_>, text: &[u8]) -> Result<Strings, TensorError> {
    let items = spans.as_slice::<i64>()?.iter().map(|&span| read(text, span));
    Strings::new(spans.shape(), items.collect::<Result<Vec<_>, _>>()?)
}

impl PartialEq for Strings {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl fmt::Debug for Strings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "string{:?}", self.shape())
    }
}
