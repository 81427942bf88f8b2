//! The emulator's part in the life cycle. Tensors are packed and unpacked on the way.

use std::sync::Arc;

use bayplan_graph::size::SizeValues;
use bayplan_graph::{Invalid, invalid};
use bayplan_plan::RunError;
use bayplan_plan::backend::{Backend, Call, Runner};
use bayplan_plan::report::MemoryReport;
use bayplan_tensor::{Tensor, TensorView};

use crate::compiler::CLIPPING_HELP;
use crate::{Compiled, Emulator};

#[derive(Debug)]
pub struct TcuBackend {
    compiled: Arc<Compiled>,
    /// An accelerator with the constants loaded. Each caller gets a copy.
    loaded: Option<Emulator>,
    allows_clipping: bool,
}

impl TcuBackend {
    /// Unless clipping is allowed, a run fails if an input or a result is beyond the numbers' range.
    pub fn new(compiled: Arc<Compiled>, allows_clipping: bool) -> Self {
        Self { compiled, loaded: None, allows_clipping }
    }
}

impl Backend for TcuBackend {
    fn constants_bytes(&self) -> usize {
        self.compiled.constants_bytes()
    }

    fn setup_runs(&mut self) -> Result<(), RunError> {
        self.loaded = Some(self.compiled.program.emulator(None).map_err(RunError::resources)?);
        Ok(())
    }

    fn runner(&self) -> Box<dyn Runner> {
        let emulator = self.loaded.clone().expect("the life cycle begins with `setup_runs`");
        let (compiled, allows_clipping) = (self.compiled.clone(), self.allows_clipping);
        Box::new(Accelerator { compiled, emulator, allows_clipping, results: Vec::new() })
    }

    fn tear_down_runs(&mut self) {
        self.loaded = None;
    }

    fn plan(&self, _: &SizeValues) -> Result<Option<MemoryReport>, RunError> {
        Ok(Some(self.compiled.report()))
    }
}

struct Accelerator {
    compiled: Arc<Compiled>,
    emulator: Emulator,
    allows_clipping: bool,
    /// For each output, what the device has computed in this call.
    results: Vec<Vec<f32>>,
}

impl Compiled {
    /// The inputs as floats, and how often the program must run to go through their batch.
    pub fn batch<'a>(&self, inputs: &[TensorView<'a>]) -> Result<(Vec<&'a [f32]>, usize), Invalid> {
        let (mut floats, mut counts) = (vec![&[][..]; inputs.len()], Vec::new());
        for (position, shape) in self.input_shapes() {
            floats[position] = inputs[position].as_slice()?;
            counts.push(floats[position].len() / shape.iter().product::<usize>());
        }
        let runs = if counts.contains(&0) { 0 } else { counts.iter().copied().max().unwrap_or(1) };
        bayplan_graph::ensure!(
            counts.iter().all(|&count| count == runs || count == 1),
            "on the TCU all inputs must have one batch size, but they have {counts:?}"
        );
        Ok((floats, runs))
    }
}

impl Accelerator {
    fn run_batch(&mut self, inputs: &[TensorView<'_>]) -> Result<(), Invalid> {
        let (inputs, runs) = self.compiled.batch(inputs)?;
        if !self.allows_clipping {
            self.check_inputs(&inputs)?;
        }
        for run in 0..runs {
            self.compiled.write_inputs(&mut self.emulator, &inputs, run)?;
            let report = self.emulator.run(&self.compiled.program.instructions)?;
            if let Some(finding) = report.findings.first() {
                return Err(invalid!("the compiled program is faulty: {finding}"));
            }
            // A run never overwrites its inputs, so it can be repeated as it is.
            if report.saturations > 0
                && !self.allows_clipping
                && let Some(layer) = self.compiled.first_saturating(&mut self.emulator)?
            {
                return Err(invalid!(
                    "a sum or product in {layer} is beyond {}; {CLIPPING_HELP}",
                    self.compiled.program.architecture.data_type.range(),
                ));
            }
            for (index, result) in self.results.iter_mut().enumerate() {
                result.extend(self.compiled.read_output(&mut self.emulator, index)?);
            }
        }
        Ok(())
    }

    /// Even with floats they must be finite: the array multiplies each lane by the zeros of a tile,
    /// which would spread NaNs to results that do not depend on it.
    fn check_inputs(&self, inputs: &[&[f32]]) -> Result<(), Invalid> {
        let ty = self.compiled.program.architecture.data_type;
        for input in &self.compiled.translation.inputs {
            let (name, values) = (&input.name, inputs[input.position]);
            if let Some(at) = values.iter().position(|&it| !it.is_finite() || !ty.holds(it)) {
                let (value, range) = (values[at], ty.range());
                return Err(invalid!(
                    "input `{name}` has {value:?} at index {at}, beyond {range}; {CLIPPING_HELP}"
                ));
            }
        }
        Ok(())
    }

    fn finish_on_host(&self, call: &mut Call<'_, '_, '_>) -> Result<(), Invalid> {
        for (output, result) in self.compiled.translation.outputs.iter().zip(&self.results) {
            let shape = call.sizes.dims(&output.ty.shape);
            // An output that does not follow the batch is the same in each run.
            let values = result.iter().cycle().take(shape.iter().product()).copied();
            let mut value = Tensor::new(&shape, &values.collect::<Vec<_>>())?;
            for (op, ty) in &output.on_host {
                let mut next = Tensor::zeros(ty.element, &call.sizes.dims(&ty.shape))?;
                op.reference(&[value.view()], next.view_mut(), call.sizes)?;
                value = next;
            }
            call.outputs[output.position].as_mut_bytes().copy_from_slice(value.view().as_bytes());
        }
        Ok(())
    }
}

impl Runner for Accelerator {
    fn before_run(&mut self, call: &mut Call<'_, '_, '_>) -> Result<(), RunError> {
        self.results = vec![Vec::new(); call.outputs.len()];
        Ok(())
    }

    fn execute(&mut self, call: &mut Call<'_, '_, '_>) -> Result<(), RunError> {
        self.run_batch(call.inputs).map_err(blame)
    }

    fn after_run(&mut self, call: &mut Call<'_, '_, '_>, succeeded: bool) -> Result<(), RunError> {
        if succeeded { self.finish_on_host(call).map_err(blame) } else { Ok(()) }
    }

    fn late_output(&self, _: usize) -> &[u8] {
        unreachable!("the compiler refuses sizes that depend on data")
    }
}

fn blame(cause: Invalid) -> RunError {
    RunError::node(&"the TCU".into(), cause)
}
