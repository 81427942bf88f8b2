//! The elements that some of a dispatch's workgroups touch in each tensor.
//!
//! It is the shader's own arithmetic on what it is given, done on ranges. It may say too much, but
//! never too little.

use std::fmt;
use std::ops::{Add, Div, Mul, Range, Rem};
use std::sync::Arc;

use super::Given;

/// The numbers from `low` to `high`, both included.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Span {
    pub low: i64,
    pub high: i64,
}

impl Span {
    pub fn at(number: i64) -> Self {
        Self { low: number, high: number }
    }

    /// The indices along an axis. An empty one counts as having one.
    pub fn below(len: i64) -> Self {
        Self { low: 0, high: (len - 1).max(0) }
    }

    /// The elements of these runs, which each have `len`.
    pub fn runs_of(self, len: i64) -> Self {
        self * len + Self::below(len)
    }

    /// Each moved to the nearest index along an axis.
    pub fn within(self, len: i64) -> Self {
        let [low, high] = [self.low, self.high].map(|it| it.min(len - 1).max(0));
        Self { low, high }
    }

    pub fn hull(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high) }
    }
}

impl Add for Span {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { low: self.low + other.low, high: self.high + other.high }
    }
}

impl Mul<i64> for Span {
    type Output = Self;

    fn mul(self, factor: i64) -> Self {
        Self::at(self.low * factor).hull(Self::at(self.high * factor))
    }
}

impl Div<i64> for Span {
    type Output = Self;

    fn div(self, divisor: i64) -> Self {
        Self { low: self.low / divisor.max(1), high: self.high / divisor.max(1) }
    }
}

impl Rem<i64> for Span {
    type Output = Self;

    fn rem(self, divisor: i64) -> Self {
        let Self { low, high } = self / divisor;
        if low == high { self + Self::at(-low * divisor) } else { Self::below(divisor) }
    }
}

pub(crate) struct Footprint<'a> {
    given: &'a Given,
    /// By the names under which the shader binds its tensors.
    touched: Vec<(String, Span)>,
}

impl Footprint<'_> {
    /// A number or a stride that the shader is given.
    pub fn number(&self, name: &str) -> i64 {
        self.numbers(name)[0]
    }

    /// The words of a field, as signed numbers.
    pub fn numbers(&self, name: &str) -> Vec<i64> {
        let words = self.given.words(name).expect("the shader is given it");
        words.iter().map(|&word| word.cast_signed().into()).collect()
    }

    /// The start of a field of `Axes`, and each axis's four numbers.
    pub fn axes(&self, name: &str) -> (i64, Vec<[i64; 4]>) {
        let numbers = self.numbers(name);
        (numbers[0], numbers.as_chunks().0[1..].to_vec())
    }

    /// What `walk_NAME` gives for these positions.
    pub fn walk(&self, name: &str, positions: Span) -> Span {
        let (start, axes) = self.axes(name);
        Span::at(start) + offsets(&axes, positions)
    }

    pub fn touch(&mut self, name: &str, elements: Span) {
        self.touched.push((name.to_owned(), elements));
    }

    /// `None` if nothing is known of the name, so that any element may be touched.
    pub fn of(&self, name: &str) -> Option<Span> {
        let own = self.touched.iter().filter(|(own, _)| own == name);
        own.map(|(_, span)| *span).reduce(Span::hull)
    }
}

/// The least and the greatest offset of some positions. `axes` are a walk's.
fn offsets(axes: &[[i64; 4]], positions: Span) -> Span {
    let Some((&[_, stride, ..], inner)) = axes.split_last() else { return Span::at(0) };
    let volume = inner.iter().map(|axis| axis[0]).product::<i64>().max(1);
    let (Span { low: first, high: last }, whole) = (positions / volume, Span::below(volume));
    let part = |outer: Span, own| outer * stride + offsets(inner, own);
    if first == last {
        return part(Span::at(first), positions % volume);
    }
    let head = part(Span::at(first), Span { low: positions.low % volume, ..whole });
    let ends = head.hull(part(Span::at(last), Span { high: positions.high % volume, ..whole }));
    let between = Span { low: first + 1, high: last - 1 };
    if between.low > between.high { ends } else { ends.hull(part(between, whole)) }
}

pub(super) type Items = Arc<dyn Fn(&Footprint<'_>, Span) -> Span + Send + Sync>;
pub(super) type Toucher = Arc<dyn Fn(&mut Footprint<'_>, Span) + Send + Sync>;

/// Finds a shader's footprints. Its main piece says which *items* some workgroups take, such as
/// elements or rows, and each piece says what it touches for those.
#[derive(Clone, Default)]
pub(crate) struct Tracer {
    pub(super) items: Option<Items>,
    pub(super) touchers: Vec<Toucher>,
}

impl Tracer {
    pub fn footprint<'a>(&self, given: &'a Given, groups: Range<usize>) -> Footprint<'a> {
        let mut footprint = Footprint { given, touched: Vec::new() };
        if let Some(items) = &self.items {
            let groups = Span { low: groups.start as i64, high: groups.end as i64 - 1 };
            let items = items(&footprint, groups);
            self.touchers.iter().for_each(|touch| touch(&mut footprint, items));
        }
        footprint
    }
}

impl fmt::Debug for Tracer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tracer").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use bayplan_tensor::shape::Offsets;

    use super::*;
    use crate::shader::Walk;

    #[test]
    fn a_walks_footprint_is_from_its_least_offset_to_its_greatest() {
        let (shape, start) = ([3, 4, 5], 100);
        for strides in [[20, 5, 1], [1, 15, 3], [-30, 0, 2], [7, -21, -1]] {
            let given = Given::default().walk("x", Walk::new(&shape, &strides, start));
            let footprint = Footprint { given: &given, touched: Vec::new() };
            let all = Vec::from_iter(Offsets::new(&shape, &strides, start));
            for (low, high) in (0..60).flat_map(|low| (low..60).map(move |high| (low, high))) {
                let expected = all[low..=high].iter().map(|&it| Span::at(it as i64));
                let found = footprint.walk("x", Span { low: low as i64, high: high as i64 });
                assert_eq!(Some(found), expected.reduce(Span::hull));
            }
        }
    }
}
