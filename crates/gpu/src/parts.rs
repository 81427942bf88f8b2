//! Cuts a dispatch whose tensors are larger than a binding into several, which each bind a part.
//!
//! Each takes as many of the workgroups as have their footprints within the limit. The shader
//! counts elements as before, and subtracts where its part begins.

use std::ops::Range;

use bayplan_graph::size::SizeValues;
use bayplan_tensor::shape::element_bytes;

use crate::device::BINDING_ALIGNMENT;
use crate::kernel::{Dispatch, Launch};
use crate::shader::{Coverage, LargeBinding, Span};

/// A dispatch that needs more parts would leave the GPU idle for most of its time.
const MAX_PARTS: usize = 4096;

/// What cannot be bound, whole or in parts.
pub(crate) struct Misfit {
    pub subject: String,
    pub bytes: usize,
}

/// `coverage` is that of the kernel's shader at a position.
pub(crate) fn fit<'a>(
    mut launch: Launch,
    coverage: impl Fn(usize) -> &'a Coverage,
    sizes: &SizeValues,
    limit: usize,
) -> Result<Launch, Misfit> {
    if launch.scratch_bytes > limit {
        return Err(Misfit { subject: "its scratch".to_owned(), bytes: launch.scratch_bytes });
    }
    let mut most_parts = 1;
    for whole in std::mem::take(&mut launch.dispatches) {
        let coverage = coverage(whole.shader);
        let measure = |it: &'a LargeBinding| {
            (it, sizes.dims(&it.ty.shape).iter().fold(1, |all, &len| len.saturating_mul(all)))
        };
        let oversize = (coverage.large.iter().map(measure))
            .filter(|(it, len)| len.saturating_mul(element_bytes(it.ty.element)) > limit);
        let oversize: Vec<_> = oversize.collect();
        if oversize.is_empty() || whole.groups == 0 {
            launch.dispatches.push(whole);
            continue;
        }
        let parts = Cutter { whole: &whole, coverage, oversize: &oversize, limit }.parts();
        let parts = parts.map_err(|position| {
            let (LargeBinding { ty, .. }, len) = oversize[position];
            let subject = format!("{}{:?}", ty.element, &sizes.dims(&ty.shape)[..]);
            Misfit { subject, bytes: len.saturating_mul(element_bytes(ty.element)) }
        })?;
        most_parts = most_parts.max(parts.len());
        launch.dispatches.extend(parts);
    }
    if most_parts > 1 {
        launch.note(&format!("bound in {most_parts} parts"));
    }
    Ok(launch)
}

struct Cutter<'a> {
    whole: &'a Dispatch,
    coverage: &'a Coverage,
    /// Each with the number of its elements.
    oversize: &'a [(&'a LargeBinding, usize)],
    limit: usize,
}

impl Cutter<'_> {
    /// It fails with the position of a tensor of which a workgroup touches too much.
    fn parts(&self) -> Result<Vec<Dispatch>, usize> {
        let (mut parts, mut first) = (Vec::new(), 0);
        while first < self.whole.groups {
            let mut starts = self.starts(first..first + 1)?;
            let (mut end, mut too_far) = (first + 1, self.whole.groups + 1);
            while end + 1 < too_far {
                let middle = end.midpoint(too_far);
                match self.starts(first..middle) {
                    Ok(own) => (starts, end) = (own, middle),
                    Err(position) if parts.len() + 1 == MAX_PARTS => return Err(position),
                    Err(_) => too_far = middle,
                }
            }
            parts.push(self.part(first..end, &starts));
            first = end;
        }
        Ok(parts)
    }

    /// For each of the tensors, the byte from which a binding has all that `groups` touch.
    fn starts(&self, groups: Range<usize>) -> Result<Vec<usize>, usize> {
        let footprint = self.coverage.tracer.footprint(&self.whole.given, groups);
        let start = |&(binding, len): &(&LargeBinding, usize)| {
            let spans: Option<Vec<_>> = binding.names.iter().map(|it| footprint.of(it)).collect();
            let Span { low, high } = spans?.into_iter().reduce(Span::hull)?.within(len as i64);
            let [start, end] =
                [low, high + 1].map(|it| it as usize * element_bytes(binding.ty.element));
            let start = start - start % BINDING_ALIGNMENT;
            (end.next_multiple_of(binding.entry_bytes) - start <= self.limit).then_some(start)
        };
        self.oversize.iter().enumerate().map(|(position, it)| start(it).ok_or(position)).collect()
    }

    fn part(&self, groups: Range<usize>, starts: &[usize]) -> Dispatch {
        let mut given = self.whole.given.clone();
        let bindings = self.oversize.iter().map(|(binding, _)| binding).zip(starts);
        for (binding, start) in bindings.clone() {
            given = given.number(binding.start_field.clone(), start / binding.entry_bytes);
        }
        Dispatch {
            shader: self.whole.shader,
            groups: groups.len(),
            given: given.number("first_group", groups.start).number("groups", groups.end),
            starts: bindings.map(|(binding, &start)| (binding.position, start)).collect(),
        }
    }
}
