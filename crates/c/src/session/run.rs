//! `Run`, on which the asynchronous and the bound runs are built too.

#![allow(unsafe_code)]

use std::convert::Infallible;
use std::sync::atomic::Ordering;

use bayplan::{Context, ElementType, TensorView, TensorViewMut};

use super::{Runner, Session};
use crate::boundary::{Array, ArrayMut, Count, Handle, Text, utf8};
use crate::run_options::RunOptions;
use crate::status::{Result, Status};
use crate::value::{Buffer, Tensor, Value};

pub type Input<'a> = (&'a str, &'a Value);

/// An output that is asked for, and the caller's value for it to fill, if any.
pub type Request<'a> = (&'a str, Option<&'a Value>);

impl Runner {
    /// Gives a new value for each request that brought none, in their order.
    pub(super) fn run(
        &self,
        options: Option<&RunOptions>,
        inputs: &[Input],
        requests: &[Request],
    ) -> Result<Vec<Value>> {
        if requests.is_empty() {
            return Err(Status::argument("no output is asked for"));
        }
        if options.is_some_and(|it| it.is_terminated.load(Ordering::Relaxed)) {
            return Err(Status::fail("the run was stopped: the terminate flag is set"));
        }
        let positions = requests.iter().map(|(name, _)| self.output_position(name));
        let positions: Vec<_> = positions.collect::<Result<_>>()?;
        let mut results = vec![None; self.function.outputs().len()];
        self.contexts.with(&self.function, options, |context| {
            self.profile.record(|| {
                if self.can_run_in_place(inputs, requests, &positions) {
                    self.run_in_place(context, inputs, requests, &positions, &mut results)
                } else {
                    self.run_staged(context, inputs, requests, &mut results)
                }
            })
        })?;

        let mut fresh = Vec::new();
        for (&(name, given), position) in requests.iter().zip(positions) {
            match (given, &results[position]) {
                (None, result) => fresh.extend(result.clone()),
                (Some(given), Some(result)) => (given.tensor()?.copy_from(result.tensor()?))
                    .map_err(|fault| fault.about(format_args!("output `{name}`")))?,
                (Some(_), None) => {}
            }
        }
        Ok(fresh)
    }

    pub(super) fn output_position(&self, name: &str) -> Result<usize> {
        self.output_positions.get(name).copied().ok_or_else(|| {
            let names = self.function.outputs().iter().map(|it| format!("`{}`", it.name()));
            let names = Vec::from_iter(names).join(", ");
            Status::argument(format!("the model has no output `{name}`: expected {names}"))
        })
    }

    /// Whether each output is asked for once, and all values are aligned tensors of numbers.
    fn can_run_in_place(
        &self,
        inputs: &[Input],
        requests: &[Request],
        positions: &[usize],
    ) -> bool {
        let is_plain =
            |value: &Value| matches!(value, Value::Tensor(it) if it.in_place().is_some());
        let is_each_once = || {
            positions.is_sorted_by(|a, b| a < b) || {
                let mut sorted = positions.to_vec();
                sorted.sort_unstable();
                sorted.is_sorted_by(|a, b| a < b)
            }
        };
        self.gives_only_numbers
            && positions.len() == self.function.outputs().len()
            && inputs
                .iter()
                .map(|it| it.1)
                .chain(requests.iter().filter_map(|it| it.1))
                .all(is_plain)
            && is_each_once()
    }

    /// Computes outputs straight into the caller's tensors, and puts the others in `results`.
    ///
    /// A tensor that shares memory with another, as a cache that is both read and written does,
    /// counts among the others.
    fn run_in_place(
        &self,
        context: &mut Context,
        inputs: &[Input],
        requests: &[Request],
        positions: &[usize],
        results: &mut [Option<Value>],
    ) -> Result {
        let mut views = Vec::with_capacity(inputs.len());
        for &(name, value) in inputs {
            let (shape, element, buffer) = parts(value);
            views.push((name, TensorView::from_bytes(element, shape, buffer.bytes())?));
        }
        let (mut lent, mut is_lent) = (Vec::new(), Vec::new());
        for (&(name, given), &position) in requests.iter().zip(positions) {
            let Some((shape, element, buffer)) = given.map(parts) else { continue };
            let others = requests.iter().filter(|it| it.0 != name).filter_map(|it| it.1);
            if !inputs.iter().map(|it| it.1).chain(others).any(|it| parts(it).2.overlaps(buffer)) {
                // SAFETY: No other tensor of this run overlaps it.
                let bytes = unsafe { buffer.bytes_mut() };
                lent.push((name, TensorViewMut::from_bytes(element, shape, bytes)?));
                is_lent.resize(results.len(), false);
                is_lent[position] = true;
            }
        }
        let outputs = self.function.run_into(context, views, lent)?;
        let places = results.iter_mut().enumerate().filter(|it| is_lent.get(it.0) != Some(&true));
        for ((_, place), tensor) in places.zip(outputs.into_values()) {
            *place = Some(Tensor::from(tensor).into());
        }
        Ok(())
    }

    fn run_staged(
        &self,
        context: &mut Context,
        inputs: &[Input],
        requests: &[Request],
        results: &mut [Option<Value>],
    ) -> Result {
        let staged = inputs.iter().map(|(name, value)| {
            value.stage().map_err(|fault| fault.about(format_args!("input `{name}`:")))
        });
        let staged: Vec<_> = staged.collect::<Result<_>>()?;
        let views = inputs.iter().zip(&staged).map(|(&(name, _), staged)| {
            let Ok(view) = staged.try_map(&|tensor| Ok::<_, Infallible>(tensor.view()));
            (name, view)
        });
        let outputs = self.function.run_for(context, views, requests.iter().map(|it| it.0))?;
        for (name, value) in outputs.into_vec() {
            let position = self.output_position(&name)?;
            let ty = self.function.outputs()[position].value_type();
            results[position] = Some(Value::from_output(value, ty)?);
        }
        Ok(())
    }
}

fn parts(value: &Value) -> (&[usize], ElementType, &Buffer) {
    let tensor = value.tensor().ok().and_then(|tensor| Some((tensor, tensor.in_place()?)));
    let (tensor, (element, buffer)) = tensor.expect("`can_run_in_place` checked it");
    (&tensor.shape, element, buffer)
}

pub(super) fn read_inputs<'a>(
    names: &'a [Text],
    values: &'a [Handle<Value>],
) -> Result<Vec<Input<'a>>> {
    names.iter().zip(values).map(|(name, value)| Ok((utf8(name.get()?)?, value.get()?))).collect()
}

pub(super) fn read_requests<'a>(
    names: &'a [Text],
    values: &'a [Handle<Value>],
) -> Result<Vec<Request<'a>>> {
    let requests = names.iter().zip(values);
    requests.map(|(name, value)| Ok((utf8(name.get()?)?, value.optional()?))).collect()
}

/// Puts the new values where the caller gave none.
pub(super) fn deliver(fresh: Vec<Value>, outputs: &mut [Handle<Value>]) {
    for (place, value) in outputs.iter_mut().filter(|it| it.is_null()).zip(fresh) {
        *place = Handle::give(value);
    }
}

#[expect(clippy::too_many_arguments, reason = "the header has them")]
pub fn run(
    session: &Session,
    options: Option<&RunOptions>,
    input_names: Array<Text>,
    inputs: Array<Handle<Value>>,
    input_count: Count,
    output_names: Array<Text>,
    output_count: Count,
    outputs: ArrayMut<Handle<Value>>,
) -> Result {
    let inputs = read_inputs(input_names.of(input_count)?, inputs.of(input_count)?)?;
    let outputs = outputs.of(output_count)?;
    let requests = read_requests(output_names.of(output_count)?, outputs)?;
    let fresh = session.runner.run(options, &inputs, &requests)?;
    deliver(fresh, outputs);
    Ok(())
}
