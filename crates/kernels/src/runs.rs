//! Walks strided operands alongside a row-major output, in runs that are as long as possible.

use tinyvec::ArrayVec;

use crate::MAX_RANK;

/// One axis of the output, and how far each of `N` operands steps along it.
#[derive(Clone, Copy)]
pub(crate) struct Axis<const N: usize> {
    pub len: usize,
    pub strides: [isize; N],
}

impl<const N: usize> Default for Axis<N> {
    fn default() -> Self {
        Self { len: 1, strides: [0; N] }
    }
}

/// The output's axes, innermost first, with neighbours merged wherever every operand allows it.
pub(crate) struct Runs<const N: usize>(ArrayVec<[Axis<N>; MAX_RANK]>);

impl<const N: usize> Runs<N> {
    pub fn new(shape: &[usize], strides: [&[isize]; N]) -> Self {
        let mut axes = ArrayVec::<[Axis<N>; MAX_RANK]>::new();
        for (axis, &len) in shape.iter().enumerate().rev().filter(|(_, len)| **len != 1) {
            let strides = strides.map(|strides| strides[axis]);
            match axes.last_mut() {
                Some(inner) if inner.strides.map(|step| step * inner.len as isize) == strides => {
                    inner.len *= len;
                }
                _ => axes.push(Axis { len, strides }),
            }
        }
        Self(axes)
    }

    /// The same where each run is one element, if all runs lie on such a grid.
    pub fn of_whole_runs(&self) -> Option<Self> {
        let (inner, outer) = self.0.split_first()?;
        let len = inner.len as isize;
        let fits = inner.strides == [1; N]
            && outer.iter().flat_map(|it| it.strides).all(|it| it % len == 0);
        let coarse =
            |axis: &Axis<N>| Axis { len: axis.len, strides: axis.strides.map(|it| it / len) };
        fits.then(|| Self(outer.iter().map(coarse).collect()))
    }

    /// The axis that is `depth` away from the innermost, or one of length 1 if there is none.
    pub fn axis(&self, depth: usize) -> Axis<N> {
        self.0.get(depth).copied().unwrap_or_default()
    }

    /// Each operand's offset for the output's element at `position`.
    #[inline(always)]
    pub fn offsets(&self, mut position: usize) -> [isize; N] {
        let mut offsets = [0; N];
        for axis in &self.0 {
            let index = (position % axis.len) as isize;
            position /= axis.len;
            offsets =
                std::array::from_fn(|operand| offsets[operand] + index * axis.strides[operand]);
        }
        offsets
    }

    /// Calls `visit` on each part of `chunk` that lies in one plane of the two innermost axes. The chunk
    /// must begin and end with whole runs.
    #[inline(always)]
    pub fn for_each_plane<T>(
        &self,
        mut start: usize,
        mut rest: &mut [T],
        mut visit: impl FnMut([isize; N], &mut [T]),
    ) {
        let [inner, outer, stack] = [0, 1, 2].map(|depth| self.axis(depth));
        let plane_len = inner.len * outer.len;
        // Planes may be tiny, so it divides once for each stack of them.
        while !rest.is_empty() {
            let mut skipped = start % plane_len;
            let (mut corner, mut first) = (self.offsets(start - skipped), self.offsets(start));
            for _ in start / plane_len % stack.len..stack.len {
                let (plane, after) = rest.split_at_mut((plane_len - skipped).min(rest.len()));
                visit(first, plane);
                corner = std::array::from_fn(|n| corner[n] + stack.strides[n]);
                (start, skipped, first, rest) = (start + plane.len(), 0, corner, after);
                if rest.is_empty() {
                    break;
                }
            }
        }
    }

    /// Calls `visit` on each run of `chunk`, which begins at `start` in the output.
    #[inline(always)]
    pub fn for_each<T>(
        &self,
        start: usize,
        chunk: &mut [T],
        mut visit: impl FnMut([isize; N], &mut [T]),
    ) {
        let (inner, outer) = (self.axis(0), self.axis(1));
        let (mut position, mut rest) = (start, chunk);
        // Dividing is slow, so it is done once for each plane of the two innermost axes.
        while !rest.is_empty() {
            let mut skipped = position % inner.len;
            let mut offsets = self.offsets(position - skipped);
            for _ in position / inner.len % outer.len..outer.len {
                let (run, after) = rest.split_at_mut((inner.len - skipped).min(rest.len()));
                visit(
                    std::array::from_fn(|n| offsets[n] + skipped as isize * inner.strides[n]),
                    run,
                );
                offsets = std::array::from_fn(|n| offsets[n] + outer.strides[n]);
                (position, skipped, rest) = (position + run.len(), 0, after);
                if rest.is_empty() {
                    break;
                }
            }
        }
    }
}
