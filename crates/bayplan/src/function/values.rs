//! Runs on values of any type.

use std::sync::Arc;

use bayplan_onnx::{Form, Part};
use bayplan_plan::trace;

use super::{Compiled, Context, Family, Function, Key};
use crate::{Error, ErrorKind, Outputs, Result, TensorView, TensorViewMut, Value};

impl Function {
    /// Runs a model whose inputs or outputs may also be strings, sequences, maps or optionals.
    ///
    /// ```
    /// # use bayplan::{Model, Options, TensorView, Value};
    /// # let function = Model::load("../../examples/digits/digits.onnx")?.compile(&Options::new())?;
    /// let image = Value::Tensor(TensorView::new(&[1, 1, 8, 8], &[1_f32; 64])?);
    /// let outputs = function.run_values(&mut function.context(), [("image", image)])?;
    /// assert!(outputs["probabilities"].as_tensor().is_some());
    /// # Ok::<(), bayplan::Error>(())
    /// ```
    pub fn run_values<'input>(
        &self,
        context: &mut Context,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, Value<TensorView<'input>>)>,
    ) -> Result<Outputs<Value>> {
        self.run_for(context, inputs, self.outputs().iter().map(|it| it.name()))
    }

    /// The same, for only the named outputs. They come in the model's order, each once.
    ///
    /// On the CPU, and while the [`Model`](crate::Model) lives, nothing else is computed.
    pub fn run_for<'input>(
        &self,
        context: &mut Context,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, Value<TensorView<'input>>)>,
        outputs: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Outputs<Value>> {
        let (family, mut slots) = (&*self.0, Vec::new());
        family.inputs.arrange(inputs, &mut slots)?;
        let wanted = outputs.into_iter().map(|name| family.outputs.position(name.as_ref()));
        let mut wanted: Vec<_> = wanted.collect::<Result<_>>()?;
        wanted.sort_unstable();
        wanted.dedup();
        if self.carried_inputs().len() > 0 {
            return self.run_with_state(context, &slots, &wanted);
        }

        context.begin_run(self)?;
        let (key, parts) = family.lay_out(&slots)?;
        let mut run = |key: &Key| family.run_parts(context, key, &parts, &mut []);
        let is_part = (1..key.outputs.len()).contains(&wanted.len());
        let outcome = (is_part && family.variants.can_leave_outputs_out())
            .then(|| run(&Key { inputs: key.inputs.clone(), outputs: wanted.clone() }))
            .filter(|it| !it.as_ref().is_err_and(|error| error.kind() == ErrorKind::Io));
        let (compiled, tensors) = outcome.unwrap_or_else(|| run(&key))?;

        let (mut tensors, mut values) = (tensors.0.into_iter().map(|it| it.1), Vec::new());
        for (&position, form) in compiled.key.outputs.iter().zip(&compiled.forms) {
            let name = family.outputs.infos[position].shared_name();
            let value = form.assemble(&mut tensors);
            let value =
                value.map_err(|cause| Error::argument(format!("output `{name}`: {cause}")))?;
            values.extend(wanted.binary_search(&position).is_ok().then_some((name, value)));
        }
        Ok(Outputs(values))
    }

    /// Such a function has only tensors.
    fn run_with_state(
        &self,
        context: &mut Context,
        slots: &[Option<Value<TensorView<'_>>>],
        wanted: &[usize],
    ) -> Result<Outputs<Value>> {
        let given = self
            .0
            .inputs
            .infos
            .iter()
            .zip(slots)
            .filter_map(|(info, it)| Some((info, it.as_ref()?)));
        let tensors = given.map(|(info, value)| {
            let tensor = value.as_tensor().ok_or_else(|| info.refusal("is no tensor"))?;
            Ok((info.name(), *tensor))
        });
        let Outputs(all) = self.run(context, tensors.collect::<Result<Vec<_>>>()?)?;
        let is_wanted =
            |name: &str| self.0.outputs.position(name).is_ok_and(|it| wanted.contains(&it));
        Ok(Outputs(
            all.into_iter()
                .filter(|it| is_wanted(&it.0))
                .map(|(name, it)| (name, it.into()))
                .collect(),
        ))
    }
}

impl Family {
    /// Checks the inputs, and returns their key, with all outputs, and their tensors.
    pub(super) fn lay_out<'a>(
        &self,
        slots: &'a [Option<Value<TensorView<'a>>>],
    ) -> Result<(Key, Vec<Part<'a>>)> {
        self.inputs.require_all(slots)?;
        let mut parts = Vec::new();
        let forms = slots.iter().enumerate().map(|(position, slot)| {
            let info = &self.inputs.infos[position];
            let Some(value) = slot else { return Ok(info.is_optional().then_some(Form::Nothing)) };
            if let Some(tensor) = value.as_tensor().filter(|_| info.is_tensor()) {
                self.inputs.check_element(position, tensor.element_type())?;
            }
            let form = Form::lay_out(value, info.value_type(), &mut parts);
            let form =
                form.map_err(|cause| Error::argument(format!("input `{}`: {cause}", info.name())))?;
            value.shape().map_or(Ok(()), |shape| self.check_shape(position, shape))?;
            Ok(Some(form))
        });
        let inputs = forms.collect::<Result<_>>()?;
        Ok((Key { inputs, outputs: (0..self.outputs.infos.len()).collect() }, parts))
    }

    /// As in ONNX Runtime, a vector of one element can be given for a scalar.
    pub(super) fn check_shape(&self, position: usize, shape: &[usize]) -> Result<()> {
        let is_scalar = shape == [1] && self.inputs.infos[position].shape().is_empty();
        if is_scalar && self.variants.can_compile() {
            Ok(())
        } else {
            self.inputs.check_shape(position, shape)
        }
    }

    /// `lent` has a slot for each output if all must be tensors, and is empty otherwise.
    pub(super) fn run_parts(
        &self,
        context: &mut Context,
        key: &Key,
        parts: &[Part<'_>],
        lent: &mut [Option<TensorViewMut<'_>>],
    ) -> Result<(Arc<Compiled>, Outputs)> {
        let shapes =
            || parts.iter().map(|it| it.view().shape().iter().copied().collect()).collect();
        self.with_variant(key, context.recent(key), shapes, |compiled| {
            if !lent.is_empty() {
                self.require_tensors(compiled)?;
            }
            let mut inputs: Vec<_> = parts.iter().map(|part| Some(part.view())).collect();
            let mut outputs: Vec<_> =
                lent.iter_mut().map(|it| it.as_mut().map(TensorViewMut::view_mut)).collect();
            outputs.resize_with(compiled.outputs.infos.len(), || None);
            let workspace = context.workspace(compiled);
            let tensors =
                trace::run(|| compiled.run(workspace, &mut [], &mut inputs, &mut outputs))?;
            Ok((compiled.clone(), tensors))
        })
    }

    pub(super) fn require_tensors(&self, compiled: &Compiled) -> Result<()> {
        let mut outputs = compiled.forms.iter().zip(&self.outputs.infos);
        outputs.find(|(form, _)| !matches!(form, Form::Tensor(..))).map_or(
            Ok(()),
            |(form, info)| {
                let (name, ty) = (info.name(), form.value_type());
                Err(Error::argument(format!(
                    "output `{name}` is of the type `{ty}`, which only `run_values` gives"
                )))
            },
        )
    }
}
