//! Reads the tables of a FlatBuffer. Whatever is damaged gives `None`.

use std::cell::Cell;

/// A table may be referred to many times, so reading is limited to this multiple of the file.
const MAX_EXPANSION: usize = 64;
const MAX_DEPTH: usize = 100;

pub struct FlatBuffer<'a> {
    bytes: &'a [u8],
    /// How many more may be read.
    allowance: Cell<usize>,
}

/// Its fields go by their positions in the schema.
#[derive(Clone, Copy)]
pub struct Table<'a> {
    file: &'a FlatBuffer<'a>,
    start: usize,
    depth: usize,
}

impl<'a> FlatBuffer<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, allowance: bytes.len().saturating_mul(MAX_EXPANSION).into() }
    }

    pub fn root(&'a self) -> Option<Table<'a>> {
        Some(Table { file: self, start: self.follow(0)?, depth: 0 })
    }

    fn slice(&self, start: usize, len: usize) -> Option<&'a [u8]> {
        self.allowance.set(self.allowance.get().checked_sub(len)?);
        self.bytes.get(start..)?.get(..len)
    }

    fn array<const N: usize>(&self, start: usize) -> Option<[u8; N]> {
        self.slice(start, N)?.try_into().ok()
    }

    fn word(&self, start: usize) -> Option<usize> {
        Some(u32::from_le_bytes(self.array(start)?) as usize)
    }

    /// Where the offset at `start` points.
    fn follow(&self, start: usize) -> Option<usize> {
        Some(start + self.word(start)?)
    }

    /// The bytes of the vector or string at `start`, whose items have `size` each.
    fn vector(&self, start: usize, size: usize) -> Option<&'a [u8]> {
        self.slice(start + 4, self.word(start)? * size)
    }
}

impl<'a> Table<'a> {
    /// Where a field is, or `Some(None)` if it is left out.
    fn locate(self, field: usize) -> Option<Option<usize>> {
        let back = i32::from_le_bytes(self.file.array(self.start)?);
        let layout = self.start.checked_add_signed(-(back as isize))?;
        let entry = |at| Some(usize::from(u16::from_le_bytes(self.file.array(layout + at)?)));
        let at = 4 + 2 * field;
        let offset = if at < entry(0)? { entry(at)? } else { 0 };
        Some((offset != 0).then_some(self.start + offset))
    }

    fn child(self, start: usize) -> Option<Self> {
        (self.depth < MAX_DEPTH).then_some(Self { start, depth: self.depth + 1, ..self })
    }

    pub fn has(self, field: usize) -> Option<bool> {
        Some(self.locate(field)?.is_some())
    }

    /// The little-endian bytes of a number, which is 0 if it is left out.
    pub fn scalar<const N: usize>(self, field: usize) -> Option<[u8; N]> {
        self.locate(field)?.map_or(Some([0; N]), |start| self.file.array(start))
    }

    /// The bytes of a vector of numbers of `size` each. One that is left out is empty.
    pub fn numbers(self, field: usize, size: usize) -> Option<&'a [u8]> {
        self.locate(field)?.map_or(Some(&[]), |at| self.file.vector(self.file.follow(at)?, size))
    }

    pub fn string(self, field: usize) -> Option<&'a [u8]> {
        self.numbers(field, 1)
    }

    /// It must be there.
    pub fn table(self, field: usize) -> Option<Self> {
        self.child(self.file.follow(self.locate(field)??)?)
    }

    pub fn tables(self, field: usize) -> Option<Vec<Self>> {
        self.items(field, |start| self.child(start))
    }

    pub fn strings(self, field: usize) -> Option<Vec<&'a [u8]>> {
        self.items(field, |start| self.file.vector(start, 1))
    }

    fn items<T>(self, field: usize, read: impl Fn(usize) -> Option<T>) -> Option<Vec<T>> {
        let Some(at) = self.locate(field)? else { return Some(Vec::new()) };
        let start = self.file.follow(at)?;
        let positions = (0..self.file.word(start)?).map(|index| start + 4 + 4 * index);
        positions.map(|at| read(self.file.follow(at)?)).collect()
    }
}
