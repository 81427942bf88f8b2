//! Loading a model, and what it says of itself.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bayplan_graph::text;
use bayplan_onnx::Evidence;
use bayplan_plan::trace;
use bayplan_tensor::files::destination;

use crate::compile::{Ends, optimize};
use crate::source::Source;
use crate::{Declaration, Error, ErrorKind, Function, Metadata, Options, Result};
#[cfg(feature = "tcu")]
use crate::{Target, tcu::Compiler};

/// An ONNX model that has been read, but not compiled.
pub struct Model {
    pub(crate) onnx: bayplan_onnx::Model,
    pub(crate) source: Arc<Source>,
}

impl Model {
    /// Opens an `.onnx` file. External data is looked for beside it, and symbolic links must not
    /// lead out of its folder, or in a Hugging Face cache out of its repository.
    ///
    /// The files are mapped into memory, so they must not be changed or cut short while the `Model`
    /// lives. Deleting them, or renaming others over them, is safe. Where that cannot be promised,
    /// use [`from_bytes`](Self::from_bytes). A compiled [`Function`] reads them again only for a variant,
    /// and fails such a run if they have changed.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let onnx = trace::phase("load", || bayplan_onnx::Model::open(path))
            .map_err(|cause| Error::load(cause).in_file(path))?;
        Ok(Self { source: Source::new(&onnx, Some(destination(path))), onnx })
    }

    /// Reads a model from the bytes of an `.onnx` file. Any external data must then be
    /// [given](Self::with_external_data) too.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Result<Self> {
        let onnx = trace::phase("load", || bayplan_onnx::Model::from_bytes(bytes.into()));
        let onnx = onnx.map_err(Error::load)?;
        Ok(Self { source: Source::new(&onnx, None), onnx })
    }

    /// Takes `bytes` in place of the file that the model calls `location`.
    #[must_use]
    pub fn with_external_data(
        self,
        location: impl Into<String>,
        bytes: impl Into<Vec<u8>>,
    ) -> Self {
        self.onnx.give_external_data(location.into(), bytes.into());
        self
    }

    /// The contents of the `.onnx` file.
    pub fn as_bytes(&self) -> &[u8] {
        self.onnx.as_bytes()
    }

    /// The location and the contents of each file of external data. With
    /// [`as_bytes`](Self::as_bytes), that is all that another machine needs.
    pub fn external_data(&self) -> Result<Vec<(&str, impl AsRef<[u8]>)>> {
        self.onnx.external_data().map_err(|cause| Error::new(ErrorKind::Io, cause))
    }

    /// The absolute paths of the `.onnx` file and then of its external data. A model that was made
    /// from bytes has none.
    pub fn paths(&self) -> Vec<PathBuf> {
        self.source.path.iter().cloned().chain(self.onnx.external_paths()).collect()
    }

    /// Takes checksums of the files, for a program that cannot promise to leave them alone. A
    /// variant can then be compiled after they are moved or deleted. A cache among the `options`
    /// may know the checksums already.
    pub fn remember_contents(&self, options: &Options) {
        self.source.note(&self.onnx, options, true);
    }

    /// Fails if the files differ from what was [remembered](Self::remember_contents).
    pub fn check_unchanged(&self) -> Result<()> {
        self.source.check_unchanged()
    }

    /// Compiles the model for every length of its free axes, and packs its weights.
    ///
    /// If that cannot be done, the error lists everything that stands in the way.
    pub fn compile(&self, options: &Options) -> Result<Function> {
        trace::phase("compile", || Function::compile(self, options))
    }

    /// Finds out whether the model would compile, without packing its weights. Where ranks depend on
    /// the run, only its operators and attributes can be checked.
    pub fn check(&self, options: &Options) -> Result<()> {
        options.check_for_target()?;
        #[cfg(feature = "tcu")]
        if let Target::Tcu(_) = options.target {
            return Compiler::new(self, options)?.compile(options.strategy).map(drop);
        }
        let ends = Ends::of(self, options)?;
        match ends.import(self, &ends.first_key(), Evidence::default()) {
            Err(refusal) if refusal.awaits_run && options.allows_variants() => Ok(()),
            imported => optimize(imported.map_err(Error::refused)?.graph, options).map(drop),
        }
    }

    /// The graph that would be compiled, as text for people. Its form may change in any release.
    pub fn graph_text(&self, options: &Options) -> Result<String> {
        Ok(self.graph(options)?.to_string())
    }

    /// The graph that would be compiled, in Graphviz's DOT language.
    pub fn graph_dot(&self, options: &Options) -> Result<String> {
        Ok(text::to_dot(&self.graph(options)?))
    }

    /// The inputs that a caller must give, as the file declares them.
    pub fn inputs(&self) -> Vec<Declaration> {
        self.onnx.inputs().into_iter().map(Declaration::new).collect()
    }

    /// The outputs, as the file declares them.
    pub fn outputs(&self) -> Vec<Declaration> {
        self.onnx.outputs().into_iter().map(Declaration::new).collect()
    }

    /// The version of ONNX's default operator set, unless the model uses only other domains.
    pub fn opset(&self) -> Option<i64> {
        self.onnx.opset()
    }

    /// What the file says about itself.
    pub fn metadata(&self) -> Metadata {
        self.onnx.metadata()
    }

    /// How many nodes the model has of each operator.
    pub fn operator_counts(&self) -> BTreeMap<String, usize> {
        self.onnx.operator_counts()
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model")
            .field("inputs", &self.inputs())
            .field("outputs", &self.outputs())
            .finish_non_exhaustive()
    }
}
