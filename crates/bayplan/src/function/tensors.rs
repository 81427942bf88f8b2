//! Runs on tensors. A warm one of a function's first graph allocates nothing but its outputs.

use std::mem::take;
use std::sync::Arc;

use bayplan_onnx::Form;
use bayplan_plan::backend::recycle;
use bayplan_plan::trace;

use super::held::Held;
use super::{Compiled, Context, Family, Function};
use crate::{Outputs, Result, TensorView, TensorViewMut, Value};

impl Function {
    /// Runs the model on named inputs, which are read where they are, and returns new outputs.
    pub fn run<'input>(
        &self,
        context: &mut Context,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, TensorView<'input>)>,
    ) -> Result<Outputs> {
        self.run_into(context, inputs, std::iter::empty::<(&str, _)>())
    }

    /// Runs the model, and writes the named outputs into your memory.
    ///
    /// Any outputs that you leave out are allocated and returned. After an error the contents of
    /// yours are unspecified. Where an output's shape depends on data, yours must turn out to fit.
    ///
    /// On [`Target::Cpu`](crate::Target::Cpu) outputs are computed in place. If you give them all,
    /// and the context has lately seen these shapes, the run allocates nothing.
    ///
    /// ```
    /// # use bayplan::{Model, Options, TensorView, TensorViewMut};
    /// # let model = Model::load("../../examples/digits/digits.onnx")?;
    /// # let function = model.compile(&Options::new())?;
    /// # let mut context = function.context();
    /// let (pixels, mut scores) = ([1_f32; 64], [0_f32; 10]);
    /// function.run_into(
    ///     &mut context,
    ///     [("image", TensorView::new(&[1, 1, 8, 8], &pixels)?)],
    ///     [("probabilities", TensorViewMut::new(&[1, 10], &mut scores)?)],
    /// )?;
    /// assert!((scores.iter().sum::<f32>() - 1.0).abs() < 1e-5);
    /// # Ok::<(), bayplan::Error>(())
    /// ```
    pub fn run_into<'input, 'output>(
        &self,
        context: &mut Context,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, TensorView<'input>)>,
        outputs: impl IntoIterator<Item = (impl AsRef<str>, TensorViewMut<'output>)>,
    ) -> Result<Outputs> {
        context.begin_run(self)?;
        let mut state = take(&mut context.state);
        let mut input_slots = recycle(take(&mut context.input_slots));
        let mut output_slots = recycle(take(&mut context.output_slots));
        // This shortens the views' lifetimes to that of the state, which joins them in the slots.
        let inputs = inputs.into_iter().map(|(name, view)| (name, view as TensorView<'_>));
        let outputs = outputs.into_iter().map(|(name, view)| (name, view as TensorViewMut<'_>));
        let lent = &mut state[..];
        let outcome = (self.0.inputs.arrange(inputs, &mut input_slots))
            .and_then(|()| self.0.outputs.arrange(outputs, &mut output_slots))
            .and_then(|()| self.0.run_tensors(context, lent, &mut input_slots, &mut output_slots));
        (context.input_slots, context.output_slots) = (recycle(input_slots), recycle(output_slots));
        context.state = state;
        context.settle_state(outcome)
    }
}

impl Family {
    fn run_tensors<'a>(
        &self,
        context: &mut Context,
        state: &'a mut [Held],
        inputs: &mut [Option<TensorView<'a>>],
        outputs: &mut [Option<TensorViewMut<'a>>],
    ) -> Result<Outputs> {
        let is_fixed = context.keeps_to_first;
        if let Ok(first) = &self.first
            && (is_fixed
                || context.workspaces.last().is_none_or(|it| Arc::ptr_eq(&it.compiled, first))
                    && first.takes(inputs))
        {
            let (workspace, own) =
                (context.workspace(first), &mut inputs[..first.inputs.infos.len()]);
            match trace::run(|| first.run(workspace, state, own, outputs)) {
                Err(error) if error.wrong_guess().is_some() && !is_fixed => {}
                outcome => return outcome,
            }
        }
        let values: Vec<_> = inputs.iter().map(|slot| slot.map(Value::Tensor)).collect();
        let (key, parts) = self.lay_out(&values)?;
        Ok(self.run_parts(context, &key, &parts, outputs)?.1)
    }
}

impl Compiled {
    /// Whether it has only tensors, and was compiled for those inputs and ranks.
    fn takes(&self, inputs: &[Option<TensorView<'_>>]) -> bool {
        let fits = |(form, given): (&Option<Form>, &Option<TensorView<'_>>)| match (form, given) {
            (Some(Form::Tensor(_, rank)), Some(tensor)) => tensor.shape().len() == *rank,
            _ => form.is_none() && given.is_none(),
        };
        self.has_only_tensors() && self.key.inputs.iter().zip(inputs).all(fits)
    }
}
