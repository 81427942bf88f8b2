//! Sets a back end up and tears it down, so that no caller can get the order wrong.

use bayplan_plan::RunError;
use bayplan_plan::backend::Backend;

use crate::backends::{TargetBackend, TargetRunner};

/// A back end between `setup_runs` and `tear_down_runs`.
pub(crate) struct ReadyBackend(TargetBackend);

impl ReadyBackend {
    pub fn set_up(backend: TargetBackend) -> Result<Self, RunError> {
        // Wrapped first, so that a setup that fails halfway is torn down too.
        let mut ready = Self(backend);
        ready.0.setup_runs()?;
        Ok(ready)
    }

    pub fn get(&self) -> &dyn Backend {
        &*self.0
    }

    #[cfg(feature = "tcu")]
    pub fn tcu(&self) -> Option<&crate::tcu::Emulated> {
        if let TargetBackend::Tcu(tcu) = &self.0 { Some(tcu) } else { None }
    }

    pub fn runner(&self) -> TargetRunner {
        self.0.target_runner()
    }
}

impl Drop for ReadyBackend {
    fn drop(&mut self) {
        self.0.tear_down_runs();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use bayplan_graph::cutting::Skeleton;
    use bayplan_onnx::Imported;
    use bayplan_onnx::proto::*;
    use bayplan_plan::Signature;
    use bayplan_plan::backend::{Call, Runner};
    use prost::Message;

    use super::*;
    use crate::function::{Compiled, Interface};
    use crate::{Context, Function, Model, Options, TensorView};

    /// A back end that notes each step, and fails in the one that it is told to.
    #[derive(Clone, Default)]
    struct Recorder {
        log: Arc<Mutex<Vec<&'static str>>>,
        fails_in: Arc<Mutex<&'static str>>,
    }

    impl Recorder {
        fn note(&self, step: &'static str) -> Result<(), RunError> {
            self.log.lock().unwrap().push(step);
            if *self.fails_in.lock().unwrap() == step {
                Err(RunError::resources(step))
            } else {
                Ok(())
            }
        }

        fn fail_in(&self, step: &'static str) {
            *self.fails_in.lock().unwrap() = step;
        }

        /// The steps since the last call.
        fn take(&self) -> Vec<&'static str> {
            std::mem::take(&mut self.log.lock().unwrap())
        }

        fn compile(&self) -> crate::Result<Function> {
            let shape = Some(TensorShapeProto { dim: vec![Default::default()] });
            let tensor_type = Some(TensorTypeProto { elem_type: 1, shape });
            let r#type = Some(TypeProto { tensor_type, ..TypeProto::default() });
            let ports = vec![ValueInfoProto { name: "x".into(), r#type }];
            let graph = GraphProto { input: ports.clone(), output: ports, ..GraphProto::default() };
            let opset_import = vec![OperatorSetIdProto { domain: String::new(), version: 18 }];
            let file = ModelProto {
                ir_version: 8,
                graph: Some(graph),
                opset_import,
                ..ModelProto::default()
            };
            let (model, options) = (Model::from_bytes(file.encode_to_vec())?, Options::new());
            Function::built_by(&model, &options, |key, Imported { graph, outputs, guesses, .. }| {
                let (signature, skeleton) = (Signature::of(&graph), Skeleton::of(&graph));
                let forms = outputs.into_iter().map(|(_, form)| form).collect();
                let interface =
                    Interface { key, forms, guesses, signature, skeleton, carried: Vec::new() };
                Compiled::new(
                    interface,
                    TargetBackend::host(self.clone()),
                    Default::default(),
                    &options,
                )
            })
        }
    }

    impl Backend for Recorder {
        fn constants_bytes(&self) -> usize {
            0
        }

        fn setup_runs(&mut self) -> Result<(), RunError> {
            self.note("setup_runs")
        }

        fn runner(&self) -> Box<dyn Runner> {
            Box::new(self.clone())
        }

        fn tear_down_runs(&mut self) {
            self.note("tear_down_runs").unwrap();
        }
    }

    impl Runner for Recorder {
        fn before_run(&mut self, _: &mut Call<'_, '_, '_>) -> Result<(), RunError> {
            self.note("before_run")
        }

        fn execute(&mut self, _: &mut Call<'_, '_, '_>) -> Result<(), RunError> {
            self.note("execute")
        }

        fn after_run(&mut self, _: &mut Call<'_, '_, '_>, succeeded: bool) -> Result<(), RunError> {
            self.note(if succeeded { "after_run" } else { "after_failed_run" })
        }

        fn late_output(&self, _: usize) -> &[u8] {
            &[]
        }
    }

    const GOOD_RUN: [&str; 3] = ["before_run", "execute", "after_run"];

    fn run_with(function: &Function, context: &mut Context, name: &str) -> Result<(), String> {
        let input = TensorView::new(&[1], &[0_f32]).unwrap();
        function.run(context, [(name, input)]).map(drop).map_err(|error| error.to_string())
    }

    #[test]
    fn setup_and_tear_down_happen_once_around_all_runs() {
        let recorder = Recorder::default();
        let function = recorder.compile().unwrap();
        assert_eq!(recorder.take(), ["setup_runs"]);

        let clone = function.clone();
        let (mut first, mut second) = (function.context(), clone.context());
        run_with(&function, &mut first, "x").unwrap();
        run_with(&clone, &mut first, "x").unwrap();
        run_with(&function, &mut second, "x").unwrap();
        assert_eq!(recorder.take(), GOOD_RUN.repeat(3));

        drop((function, clone, first));
        assert_eq!(recorder.take(), [""; 0], "a context still holds the back end");
        drop(second);
        assert_eq!(recorder.take(), ["tear_down_runs"]);
    }

    #[test]
    fn a_failed_run_is_ended_and_the_next_one_is_whole() {
        let recorder = Recorder::default();
        let function = recorder.compile().unwrap();
        let mut context = function.context();
        recorder.take();
        for (step, expected) in [
            ("before_run", &["before_run", "after_failed_run"][..]),
            ("execute", &["before_run", "execute", "after_failed_run"]),
            ("after_run", &GOOD_RUN),
        ] {
            recorder.fail_in(step);
            assert_eq!(run_with(&function, &mut context, "x"), Err(step.to_owned()));
            assert_eq!(recorder.take(), expected);

            recorder.fail_in("");
            run_with(&function, &mut context, "x").unwrap();
            assert_eq!(recorder.take(), GOOD_RUN);
        }
        run_with(&function, &mut context, "misspelt").unwrap_err();
        drop((function, context));
        assert_eq!(recorder.take(), ["tear_down_runs"], "bad arguments never reach the back end");
    }

    #[test]
    fn a_failed_setup_is_torn_down() {
        let recorder = Recorder::default();
        recorder.fail_in("setup_runs");
        assert_eq!(recorder.compile().unwrap_err().to_string(), "setup_runs");
        assert_eq!(recorder.take(), ["setup_runs", "tear_down_runs"]);
    }
}
