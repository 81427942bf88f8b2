//! One mutated file, and what is done with it.

use std::io::Cursor;

use bayplan::files::ImageOptions;
use bayplan::{ElementType, Function, Model, Options, Target, Tensor, TensorInfo};
use bayplan_onnx::proto::ModelProto;
use bayplan_tensor::files::{image, npy, npz, safetensors};
use bayplan_tensor::scalar::{self, ReadScalars, Scalar};
use fastrand::Rng;
use prost::Message;

use crate::corpus::{Case, Corpus, Format};
use crate::mutate_bytes::{self, awkward_float, awkward_integer};
use crate::mutate_model;

// A model may ask for any amount of honest work. Within these, that ends in seconds.
const MEMORY_LIMIT: usize = 1 << 20;
const ITERATION_LIMIT: u64 = 200;
const MAX_INPUT_ELEMENTS: usize = 1 << 14;

pub struct Trial<'a> {
    pub bytes: Vec<u8>,
    subject: Subject<'a>,
    rng: Rng,
}

#[derive(Clone, Copy)]
enum Subject<'a> {
    Model(&'a Case),
    File(Format),
}

impl<'a> Trial<'a> {
    pub fn new(corpus: &'a Corpus, number: u64) -> Self {
        let mut rng = Rng::with_seed(number);
        let changes = [1, 1, 1, 2, 2, 4][rng.usize(..6)];
        if rng.u8(..5) == 0 {
            let (format, mut bytes) = corpus.files[rng.usize(..corpus.files.len())].clone();
            (0..changes).for_each(|_| mutate_bytes::mutate(&mut bytes, &mut rng));
            return Self { bytes, subject: Subject::File(format), rng };
        }

        let at = rng.usize(..corpus.cases.len());
        let (case, mut model) = (&corpus.cases[at], corpus.cases[at].model.clone());
        let is_structural = rng.u8(..5) > 0;
        for _ in 0..if is_structural { changes } else { 0 } {
            // Neighbours in the corpus mostly test the same operator, so their attributes fit.
            let reach = if rng.u8(..4) > 0 { 6 } else { corpus.cases.len() };
            let donor = (at + rng.usize(..2 * reach)).saturating_sub(reach) % corpus.cases.len();
            mutate_surely(&mut model, &corpus.cases[donor].model, &mut rng);
        }
        let mut bytes = model.encode_to_vec();
        if !is_structural {
            (0..changes).for_each(|_| mutate_bytes::mutate(&mut bytes, &mut rng));
        }
        Self { bytes, subject: Subject::Model(case), rng }
    }

    /// Returns how far it got.
    pub fn run(&mut self) -> &'static str {
        match self.subject {
            Subject::Model(case) => self.run_model(case),
            Subject::File(format) if self.is_readable(format) => "tensor files read",
            Subject::File(_) => "tensor files refused",
        }
    }

    fn is_readable(&self, format: Format) -> bool {
        let bytes = &self.bytes[..];
        match format {
            Format::Npy => npy::read(bytes, bytes.len() as u64).is_ok(),
            Format::Npz => npz::read(Cursor::new(bytes)).is_ok(),
            Format::Safetensors => safetensors::read(bytes).is_ok(),
            Format::Proto => bayplan_onnx::read_tensor(bytes.to_vec()).is_ok(),
            Format::Image => {
                let (shape, options) = ([3, 5, 7].map(Some), ImageOptions::new().resize_to_input());
                image::read(Cursor::new(bytes), ElementType::F32, &shape, &options.crop(true))
                    .is_ok()
            }
        }
    }

    fn run_model(&mut self, case: &Case) -> &'static str {
        let Ok(model) = Model::from_bytes(self.bytes.clone()) else { return "models not decoded" };
        let target = if self.rng.u8(..4) == 0 { Target::Reference } else { Target::Cpu };
        let options = Options::new().target(target).threads(1);
        let options = options.memory_limit(MEMORY_LIMIT).iteration_limit(ITERATION_LIMIT);
        let Ok(function) = model.compile(&options) else { return "models not compiled" };

        // Twice, so that the second run meets whatever the first left in the context.
        let mut context = function.context();
        let runs = [false, true].map(|is_damaged| {
            let inputs = self.inputs(&function, case, is_damaged)?;
            let names = function.inputs().iter().map(TensorInfo::name);
            function.run(&mut context, names.zip(inputs.iter().map(Tensor::view))).ok()
        });
        if runs.iter().any(Option::is_some) { "models run" } else { "models refused at run time" }
    }

    /// The case's own inputs, fitted to what the mutated model takes.
    fn inputs(
        &mut self,
        function: &Function,
        case: &Case,
        is_damaged: bool,
    ) -> Option<Vec<Tensor>> {
        let rng = &mut self.rng;
        let inputs = function.inputs().iter().enumerate().map(|(index, info)| {
            let own = case.inputs.get(index).map(Tensor::view).filter(|own| !own.is_empty());
            let shape = info.shape().iter().enumerate().map(|(axis, dim)| {
                let kept = own.and_then(|own| own.shape().get(axis).copied());
                let free = kept.filter(|_| !is_damaged || rng.bool());
                dim.fixed().or(free).unwrap_or_else(|| rng.usize(..4))
            });
            let shape: Vec<_> = shape.collect();
            let len = shape.iter().try_fold(1_usize, |len, &axis| len.checked_mul(axis));
            let len = len.filter(|&len| len <= MAX_INPUT_ELEMENTS)?;
            let damaged = (is_damaged && rng.bool()).then(|| rng.usize(..=len.saturating_sub(1)));
            let values = (0..len).map(|at| match own {
                Some(own) if damaged != Some(at) => own.get(at % own.len()),
                _ if info.element_type().is_float() => Scalar::Float(awkward_float(rng).into()),
                _ => awkward_integer(rng).into(),
            });
            scalar::collect(info.element_type(), &shape, values).ok()
        });
        inputs.collect()
    }
}

/// A mutation may pick a part that the model lacks.
fn mutate_surely(model: &mut ModelProto, donor: &ModelProto, rng: &mut Rng) {
    let before = model.encode_to_vec();
    for _ in 0..32 {
        mutate_model::mutate(model, donor, rng);
        if model.encode_to_vec() != before {
            return;
        }
    }
}
