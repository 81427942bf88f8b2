//! A function as a task of the queue.

use std::ops::Range;
use std::sync::Arc;

use bayplan_queue::{UntypedAccess, UntypedBuffer};
use bayplan_tensor::shape::Dims;

use super::{Grid, Planner, Ranges, Whole, Workspace};
use crate::binding::Ports;
use crate::queue::{Buffer, Data, Queue};
use crate::{ElementType, Error, Function, Number, Result};

/// One run of a [`Function`] over a queue's buffers, which [`submit`](Self::submit) submits.
///
/// It is cut among the nodes and their devices, each of which gets only its share and its halo.
/// There it runs on the function's own threads, in tiles that fit the function's memory limit.
///
/// ```
/// use bayplan::queue::{self, Queue};
/// # let model = bayplan::Model::load("../../examples/digits/digits.onnx")?;
/// let function = model.compile(&bayplan::Options::new().threads(1))?;
/// let mut queue = Queue::new(&queue::Options::new().devices(2))?;
///
/// let images = queue.buffer_from("images", [100, 1, 8, 8], vec![1.0_f32; 6400])?;
/// let scores = queue.buffer::<f32, 2>("scores", [100, 10])?;
/// function.task("classify").input("image", &images).output("probabilities", &scores).submit(&mut queue)?;
///
/// let total: f32 = queue.fence(&scores)?.wait()?.iter().sum();
/// assert!((total - 100.0).abs() < 1e-3);
/// # Ok::<(), bayplan::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "nothing is submitted before `submit`"]
pub struct FunctionTask {
    function: Function,
    name: String,
    inputs: Vec<(String, Bound)>,
    outputs: Vec<(String, Bound)>,
    axis: Option<usize>,
}

#[derive(Debug)]
struct Bound {
    buffer: UntypedBuffer,
    element: ElementType,
    shape: Dims,
}

impl Function {
    /// Begins a task that runs the function. Errors and records call it `name`.
    pub fn task(&self, name: impl Into<String>) -> FunctionTask {
        let (function, name) = (self.clone(), name.into());
        FunctionTask { function, name, inputs: Vec::new(), outputs: Vec::new(), axis: None }
    }
}

impl Bound {
    fn new<T: Number + Data, const N: usize>(buffer: &Buffer<T, N>) -> Self {
        let shape = buffer.shape().into_iter().collect();
        Self { buffer: UntypedBuffer::new(buffer), element: T::TYPE, shape }
    }

    /// For each of `ports`, its buffer if it has one.
    fn arrange(named: Vec<(String, Self)>, ports: &Ports) -> Result<Vec<Option<Self>>> {
        let mut slots = Vec::new();
        ports.arrange(named, &mut slots)?;
        for (position, slot) in slots.iter().enumerate() {
            let is_bool = ports.infos[position].element_type() == ElementType::Bool;
            let element = slot.as_ref().map(|bound: &Self| bound.element);
            let element = element.filter(|&element| !is_bool || element != ElementType::U8);
            element.map_or(Ok(()), |element| ports.check_element(position, element))?;
        }
        Ok(slots)
    }
}

impl FunctionTask {
    /// Reads the input `name` from `buffer`. All inputs must be given. A `bool` is held as a `u8`.
    pub fn input<T: Number + Data, const N: usize>(
        mut self,
        name: impl Into<String>,
        buffer: &Buffer<T, N>,
    ) -> Self {
        self.inputs.push((name.into(), Bound::new(buffer)));
        self
    }

    /// Writes the output `name` to `buffer`, which must have its [shape](Function::output_shape).
    /// Those that are not given are dropped.
    pub fn output<T: Number + Data, const N: usize>(
        mut self,
        name: impl Into<String>,
        buffer: &Buffer<T, N>,
    ) -> Self {
        self.outputs.push((name.into(), Bound::new(buffer)));
        self
    }

    /// Cuts this axis of the largest input among the devices, or refuses.
    ///
    /// By default it is the first that can be cut for all of them, or else the one that can be cut
    /// the most. If none can, one device does all the work.
    pub fn split_axis(mut self, axis: usize) -> Self {
        self.axis = Some(axis);
        self
    }

    /// Submits the task. A failure of the run itself is reported by [`Queue::wait`] or a fence.
    ///
    /// # Errors
    ///
    /// A buffer does not fit the function, the axis cannot be split, or the queue refuses the task.
    pub fn submit(self, queue: &mut Queue) -> Result<()> {
        let compiled = self.function.first()?;
        let inputs = Bound::arrange(self.inputs, &compiled.inputs)?;
        compiled.inputs.require_all(&inputs)?;
        let shapes = inputs.iter().flatten().map(|bound| bound.shape).collect();
        let whole = Whole::new(&self.function, shapes)?;
        // Nodes may differ in their devices, and must all choose the same axis.
        let parts = if queue.nodes() > 1 { queue.nodes() } else { queue.devices() };
        let widest = (0..whole.cuts.len()).rev().max_by_key(|&at| whole.cuts[at].steps.min(parts));
        let cut = self.axis.map_or(Ok(widest), |axis| whole.cut_along(axis).map(Some))?;
        let shares = Arc::new(Shares { whole, cut });

        let reads = inputs.into_iter().flatten().enumerate().map(|(input, bound)| {
            let shares = shares.clone();
            bound.buffer.read(move |chunk| shares.whole.read(input, &shares.steps(chunk)))
        });
        let (mut writes, mut written) = (Vec::new(), Vec::new());
        for (output, slot) in
            Bound::arrange(self.outputs, &compiled.outputs)?.into_iter().enumerate()
        {
            written.push(slot.is_some().then_some(writes.len()));
            writes.extend(slot.map(|bound| Shares::write(&shares, output, bound)).transpose()?);
        }

        let accesses = (reads.collect::<Vec<_>>(), writes);
        let range = [cut.map_or(1, |cut| shares.whole.cuts[cut].steps)];
        let task = queue.kernel(self.name, range).undivided();
        Ok(task.try_run(accesses, move |chunk, (reads, mut writes)| {
            let (steps, grains) = (shares.steps(chunk.range(0)), vec![1; shares.whole.cuts.len()]);
            let grid =
                Planner::new(&shares.whole, &|_| 0)?.plan(Grid::undivided(steps, grains), 1)?;
            let mut workspace = Workspace::new(&shares.whole, &grid, 0)?;
            for tile in 0..grid.len() {
                workspace.run(
                    &grid.tile(tile),
                    |input, part, bytes| {
                        reads[input].read(part, bytes);
                        Ok(())
                    },
                    |output, part, values, held| {
                        if let Some(at) = written[output] {
                            writes[at].write(part, values.as_bytes(), held);
                        }
                        Ok(())
                    },
                )?;
            }
            Ok(())
        })?)
    }
}

/// A run whose task has an index for each step of one cut.
struct Shares {
    whole: Whole,
    cut: Option<usize>,
}

impl Shares {
    fn steps(&self, chunk: Range<usize>) -> Ranges {
        let mut steps = self.whole.all_steps();
        if let Some(cut) = self.cut {
            steps[cut] = chunk;
        }
        steps
    }

    fn write(shares: &Arc<Self>, output: usize, bound: Bound) -> Result<UntypedAccess> {
        let (shares, found) = (shares.clone(), &bound.shape[..]);
        let (name, shape) =
            (shares.whole.function.outputs()[output].name(), shares.whole.outputs[output]);
        if *found != *shape {
            return Err(Error::output_shape(name, found, &shape));
        }
        Ok(bound.buffer.discard_write(move |chunk| shares.whole.kept(output, &shares.steps(chunk))))
    }
}
