//! The windows of a run, in its inputs and in its outputs.

use std::ops::Range;

use bayplan_arrays::boxes::Ranges;
use bayplan_tensor::shape::{self, Dims};

use super::slide::Slide;
use crate::tile::sizes::{Link, Sizes};
use crate::tile::source::Source;
use crate::tile::target::Extent;
use crate::{Blend, Error, Function, Result, Windows};

/// How the windows lie in an input or an output.
#[derive(Debug)]
pub(super) struct Port {
    /// That of one window.
    pub shape: Dims,
    /// For each slide, the axis that follows it. An input need not have one.
    pub axes: Vec<Option<usize>>,
}

#[derive(Debug)]
pub(in crate::tile) struct Geometry {
    pub(super) function: Function,
    pub(super) slides: Vec<Slide>,
    /// The slide along which one tile hands its sums on to the next.
    pub(super) rolling: usize,
    pub(super) inputs: Vec<Port>,
    pub(super) outputs: Vec<Port>,
    pub extents: Vec<Extent>,
}

impl Geometry {
    /// Also pads, at both ends, the `sources` that are shorter than a window.
    pub fn new(
        function: &Function,
        windows: &Windows,
        sources: &mut [Source],
        leader: usize,
    ) -> Result<Self> {
        let (slides, rolling) = slides(function, windows, &sources[leader], leader)?;
        let (whole, arrangement) = (sources[leader].shape, sources[leader].arrangement.clone());
        let mut inputs = Vec::new();
        for source in sources {
            let mut port = Port { shape: source.shape, axes: Vec::new() };
            for slide in &slides {
                let axis = (slide.axis + source.shape.len()).checked_sub(whole.len());
                let axis = axis.filter(|&axis| source.shape[axis] == whole[slide.axis]);
                if let Some(axis) = axis {
                    source.before[axis] = (slide.len - whole[slide.axis]) / 2;
                    port.shape[axis] = slide.window;
                }
                port.axes.push(axis);
            }
            inputs.push(port);
        }
        let (compiled, shapes) =
            (function.first()?, Vec::from_iter(inputs.iter().map(|it| it.shape)));
        let sizes = compiled.sizes_for(&shapes).map_err(|error| {
            Error::new(
                error.kind(),
                format!("the model does not take a window of {:?}: {error}", &shapes[leader][..]),
            )
        })?;
        let outputs = (0..function.outputs().len()).map(|at| compiled.output_shape(at, &sizes));
        let outputs = outputs.collect::<Result<Vec<_>>>()?;
        let links =
            Sizes { function, inputs: &shapes, leader, arrangement: &arrangement }.links(&outputs);
        let mut geometry = Self {
            function: function.clone(),
            slides,
            rolling,
            inputs,
            outputs: Vec::new(),
            extents: Vec::new(),
        };
        for (shape, links) in outputs.into_iter().zip(links) {
            geometry.add_output(shape, links, &whole)?;
        }
        Ok(geometry)
    }

    fn add_output(
        &mut self,
        shape: Dims,
        mut links: Vec<Option<Link>>,
        whole: &[usize],
    ) -> Result<()> {
        let info = &self.function.outputs()[self.outputs.len()];
        let refuse = |cause: String| {
            Error::argument(format!("output `{}` cannot be blended: {cause}", info.name()))
        };
        if !info.element_type().is_float() {
            return Err(refuse(format!("it is of {}, and only floats can", info.element_type())));
        }
        let (mut crop, mut axes) = (shape::whole(&shape), Vec::new());
        for slide in &self.slides {
            let is_along = |link: &&mut Link| link.axis == slide.axis;
            let mut linked = links
                .iter_mut()
                .enumerate()
                .filter_map(|(own, it)| Some((own, it.as_mut().filter(is_along)?)));
            let (own, link) = linked.next().ok_or_else(|| {
                refuse(format!("it has no axis along axis {} of the input", slide.axis))
            })?;
            if link.scaling.offset != 0.0 || shape[own] == 0 {
                return Err(refuse(format!("it does not cover its window on axis {own}")));
            }
            link.scaling.size = slide.window as f64 / shape[own] as f64;
            let before = (slide.len - whole[slide.axis]) / 2;
            let rounded = |at: usize| (at as f64 / link.scaling.size).round_ties_even() as usize;
            crop[own] = match slide.len > whole[slide.axis] {
                true => rounded(before)..rounded(before + whole[slide.axis]),
                false => 0..slide.position(slide.len, shape[own]),
            };
            axes.push(Some(own));
        }
        self.outputs.push(Port { shape, axes });
        self.extents.push(Extent { crop, links });
        Ok(())
    }

    /// The box of `port` that belongs to a range of the largest input on each slide.
    pub(super) fn place(&self, port: &Port, ranges: &[Range<usize>]) -> Ranges {
        let mut part = shape::whole(&port.shape);
        for ((slide, range), axis) in self.slides.iter().zip(ranges).zip(&port.axes) {
            if let &Some(axis) = axis {
                let position = |at| slide.position(at, port.shape[axis]);
                part[axis] = position(range.start)..position(range.end);
            }
        }
        part
    }
}

/// Returns also the position of the first that is not along a batch.
fn slides(
    function: &Function,
    windows: &Windows,
    source: &Source,
    leader: usize,
) -> Result<(Vec<Slide>, usize)> {
    let Windows { shape, overlap, blend } = windows;
    let (dims, spatial) = (function.inputs()[leader].shape(), source.arrangement.spatial());
    let given = if let [side] = shape[..] { vec![side; spatial.len()] } else { shape.clone() };
    let fault = if !(0.0..1.0).contains(overlap) {
        format!("the overlap is {overlap}: expected a share from 0 to below 1")
    } else if given.len() > spatial.len() || spatial.is_empty() || given.contains(&0) {
        format!("the window is {shape:?}: expected up to {} lengths above 0", spatial.len())
    } else if given.is_empty() && spatial.iter().any(|&axis| dims[axis].fixed().is_none()) {
        "the model does not fix its input's size, so the windows need one".to_owned()
    } else if source.shape.contains(&0) {
        "the input is empty, and so has no windows".to_owned()
    } else {
        let has_batch = spatial[0] > 0 && source.arrangement.channel != Some(0);
        let batch = dims[0].fixed().unwrap_or(1).max(1);
        let batch = (has_batch && source.shape[0] != batch)
            .then(|| Slide::new(0, source.shape[0], batch, 0.0, Blend::Constant));
        let (rolling, skipped) = (usize::from(batch.is_some()), spatial.len() - given.len());
        let slide = |(at, &axis): (usize, &usize)| {
            let (len, own) = (source.shape[axis], at.checked_sub(skipped).map(|at| given[at]));
            Slide::new(
                axis,
                len,
                own.or(dims[axis].fixed()).unwrap_or(len).max(1),
                *overlap,
                *blend,
            )
        };
        return Ok((
            batch.into_iter().chain(spatial.iter().enumerate().map(slide)).collect(),
            rolling,
        ));
    };
    Err(Error::argument(fault))
}
