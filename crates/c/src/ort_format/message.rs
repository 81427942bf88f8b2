//! Writes a protobuf message.

const VARINT: u64 = 0;
const DELIMITED: u64 = 2;
const FIXED_32: u64 = 5;

/// Each method appends a field with that tag.
#[derive(Default)]
pub struct Message(pub Vec<u8>);

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Message {
    fn varint(mut self, mut value: u64) -> Self {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
        self
    }

    fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub fn integer(self, tag: u64, value: impl Into<i64>) -> Self {
        self.varint(tag << 3 | VARINT).varint(value.into() as u64)
    }

    /// `bytes` holds little-endian `i64`.
    pub fn integers(self, tag: u64, bytes: &[u8]) -> Self {
        let values = bytes.as_chunks().0.iter();
        values.fold(self, |message, &value| message.integer(tag, i64::from_le_bytes(value)))
    }

    /// `bytes` holds little-endian `f32`.
    pub fn floats(self, tag: u64, bytes: &[u8]) -> Self {
        bytes.chunks(4).fold(self, |message, value| message.varint(tag << 3 | FIXED_32).raw(value))
    }

    /// A string, or another message.
    pub fn bytes(self, tag: u64, bytes: impl AsRef<[u8]>) -> Self {
        let bytes = bytes.as_ref();
        self.varint(tag << 3 | DELIMITED).varint(bytes.len() as u64).raw(bytes)
    }

    /// A repeated field, with what `convert` makes of each item.
    pub fn each<T, B: AsRef<[u8]>>(
        self,
        tag: u64,
        items: Vec<T>,
        convert: impl Fn(T) -> Option<B>,
    ) -> Option<Self> {
        items.into_iter().try_fold(self, |message, item| Some(message.bytes(tag, convert(item)?)))
    }
}
