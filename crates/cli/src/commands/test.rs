//! `bayplan test`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use bayplan::{
    Context, ElementType, ErrorKind, Function, Model, TensorInfo, TensorView, Value, files,
};
use bayplan_tensor::scalar::ReadScalars;

use crate::arguments::CompileArguments;
use crate::display::{line, lines};
use crate::summary::decoded;

#[derive(clap::Args)]
pub struct Arguments {
    /// Folders with a model.onnx, and test_data_set_N folders of input_N.pb and output_N.pb
    #[arg(required = true, value_name = "CASE_DIR")]
    cases: Vec<PathBuf>,

    #[command(flatten)]
    tolerance: Tolerance,

    #[command(flatten)]
    compile: CompileArguments,
}

/// A float may be off by the sum of the three.
#[derive(clap::Args)]
#[command(next_help_heading = "Tolerance for floats (the three add up)")]
struct Tolerance {
    /// As a share of the expected element
    #[arg(long, default_value_t = 1e-3)]
    rtol: f64,

    /// As an absolute amount
    #[arg(long, default_value_t = 1e-7)]
    atol: f64,

    /// As a share of the expected output's largest element
    #[arg(long, default_value_t = 0.0)]
    peak_tol: f64,
}

impl Arguments {
    pub fn execute(self, out: &mut dyn Write) -> Result<()> {
        let mut failed = 0;
        for case in &self.cases {
            let name = line(&case.display().to_string());
            let Err(error) = self.run_case(case) else {
                writeln!(out, "ok {name}")?;
                continue;
            };
            failed += 1;
            let is_refusal = error
                .downcast_ref::<bayplan::Error>()
                .is_some_and(|error| error.kind() == ErrorKind::Compile);
            let verdict = if is_refusal { "refused" } else { "FAILED" };
            writeln!(out, "{verdict} {name}: {}", lines(&format!("{error:#}")))?;
        }
        writeln!(out, "{} passed, {failed} failed", self.cases.len() - failed)?;
        ensure!(failed == 0, "{failed} of {} cases did not pass", self.cases.len());
        Ok(())
    }

    /// Every data set runs on one compiled function and one context.
    fn run_case(&self, case: &Path) -> Result<()> {
        let model = Model::load(case.join("model.onnx"))?;
        let function = model.compile(&self.compile.options(&model)?)?;
        let mut sets: Vec<_> =
            case.read_dir()?.map(|entry| Ok(entry?.file_name())).collect::<Result<_>>()?;
        sets.retain(|name| name.to_string_lossy().starts_with("test_data_set_"));
        sets.sort();
        ensure!(!sets.is_empty(), "expected a folder test_data_set_0");
        let mut context = function.context();
        sets.iter().try_for_each(|set| {
            self.run_set(&function, &mut context, &case.join(set))
                .with_context(|| set.display().to_string())
        })
    }

    fn run_set(&self, function: &Function, context: &mut Context, set: &Path) -> Result<()> {
        let read = |role: &str, infos: &[TensorInfo]| -> Result<Vec<Value>> {
            let (count, file) =
                (infos.len(), |index: usize| set.join(format!("{role}_{index}.pb")));
            ensure!(
                !file(count).exists(),
                "there is a {role}_{count}.pb, but the model has {count} {role}s"
            );
            (0..count).map(|at| Ok(files::read_value(file(at), infos[at].value_type())?)).collect()
        };
        let (inputs, expected) =
            (read("input", function.inputs())?, read("output", function.outputs())?);

        let names = function.inputs().iter().map(|info| info.name());
        let outputs = function.run_values(context, names.zip(inputs.iter().map(Value::view)))?;
        outputs.iter().zip(&expected).try_for_each(|((name, found), expected)| {
            self.tolerance
                .compare_values(found, expected)
                .with_context(|| format!("output `{name}`"))
        })
    }
}

impl Tolerance {
    fn compare_values(&self, found: &Value, expected: &Value) -> Result<()> {
        match (found, expected) {
            (Value::Tensor(found), Value::Tensor(expected)) => {
                self.compare(found.view(), expected.view())
            }
            (Value::Small(a, found), Value::Small(b, expected)) if a == b => {
                self.compare(decoded(*a, found)?.view(), decoded(*b, expected)?.view())
            }
            (Value::Strings(found), Value::Strings(expected))
                if found.shape() == expected.shape() =>
            {
                let wrong =
                    found.iter().zip(expected.iter()).enumerate().find(|(_, (a, b))| a != b);
                wrong.map_or(Ok(()), |(at, (a, b))| {
                    bail!("at index {at}, expected {b:?}, found {a:?}")
                })
            }
            (Value::Sequence(found), Value::Sequence(expected))
                if found.len() == expected.len() =>
            {
                (0..found.len()).try_for_each(|at| {
                    self.compare_values(&found[at], &expected[at])
                        .with_context(|| format!("item {at}"))
                })
            }
            (Value::None, Value::None) => Ok(()),
            _ => bail!("expected {expected:?}, found {found:?}"),
        }
    }

    fn compare(&self, found: TensorView<'_>, expected: TensorView<'_>) -> Result<()> {
        let same_type =
            found.element_type() == expected.element_type() && found.shape() == expected.shape();
        ensure!(same_type, "expected {expected:?}, found {found:?}");
        let (found_values, expected_values) = (found.to_f64_vec(), expected.to_f64_vec());
        let finite = expected_values.iter().filter(|value| value.is_finite());
        let slack =
            self.atol + self.peak_tol * finite.fold(0.0, |peak, value| value.abs().max(peak));

        // As ONNX's own runner has it: two steps of a `bf16` are more than the default tolerance.
        let is_coarse = found.element_type() == ElementType::BF16;
        let rtol = if is_coarse { self.rtol.max(1.0 / 64.0) } else { self.rtol };

        let is_right = |index: usize| {
            // An `f64` cannot tell large integers apart.
            if !found.element_type().is_float() {
                return found.get(index) == expected.get(index);
            }
            let (a, b) = (found_values[index], expected_values[index]);
            a == b
                || (a.is_nan() && b.is_nan())
                || (b.is_finite() && (a - b).abs() <= slack + rtol * b.abs())
        };
        let mut wrong = (0..found.len()).filter(|&index| !is_right(index));
        if let Some(first) = wrong.next() {
            let (a, b, count) = (found.get(first), expected.get(first), wrong.count() + 1);
            bail!(
                "{count} of {} elements differ; at index {first}, expected {b}, found {a}",
                found.len()
            );
        }
        Ok(())
    }
}
