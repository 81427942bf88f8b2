//! What a function can tell from its inputs' shapes alone.

use bayplan_graph::size::SizeValues;
use bayplan_onnx::Form;
use bayplan_tensor::shape::{Dims, byte_len};

use super::{Compiled, Function, Key};
use crate::{Error, MemoryPlan, Result, memory_limit};

impl Function {
    /// The shape that the output `name` has for named input shapes. Fails if it depends on data.
    pub fn output_shape(
        &self,
        name: &str,
        input_shapes: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<[usize]>)>,
    ) -> Result<Vec<usize>> {
        let position = self.0.outputs.position(name)?;
        self.with_shapes(input_shapes, |compiled, _, sizes| {
            if !compiled.forms[position].has_shape() {
                return Err(Error::argument(format!("output `{name}` is no tensor")));
            }
            let first_part = compiled.forms[..position].iter().map(Form::tensor_count).sum();
            Ok(compiled.output_shape(first_part, sizes)?.to_vec())
        })
    }

    /// Where every byte would live in a run with named input shapes. No arena is allocated.
    ///
    /// Fails if such a run, with new outputs, would pass the memory limit.
    pub fn plan(
        &self,
        input_shapes: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<[usize]>)>,
    ) -> Result<MemoryPlan> {
        self.with_shapes(input_shapes, |compiled, shapes, sizes| {
            let report = compiled.backend.get().plan(sizes).map_err(Error::run)?;
            let arena_bytes =
                report.as_ref().map_or(0, |report| report.arena_bytes + report.host_bytes);
            let output_bytes = memory_limit::output_bytes(&compiled.signature.outputs, sizes)?;
            let mut budget = compiled.budget.clone();
            budget
                .spend(arena_bytes.saturating_add(output_bytes), || Ok(()))
                .map_err(Error::run)?;
            let report = report.ok_or(Error::argument("this target does not plan its memory"))?;
            let inputs = compiled.inputs.infos.iter().zip(shapes);
            Ok(MemoryPlan {
                inputs: inputs
                    .map(|(info, shape)| (info.name().to_owned(), shape.to_vec()))
                    .collect(),
                #[cfg(feature = "tcu")]
                strategies: self.strategy_plans(),
                ..MemoryPlan::new(report)
            })
        })
    }

    /// Calls `ask` with the graph for these shapes. Any strings are taken to be empty.
    fn with_shapes<T, S: AsRef<[usize]>>(
        &self,
        input_shapes: impl IntoIterator<Item = (impl AsRef<str>, S)>,
        ask: impl Fn(&Compiled, &[Dims], &SizeValues) -> Result<T>,
    ) -> Result<T> {
        let (family, mut slots) = (&*self.0, Vec::new());
        if !family.variants.options.allows_variants() {
            let (first, shapes) = (self.first()?, self.first()?.shapes_for(input_shapes)?);
            return ask(first, &shapes, &first.sizes_for(&shapes)?);
        }
        family.inputs.arrange(input_shapes, &mut slots)?;
        let given: Vec<_> = slots.iter().map(|it| it.as_ref().map(S::as_ref)).collect();
        let (key, shapes) = self.key_for(&given)?;
        family.with_variant(
            &key,
            None,
            || shapes.clone(),
            |it| ask(it, &shapes, &it.sizes_for(&shapes)?),
        )
    }

    /// The key for tensors of these shapes, and the shapes of its graph's inputs.
    pub(super) fn key_for(&self, given: &[Option<&[usize]>]) -> Result<(Key, Vec<Dims>)> {
        let (family, mut shapes) = (&*self.0, Vec::new());
        family.inputs.require_all(given)?;
        let forms =
            family.inputs.infos.iter().zip(given).enumerate().map(|(position, (info, shape))| {
                let Some(shape) = shape else {
                    return Ok(info.is_optional().then_some(Form::Nothing));
                };
                family.check_shape(position, shape)?;
                byte_len(info.element_type(), shape)?;
                let form = Form::of_tensor(info.value_type().present(), shape.len());
                let form = form.ok_or_else(|| info.refusal("has no shape"))?;
                shapes.push(shape.iter().copied().collect());
                shapes.extend((form.tensor_count() > 1).then(|| Dims::from_iter([0])));
                Ok(Some(form))
            });
        let inputs = forms.collect::<Result<_>>()?;
        Ok((Key { inputs, outputs: (0..family.outputs.infos.len()).collect() }, shapes))
    }
}
