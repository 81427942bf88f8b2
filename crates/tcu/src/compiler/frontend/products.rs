//! Convolutions, matrix products and pools.

use bayplan_graph::ops::{self, Pooling, Reduction};
use bayplan_graph::{Invalid, Op, ValueId, ensure, invalid};
use bayplan_tensor::shape::Dims;

use super::{Frame, Frontend, Pending, floats};
use crate::SimdOp;
use crate::compiler::grid::Extent;
use crate::compiler::network::{Filters, Map, Pool, Source, Step, Taps, TensorId, Term};

/// A mean of a whole axis that is longer is taken in levels, since a plain sum would saturate.
const MAX_PLAIN_MEAN: usize = 4;
/// Each level averages this many rows and columns. Its reciprocal needs no rounding.
const LEVEL_WINDOW: usize = 2;

impl Frontend<'_> {
    pub(super) fn product(
        &mut self,
        op: &Op,
        operands: &[ValueId],
        shape: Dims,
    ) -> Result<Pending, Invalid> {
        let x = self.pending(operands[0]);
        if let Op::Reduce(reduce) = op {
            return self.reduction(reduce, x, shape);
        }
        let (x, frame) =
            (self.reframed(x.clone(), Frame::new(x.frame.shape, false))?, Frame::new(shape, false));
        if let Op::Pool(pool) = op {
            let taps = self.taps(&pool.window, &pool.kernel)?;
            return self.pool(x, pool.function, taps, frame);
        }

        let weights = self
            .constant(operands[1])
            .ok_or_else(|| invalid!("the TCU's weights must be constants"))?;
        let (lengths, weights) = (weights.shape().to_vec(), floats(weights));
        let term = match op {
            Op::Conv(conv) => {
                let mut taps = self.taps(&conv.window, &lengths[2..])?;
                let (input, pads) = self.padded(&x).unwrap_or_else(|| (self.store(x), [[0; 2]; 2]));
                for (taps, [before, after]) in taps.iter_mut().zip(pads) {
                    (taps.before, taps.after) = (taps.before + before, taps.after + after);
                }
                let filters = Filters::new(taps, conv.groups, lengths[1], weights);
                Term { input, map: Map::Filters(filters) }
            }
            _ => self.dense(x, &lengths, &weights, frame)?,
        };
        self.count_macs(&term, frame.extent());
        let source = Source::Sum { terms: vec![term], bias: vec![0.0; frame.extent().channels] };
        let mut y = Pending { origin: self.origin.clone(), frame, source, steps: Vec::new() };

        let epilogue = op.epilogue().expect("it is a product");
        y = self.scaled(y, vec![epilogue.scale as f32; frame.extent().channels])?;
        for at in epilogue.bias_position().into_iter().chain(epilogue.residual_position()) {
            let addend = match self.constant(operands[at]) {
                Some(constant) => self.constant_sum(constant, frame),
                None => self.reframed(self.pending(operands[at]), frame)?,
            };
            y = self.sum(y, addend);
        }
        assert!(epilogue.then.is_none(), "the TCU's passes fuse no activations");
        Ok(y)
    }

    fn taps(&self, window: &ops::Window, kernel: &[usize]) -> Result<[Taps; 2], Invalid> {
        ensure!(kernel.len() <= 2, "the TCU's windows have at most two axes, not {}", kernel.len());
        let along = |axis: usize| Taps {
            count: kernel[axis],
            stride: window.strides[axis],
            dilation: window.dilations[axis],
            before: self.sizes.get(window.before[axis]) as usize,
            after: self.sizes.get(window.after[axis]) as usize,
        };
        Ok([2, 1].map(|back| kernel.len().checked_sub(back).map_or(Taps::POINT, along)))
    }

    /// The stored tensor that `x` is with a border of zeros, and that border along y and x.
    fn padded(&self, x: &Pending) -> Option<(TensorId, [[usize; 2]; 2])> {
        let (input, sources) = x.as_shuffle()?;
        let (own, stored) = (x.frame.extent(), self.network.tensors[input].extent);
        let [_, top, left, _] = own.element(sources.iter().position(Option::is_some)?);
        let bottom = own.height.checked_sub(top + stored.height)?;
        let right = own.width.checked_sub(left + stored.width)?;
        let expected = |at: usize| {
            let [image, y, x, channel] = own.element(at);
            let y = y.checked_sub(top).filter(|&y| y < stored.height)?;
            let x = x.checked_sub(left).filter(|&x| x < stored.width)?;
            Some((stored.index([image, y, x, channel]) as u32, 1.0))
        };
        let is_padded = [own.images, own.channels] == [stored.images, stored.channels]
            && sources.iter().enumerate().all(|(at, &it)| it == expected(at));
        is_padded.then_some((input, [[top, bottom], [left, right]]))
    }

    /// `x` times a matrix. If `x` is a flattened map, the weights are put in its order instead.
    fn dense(
        &mut self,
        x: Pending,
        lengths: &[usize],
        weights: &[f32],
        to: Frame,
    ) -> Result<Term, Invalid> {
        let (from, columns) = (x.frame.extent(), to.extent().channels);
        ensure!(
            weights.len() == from.channels * columns
                && to.extent() == Extent { channels: columns, ..from },
            "the TCU's weights must be one matrix, not {lengths:?}"
        );
        let (input, order) = match self.flattened(&x) {
            Some(found) => found,
            None => (self.store(x), (0..from.channels).collect()),
        };
        let map = self.network.tensors[input].extent;
        let taps = if from.height * from.width == 1 { [map.height, map.width] } else { [1, 1] };
        let (pixels, filter_len) = (taps[0] * taps[1], taps[0] * taps[1] * map.channels);
        let mut filters = vec![0.0; columns * filter_len];
        for (row, at) in weights.chunks_exact(columns).zip(order) {
            let within = at % map.channels * pixels + at / map.channels;
            for (filter, weight) in filters.chunks_exact_mut(filter_len).zip(row) {
                filter[within] += weight;
            }
        }
        Ok(Term {
            input,
            map: Map::Filters(Filters::new(taps.map(Taps::whole), 1, map.channels, filters)),
        })
    }

    /// The stored tensor that each row of `x` is one image of, and the order of its elements there.
    fn flattened(&self, x: &Pending) -> Option<(usize, Vec<usize>)> {
        let (input, sources) = x.as_shuffle()?;
        let (own, stored) = (x.frame.extent(), self.network.tensors[input].extent);
        let row = sources[..own.channels].iter().map(|source| source.map(|it| it.0 as usize));
        let order: Vec<_> = row.collect::<Option<_>>()?;
        let expected = |at: usize| at / own.channels * own.channels + order[at % own.channels];
        let is_flattened = [own.images, own.images * own.channels, own.len()]
            == [stored.images, stored.len(), stored.len()]
            && order.iter().all(|&at| at < own.channels)
            && sources.iter().enumerate().all(|(at, &it)| it == Some((expected(at) as u32, 1.0)));
        is_flattened.then_some((input, order))
    }

    fn count_macs(&mut self, term: &Term, to: Extent) {
        let (from, Some(filters)) = (self.network.tensors[term.input].extent, term.filters())
        else {
            return;
        };
        let inside = |taps: Taps, outputs, len| {
            (0..outputs).map(|at| taps.sources(at, len).count()).sum::<usize>()
        };
        let taps = inside(filters.taps[0], to.height, from.height)
            * inside(filters.taps[1], to.width, from.width);
        self.network.true_macs += (to.images * taps * filters.depth * to.channels) as u64;
    }

    fn reduction(
        &mut self,
        reduce: &ops::Reduce,
        x: Pending,
        shape: Dims,
    ) -> Result<Pending, Invalid> {
        let function = match reduce.function {
            Reduction::Mean => Pooling::Mean,
            Reduction::Max => Pooling::Max,
            other => return Err(invalid!("the TCU reduces only by mean and max, not by {other}")),
        };
        let is_spatial = |is_planar| {
            let channels = Frame::new(shape, is_planar).channel_axis();
            shape.len() <= 4 && reduce.axes.iter().all(|&axis| axis != 0 && axis != channels)
        };
        let is_planar =
            [x.frame.is_planar(), !x.frame.is_planar()].into_iter().find(|&it| is_spatial(it));
        let is_planar =
            is_planar.ok_or_else(|| invalid!("the TCU reduces only over height and width"))?;
        let (x, frame) = (
            self.reframed(x.clone(), Frame::new(x.frame.shape, is_planar))?,
            Frame::new(shape, is_planar),
        );
        let (from, to) = (x.frame.extent(), frame.extent());
        let taps = [from.height / to.height, from.width / to.width].map(Taps::whole);
        self.pool(x, function, taps, frame)
    }

    fn pool(
        &mut self,
        x: Pending,
        function: Pooling,
        mut taps: [Taps; 2],
        frame: Frame,
    ) -> Result<Pending, Invalid> {
        let (from, to) = (x.frame.extent(), frame.extent());
        for (taps, outputs, len) in
            [(taps[0], to.height, from.height), (taps[1], to.width, from.width)]
        {
            let sees_input = (0..outputs).all(|at| taps.sources(at, len).next().is_some());
            ensure!(sees_input, "the TCU has no pools whose window covers only padding");
        }
        let (input, mut extent, mut factor) = (self.store(x), from, 1.0);
        let mut levels = Vec::new();
        loop {
            let mut level = [Taps::POINT; 2];
            let lengths = [(&mut extent.height, to.height), (&mut extent.width, to.width)];
            for ((level, taps), (len, outputs)) in level.iter_mut().zip(&mut taps).zip(lengths) {
                // The only window may also stop short of the end, if no zeros have to fill it.
                let is_whole = [taps.dilation, taps.before, taps.after] == [1, 0, 0]
                    && (taps.count == *len
                        || (outputs == 1
                            && taps.count < *len
                            && taps.count.is_multiple_of(LEVEL_WINDOW)));
                if function != Pooling::Max && is_whole && taps.count > MAX_PLAIN_MEAN {
                    *len = taps.count;
                    // Zeros fill the last window, and the factor makes up for them.
                    let padded = len.next_multiple_of(LEVEL_WINDOW);
                    *level = Taps {
                        stride: LEVEL_WINDOW,
                        after: padded - *len,
                        ..Taps::whole(LEVEL_WINDOW)
                    };
                    factor *= padded as f32 / *len as f32;
                    *len = padded / LEVEL_WINDOW;
                    *taps = Taps::whole(*len);
                }
            }
            if level == [Taps::POINT; 2] {
                break;
            }
            levels.push((level, extent));
        }
        let input = self.means(input, &levels);
        let scaling =
            (factor != 1.0).then(|| Step::Constant(SimdOp::Multiply, vec![factor; to.channels]));
        let source = Source::Pool(Pool { input, function, taps });
        Ok(Pending { origin: self.origin.clone(), frame, source, steps: Vec::from_iter(scaling) })
    }

    /// Takes the means of each level's windows in turn. One tile of the array does for all taps.
    fn means(&mut self, mut input: TensorId, levels: &[([Taps; 2], Extent)]) -> TensorId {
        for (index, &(taps, extent)) in levels.iter().enumerate() {
            let Extent { images, height, width, channels } = extent;
            // Each product is rounded, so the levels have twice the means until the last is done.
            let window = taps[0].count * taps[1].count;
            let weight = if index == 0 { 2.0 } else { 1.0 } / window as f32;
            let halving = Step::Constant(SimdOp::Multiply, vec![0.5; channels]);
            let steps = Vec::from_iter((index + 1 == levels.len()).then_some(halving));

            let map =
                Map::Filters(Filters::new(taps, channels, 1, vec![weight; channels * window]));
            let source =
                Source::Sum { terms: vec![Term { input, map }], bias: vec![0.0; channels] };
            let frame = Frame::new([images, height, width, channels].into_iter().collect(), false);
            input = self.store(Pending { origin: self.origin.clone(), frame, source, steps });
        }
        input
    }
}
