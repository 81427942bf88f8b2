//! The geometry of a window that slides over channels-last images.

use std::ops::Range;

/// One spatial axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    pub input: usize,
    pub output: usize,
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub before: usize,
    pub after: usize,
}

/// A three-dimensional window. In one of fewer dimensions, the first axes are [`Axis::FLAT`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub z: Axis,
    pub y: Axis,
    pub x: Axis,
}

impl Axis {
    pub const FLAT: Self =
        Self { input: 1, output: 1, kernel: 1, stride: 1, dilation: 1, before: 0, after: 0 };

    /// Whether each output reads just the input at its own position.
    pub(crate) fn is_pointwise(&self) -> bool {
        (self.kernel, self.stride, self.before, self.after) == (1, 1, 0, 0)
    }

    /// The taps of the window at output position `at` that fall on the input.
    #[inline]
    pub(crate) fn taps(&self, at: usize) -> Range<usize> {
        let start = at * self.stride;
        self.taps_within(self.before.saturating_sub(start))
            ..self.taps_within((self.before + self.input).saturating_sub(start))
    }

    /// How many of a window's taps lie in its first `len` positions.
    #[inline]
    fn taps_within(&self, len: usize) -> usize {
        match self.dilation {
            1 => len.min(self.kernel),
            _ => len.div_ceil(self.dilation).min(self.kernel),
        }
    }

    /// The output positions at which `tap` falls on the input.
    #[inline]
    pub(crate) fn positions_with(&self, tap: usize) -> Range<usize> {
        let first = |end: usize| match (end.saturating_sub(tap * self.dilation), self.stride) {
            (room, 1) => room.min(self.output),
            (room, stride) => room.div_ceil(stride).min(self.output),
        };
        first(self.before)..first(self.before + self.input)
    }

    /// The output positions whose windows lie inside the input.
    pub(crate) fn whole_windows(&self) -> Range<usize> {
        let [first, last] = [0, self.kernel - 1].map(|tap| self.positions_with(tap));
        first.start..last.end.max(first.start)
    }

    /// The last output position whose window ends inside the input, if there is any.
    pub(crate) fn last_whole(&self) -> usize {
        let span = (self.kernel - 1) * self.dilation + 1;
        (self.before + self.input).saturating_sub(span) / self.stride
    }

    /// How many taps fall on the input, or with `counts_padding` on that or its padding.
    #[inline]
    pub(crate) fn tap_count(&self, at: usize, counts_padding: bool) -> usize {
        if !counts_padding {
            return self.taps(at).len();
        }
        let room = (self.before + self.input + self.after).saturating_sub(at * self.stride);
        self.taps_within(room)
    }

    /// The input position under one of [`taps`](Self::taps).
    #[inline]
    pub(crate) fn source(&self, at: usize, tap: usize) -> usize {
        at * self.stride + tap * self.dilation - self.before
    }
}

impl Window {
    /// Pixels in one input image.
    pub(crate) fn input_pixels(&self) -> usize {
        self.z.input * self.y.input * self.x.input
    }

    /// The image, and the positions along `z` and `y`, of one of the output's lines along `x`.
    #[inline]
    pub(crate) fn place_of_line(&self, line: usize) -> [usize; 3] {
        let planes = line / self.y.output;
        [planes / self.z.output, planes % self.z.output, line % self.y.output]
    }

    /// The place of the next line, without dividing.
    #[inline]
    pub(crate) fn place_after(&self, [image, plane, row]: [usize; 3]) -> [usize; 3] {
        match (plane + 1 < self.z.output, row + 1 < self.y.output) {
            (_, true) => [image, plane, row + 1],
            (true, false) => [image, plane + 1, 0],
            (false, false) => [image + 1, 0, 0],
        }
    }

    /// The input's line, counted through all images, under the taps along `z` and `y` of the
    /// output's line at a [place](Self::place_of_line).
    #[inline]
    pub(crate) fn source_line(&self, [image, plane, row]: [usize; 3], taps: [usize; 2]) -> usize {
        let Self { z, y, .. } = self;
        (image * z.input + z.source(plane, taps[0])) * y.input + y.source(row, taps[1])
    }
}
