//! What a dispatch is given: the fields of its shader's `struct Given`, by name.

use std::borrow::Cow;
use std::fmt::Write;

use bayplan_tensor::shape::MAX_RANK;

const VECTOR_WORDS: usize = 4;
const AXES_WORDS: usize = VECTOR_WORDS * (1 + MAX_RANK);

/// A way from a row-major position to an element's offset. A field of this type comes with a
/// function, `walk_NAME(position)`.
#[derive(Clone, Debug)]
pub(crate) struct Walk {
    start: usize,
    /// Lengths and strides, innermost first. Each costs a division, so neighbours are merged.
    axes: Vec<(usize, isize)>,
}

impl Walk {
    pub fn new(shape: &[usize], strides: &[isize], start: usize) -> Self {
        let mut axes: Vec<(usize, isize)> = Vec::new();
        for (&len, &stride) in shape.iter().zip(strides).rev().filter(|(len, _)| **len != 1) {
            match axes.last_mut() {
                Some((inner, step)) if step.wrapping_mul(*inner as isize) == stride => {
                    *inner = inner.wrapping_mul(len);
                }
                _ => axes.push((len, stride)),
            }
        }
        Self { start, axes }
    }
}

/// Numbers wrap to 32 bits, as offsets do in a shader, so a negative stride needs no sign.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Given(Vec<(Cow<'static, str>, Vec<u32>)>);

impl Given {
    pub fn number(self, name: impl Into<Cow<'static, str>>, value: usize) -> Self {
        self.set(name, vec![value as u32])
    }

    pub fn stride(self, name: impl Into<Cow<'static, str>>, value: isize) -> Self {
        self.set(name, vec![value as u32])
    }

    pub fn vector(self, name: &'static str, values: [usize; 4]) -> Self {
        self.set(name, values.map(|value| value as u32).into())
    }

    pub fn walk(self, name: impl Into<Cow<'static, str>>, walk: Walk) -> Self {
        let axes = walk.axes.iter().map(|&(len, stride)| [len as isize, stride, 0, 0]);
        self.axes(name, walk.start, axes)
    }

    /// Four numbers for each axis, innermost first.
    pub fn axes(
        self,
        name: impl Into<Cow<'static, str>>,
        start: usize,
        axes: impl ExactSizeIterator<Item = [isize; 4]>,
    ) -> Self {
        let head = [start as u32, axes.len() as u32, 0, 0];
        self.set(name, head.into_iter().chain(axes.flatten().map(|it| it as u32)).collect())
    }

    /// It replaces what the field had.
    fn set(mut self, name: impl Into<Cow<'static, str>>, words: Vec<u32>) -> Self {
        self.0.push((name.into(), words));
        self
    }

    pub(super) fn words(&self, name: &str) -> Option<&[u32]> {
        self.0.iter().rfind(|(own, _)| own == name).map(|(_, words)| &words[..])
    }
}

/// The fields of one shader.
#[derive(Debug, Default)]
pub(crate) struct Fields {
    /// Each with its type and its first word.
    all: Vec<(String, String, usize)>,
    words: usize,
}

impl Fields {
    /// Takes a line `name: type,`, or a comment.
    pub(super) fn declare(&mut self, line: &str) {
        let code = line.split("//").next().unwrap_or_default().trim().trim_end_matches(',');
        let Some((name, ty)) = code.split_once(": ") else { return };
        let words = match ty {
            "u32" | "Start" => 1,
            "vec4i" => VECTOR_WORDS,
            "Walk" | "Axes" => AXES_WORDS,
            _ => unreachable!("a shader cannot be given `{ty}`"),
        };
        let first = self.words.next_multiple_of(words.min(VECTOR_WORDS));
        self.all.push((name.to_owned(), ty.to_owned(), first));
        self.words = first + words;
    }

    pub(super) fn to_wgsl(&self) -> String {
        let members: String =
            self.all.iter().map(|(name, ty, _)| format!("{name}: {ty}, ")).collect();
        let mut text = format!(
            "struct Axes {{ start: u32, rank: u32, axes: array<vec4u, {MAX_RANK}> }}
alias Walk = Axes;
alias Start = u32;
struct Given {{ {members}}}
@group(0) @binding(0) var<uniform> given: Given;
"
        );
        for (name, ..) in self.all.iter().filter(|(_, ty, _)| ty == "Walk") {
            let _ = writeln!(
                text,
                "fn walk_{name}(position: u32) -> u32 {{
    var left = position;
    var offset = given.{name}.start;
    var axis = given.{name}.axes[0];
    for (var next = 1u; next < given.{name}.rank; next++) {{
        offset += left % axis.x * axis.y;
        left /= axis.x;
        axis = given.{name}.axes[next];
    }}
    return offset + left * axis.y;
}}"
            );
        }
        text
    }

    pub fn bytes(&self) -> usize {
        self.words.next_multiple_of(VECTOR_WORDS) * size_of::<u32>()
    }

    /// Fills the struct, whose words must be zeros. `given` may have more than it takes, and may
    /// leave out a `Start`.
    pub fn fill(&self, given: &Given, words: &mut [u32]) {
        for (name, ty, first) in &self.all {
            let found = given.words(name).or((ty == "Start").then_some(&[]));
            let values = found.unwrap_or_else(|| panic!("the kernel does not give `{name}`"));
            words[*first..][..values.len()].copy_from_slice(values);
        }
    }
}
