//! What only a function for the TCU can tell.

use super::Function;
use crate::{Error, Result, StrategyPlan, TensorView, tcu};

impl Function {
    /// The program that the emulator runs, if the target is the TCU.
    pub fn tcu_program(&self) -> Option<&tcu::Program> {
        self.first().ok()?.backend.tcu().map(|tcu| &tcu.program)
    }

    /// Runs the model on the TCU twice, in its own numbers and in `f32`, and compares each layer.
    pub fn tcu_layer_errors<'input>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, TensorView<'input>)>,
    ) -> Result<Vec<tcu::LayerAccuracy>> {
        let cause = "layers' errors are measured only where the target is a `.tarch` file";
        let program = self.tcu_program().ok_or(Error::argument(cause))?;
        let mut slots: Vec<Option<TensorView<'_>>> = Vec::new();
        self.0.inputs.arrange(inputs, &mut slots)?;
        let given = self.0.inputs.infos.iter().zip(&slots);
        let given = given.filter_map(|(info, slot)| Some((info.name(), slot.as_ref()?.shape())));
        self.first()?.sizes_for(&self.first()?.shapes_for(given)?)?;
        program.layer_errors(&slots.into_iter().flatten().collect::<Vec<_>>())
    }

    /// What each strategy would give, if the target is the TCU.
    pub(super) fn strategy_plans(&self) -> Vec<StrategyPlan> {
        let compilers = self.first().into_iter().filter_map(|it| Some(&it.backend.tcu()?.compiler));
        compilers.flat_map(|compiler| compiler.compare(self.0.variants.options.strategy)).collect()
    }
}
