//! `OrtSession`: loading a model, and what is kept of it.

pub mod asynchronous;
pub mod binding;
mod contexts;
pub mod metadata;
mod model_file;
pub mod ports;
pub mod profile;
pub mod run;

use std::collections::HashMap;
use std::ffi::CStr;
use std::sync::Arc;

use bayplan::{Dim, Function, Model, Options, ValueType};

use self::asynchronous::Workers;
use self::contexts::Contexts;
use self::ports::Ports;
use self::profile::Profile;
use crate::boundary::{Array, Count, New, Object};
use crate::environment::{Environment, PrepackedWeights};
use crate::session_options::{SessionOptions, path};
use crate::status::{Code, Result, Status};

const NO_CPU: &CStr = c"session.disable_cpu_ep_fallback";

pub struct Session {
    runner: Arc<Runner>,
    ports: Ports,
    workers: Workers,
}

impl Object for Session {
    const NAME: &str = "OrtSession";
}

/// What a run needs. Those that are under way on other threads share it.
struct Runner {
    /// Variants of the function are compiled from it.
    model: Model,
    function: Function,
    output_positions: HashMap<String, usize>,
    gives_only_numbers: bool,
    contexts: Contexts,
    profile: Profile,
}

impl Session {
    fn new(
        environment: &Environment,
        options: Option<&SessionOptions>,
        load: impl FnOnce() -> Result<Model>,
    ) -> Result<Self> {
        let defaults = SessionOptions::default();
        let options = options.unwrap_or(&defaults);
        if options.entries.get(NO_CPU) == Some(c"1") {
            return Err(Status::fail(format!("only the CPU can run it, and {NO_CPU:?} is set")));
        }
        let check_cancelled = || match options.is_load_cancelled.get() {
            true => Err(Status::new(Code::LoadCanceled, "loading was cancelled")),
            false => Ok(()),
        };

        let profile = Profile::new(options.profile_prefix.as_deref());
        let mut model = profile.record(load)?;
        for (location, bytes) in &options.external_data {
            model = model.with_external_data(location, &bytes[..]);
        }
        check_cancelled()?;
        let settings = compile_options(environment, options, &model);
        let function = profile.record(|| model.compile(&settings))?;
        check_cancelled()?;
        if let Some(file) = &options.saved_model {
            model_file::save(&model, file)
                .map_err(|cause| Status::fail(format!("`{}`: {cause}", file.display())))?;
        }

        let outputs = function.outputs().iter();
        Ok(Self {
            ports: Ports::new(&model, &function),
            workers: Workers::default(),
            runner: Arc::new(Runner {
                output_positions: outputs.clone().map(|it| it.name().to_owned()).zip(0..).collect(),
                gives_only_numbers: outputs
                    .clone()
                    .all(|it| matches!(it.value_type(), ValueType::Tensor(_))),
                contexts: Contexts::default(),
                model,
                function,
                profile,
            }),
        })
    }
}

fn compile_options(environment: &Environment, options: &SessionOptions, model: &Model) -> Options {
    let threads = if options.uses_global_threads { environment.threads } else { options.threads };
    let mut settings = Options::new().threads(threads);
    for input in model.inputs() {
        for (axis, dim) in input.shape().unwrap_or_default().iter().enumerate() {
            if let Dim::Free(Some(name)) = dim
                && let Some(&len) = options.axes.get(name)
            {
                settings = settings.input_length(input.name(), axis, len);
            }
        }
    }
    settings
}

pub fn from_file(
    environment: &Environment,
    file: &CStr,
    options: Option<&SessionOptions>,
    out: New<Session>,
) -> Result {
    out.give(Session::new(environment, options, || model_file::load(path(file)))?)
}

pub fn from_bytes(
    environment: &Environment,
    bytes: Array<u8>,
    len: Count,
    options: Option<&SessionOptions>,
    out: New<Session>,
) -> Result {
    out.give(Session::new(environment, options, || model_file::read(bytes.of(len)?))?)
}

pub fn from_file_with_weights(
    environment: &Environment,
    file: &CStr,
    options: Option<&SessionOptions>,
    _: Option<&PrepackedWeights>,
    out: New<Session>,
) -> Result {
    from_file(environment, file, options, out)
}

pub fn from_bytes_with_weights(
    environment: &Environment,
    bytes: Array<u8>,
    len: Count,
    options: Option<&SessionOptions>,
    _: Option<&PrepackedWeights>,
    out: New<Session>,
) -> Result {
    from_bytes(environment, bytes, len, options, out)
}

/// For a setting that only tunes ONNX Runtime.
pub fn accept(_: &Session) -> Result {
    Ok(())
}
