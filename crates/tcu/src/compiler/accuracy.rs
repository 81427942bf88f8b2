//! Where fixed point hurts: each layer's result beside the same layer's in `f32`.

use std::sync::Arc;

use bayplan_graph::{Invalid, Origin, invalid};

use super::frontend::Translation;
use super::network::TensorId;
use super::{Compiled, Lowered, Residency, WholeLayers};
use crate::{Architecture, Bus, DataType, Emulator};

const ROOMY_DEPTH: usize = u32::MAX as usize;
const ROOMY_ACCUMULATORS: usize = 1024;

#[derive(Clone, Debug)]
pub struct LayerError {
    pub origin: Origin,
    /// The largest size of an `f32` result.
    pub peak: f64,
    /// These include what the layer inherits from those before it.
    pub max_error: f64,
    pub rms_error: f64,
    pub saturations: u64,
}

impl Compiled {
    /// `inputs` are as for [`write_inputs`](Self::write_inputs), and hold `runs` runs.
    pub fn layer_errors(&self, inputs: &[&[f32]], runs: usize) -> Result<Vec<LayerError>, Invalid> {
        let WholeLayers { translation, unpruned } = &*self.whole_layers;
        let whole = unpruned.as_ref().map(|it| translation.with_network(it.network.clone()));
        let own = self.twin(translation.clone(), self.program.architecture.data_type)?;
        let exact = self.twin(whole.map_or(translation.clone(), Arc::new), DataType::Float32)?;
        let mut twins =
            [(&own, own.program.emulator(None)?), (&exact, exact.program.emulator(None)?)];

        let layers = &translation.network.layers;
        let errors = layers.iter().map(|layer| LayerError {
            origin: layer.origin.clone(),
            peak: 0.0,
            max_error: 0.0,
            rms_error: 0.0,
            saturations: 0,
        });
        let mut errors: Vec<_> = errors.collect();
        for run in 0..runs {
            twins
                .iter_mut()
                .try_for_each(|(it, emulator)| it.write_inputs(emulator, inputs, run))?;
            let mut done = [0; 2];
            for (layer, error) in layers.iter().zip(&mut errors) {
                let tensor = layer.stores().last().expect("every layer stores something");
                for ((it, emulator), done) in twins.iter_mut().zip(&mut done) {
                    let mut layers = it.translation.network.layers.iter();
                    let index = layers.position(|layer| layer.stores().any(|it| it == tensor));
                    let end = index.expect("both store it") + 1;
                    for index in std::mem::replace(done, end)..end {
                        error.saturations += it.run_layer(emulator, index)?;
                    }
                }
                let kept = unpruned.as_ref().and_then(|it| it.kept[tensor].as_deref());
                let found = own.elements(&mut twins[0].1, tensor, None)?;
                let expected = exact.elements(&mut twins[1].1, tensor, kept)?;
                for (found, expected) in found.iter().zip(&expected) {
                    error.peak = error.peak.max(expected.abs());
                    error.max_error = error.max_error.max((found - expected).abs());
                }
                let squares = found.iter().zip(&expected).map(|(a, b)| (a - b).powi(2));
                error.rms_error += squares.sum::<f64>() / (runs * found.len()) as f64;
            }
        }
        errors.iter_mut().for_each(|error| error.rms_error = error.rms_error.sqrt());
        Ok(errors)
    }

    /// A program for whole layers, on a design with room for them all.
    fn twin(&self, translation: Arc<Translation>, data_type: DataType) -> Result<Self, Invalid> {
        let own = self.program.architecture;
        let roomy = Architecture {
            data_type,
            dram0_depth: ROOMY_DEPTH,
            dram1_depth: ROOMY_DEPTH,
            local_depth: ROOMY_DEPTH,
            // A curve has more knots in floats.
            accumulator_depth: own.accumulator_depth + ROOMY_ACCUMULATORS,
            ..own
        };
        let lowered =
            Lowered::of_layers(translation, self.whole_layers.clone(), roomy, Bus::default());
        let twin = lowered.compile(Residency::TENSORS);
        twin.ok_or_else(|| invalid!("the model is too large to repeat in `f32`"))
    }

    /// Runs one layer at a time, and returns the first whose sums or products leave the range. There
    /// is none if only unused lanes do.
    pub(crate) fn first_saturating(
        &self,
        emulator: &mut Emulator,
    ) -> Result<Option<&Origin>, Invalid> {
        for (index, layer) in self.summary.layers.iter().enumerate() {
            if self.run_layer(emulator, index)? > 0 {
                return Ok(Some(&layer.origin));
            }
        }
        Ok(None)
    }

    /// Returns how often it saturated in lanes that are used.
    fn run_layer(&self, emulator: &mut Emulator, index: usize) -> Result<u64, Invalid> {
        let is_stream = self.translation.network.layers[index].source.is_stream();
        let run = if is_stream { Emulator::run_stream } else { Emulator::run };
        let own = self.summary.layers[index].instructions.clone();
        Ok(run(emulator, &self.program.instructions[own])?.saturations)
    }

    /// The elements of a tensor that are stored, in all channels or in these.
    fn elements(
        &self,
        emulator: &mut Emulator,
        tensor: TensorId,
        channels: Option<&[usize]>,
    ) -> Result<Vec<f64>, Invalid> {
        let (grid, home) =
            (&self.translation.network.tensors[tensor], self.placement.homes[tensor]);
        let scalars = emulator.read(home.store(), home.address(), grid.vectors())?;
        let stored = (0..grid.extent.len()).map(|at| grid.extent.element(at));
        let stored =
            stored.filter(|it| channels.is_none_or(|kept| kept.binary_search(&it[3]).is_ok()));
        let stored = stored.filter_map(|element| grid.locate(element));
        let ty = self.program.architecture.data_type;
        Ok(stored.map(|(vector, lane)| ty.value(scalars[vector * grid.lanes + lane])).collect())
    }
}
