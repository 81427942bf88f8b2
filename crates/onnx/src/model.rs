//! A decoded model, and what it says of itself.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bayplan_graph::{Facts, Graph, Invalid};
use bayplan_tensor::files::Companions;
use bytes::Bytes;

use crate::decode::decode;
use crate::external::ExternalFiles;
use crate::mapping::ModelFile;
use crate::proto::{GraphProto, ModelProto, NodeProto, OperatorSetIdProto};
use crate::tensors::{TensorReader, external_location};
use crate::types::declared;
use crate::{Declared, Evidence, Form, Imported, LoadError, Obstacle, Refusal, Request};

/// A model that decodes. Whether it can be compiled is found out by [`import`](Self::import).
#[derive(Debug)]
pub struct Model {
    pub(crate) header: ModelProto,
    pub(crate) graph: GraphProto,
    files: Arc<Files>,
}

/// All that a model can be decoded from again.
#[derive(Debug)]
pub struct Files {
    own: ModelFile,
    external: ExternalFiles,
}

impl Files {
    /// Lets the pages of those that are mapped leave memory.
    pub fn evict(&self) {
        let all = self.external.opened().into_iter().chain([self.own.clone()]);
        all.for_each(|file| file.evict(0..file.bytes.len()));
    }

    /// What compiling has learned of the weights.
    pub fn facts(&self) -> &Facts {
        &self.own.facts
    }
}

impl Model {
    /// Maps the file, which must not change while the model or a graph imported from it lives.
    pub fn open(path: &Path) -> Result<Self, LoadError> {
        Self::new(ModelFile::map(path)?, Some(Companions::of(path)?))
    }

    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self, LoadError> {
        Self::new(ModelFile::from_heap(bytes), None)
    }

    fn new(own: ModelFile, companions: Option<Companions>) -> Result<Self, LoadError> {
        let external = ExternalFiles::new(&own, companions);
        Self::of(Arc::new(Files { own, external }))
    }

    pub fn of(files: Arc<Files>) -> Result<Self, LoadError> {
        let (header, graph) = decode(&files.own.bytes)?;
        Ok(Self { header, graph, files })
    }

    pub fn files(&self) -> &Arc<Files> {
        &self.files
    }

    /// The graph for the declared inputs and all outputs.
    pub fn import(&self) -> Result<Graph, Vec<Obstacle>> {
        let request = Request {
            inputs: self.inputs().into_iter().map(|it| (it.clone(), Form::declared(&it))).collect(),
            outputs: self.outputs().into_iter().map(|it| it.name).collect(),
            evidence: Evidence::default(),
        };
        self.import_for(&request).map(|it| it.graph).map_err(|it| it.obstacles)
    }

    pub fn import_for(&self, request: &Request) -> Result<Imported, Refusal> {
        crate::import::import(
            self,
            &TensorReader::new(&self.files.own, &self.files.external),
            request,
        )
    }

    /// Whether all that reads an input is one Transpose that moves its last axis to axis 1.
    pub fn is_channels_last(&self, input: &str) -> bool {
        let nodes = self.graph.node.iter();
        let mut readers = nodes.filter(|node| node.input.iter().any(|name| name == input));
        let (Some(reader), None) = (readers.next(), readers.next()) else { return false };
        let is_order = |axes: &[i64]| matches!(axes, [0, 3, 1, 2] | [0, 2, 1]);
        reader.op_type == "Transpose" && reader.attribute.iter().any(|it| is_order(&it.ints))
    }

    /// The version of ONNX's default operator set, unless the model uses only other domains.
    pub fn opset(&self) -> Option<i64> {
        default_opset(&self.header.opset_import)
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.files.own.bytes
    }

    /// The inputs that a caller must give.
    pub fn inputs(&self) -> Vec<Declared> {
        self.listed_inputs(false)
    }

    /// The initializers that a caller may replace. Before version 4, all had to be listed as inputs.
    pub fn overridable_inputs(&self) -> Vec<Declared> {
        if self.header.ir_version < 4 { Vec::new() } else { self.listed_inputs(true) }
    }

    fn listed_inputs(&self, with_initializer: bool) -> Vec<Declared> {
        let sparse = self.graph.sparse_initializer.iter().map(|it| &it.values);
        let weights: HashSet<_> =
            self.graph.initializer.iter().chain(sparse).map(|it| &it.name).collect();
        let inputs = self.graph.input.iter();
        inputs.filter(|it| weights.contains(&it.name) == with_initializer).map(declared).collect()
    }

    pub fn outputs(&self) -> Vec<Declared> {
        self.graph.output.iter().map(declared).collect()
    }

    /// How many nodes there are of each operator, with those of subgraphs and functions.
    pub fn operator_counts(&self) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::new();
        for node in self.all_nodes() {
            *counts.entry(qualified_name(node)).or_default() += 1;
        }
        counts
    }

    /// The files beside the model that hold its weights.
    pub fn external_files(&self) -> BTreeSet<&str> {
        let nodes = self.all_nodes();
        let defaults = self.header.functions.iter().flat_map(|function| &function.attribute_proto);
        let attributes = nodes.iter().flat_map(|node| &node.attribute).chain(defaults);
        let graphs = attributes.clone().filter_map(|it| it.g.as_deref()).chain([&self.graph]);
        let tensors = (graphs.flat_map(|graph| &graph.initializer))
            .chain(attributes.filter_map(|attribute| attribute.t.as_deref()));
        tensors.filter_map(|tensor| external_location(tensor).ok()?).collect()
    }

    /// The paths of those files, unless the model has none itself.
    pub fn external_paths(&self) -> impl Iterator<Item = PathBuf> {
        self.external_files().into_iter().filter_map(|location| self.files.external.path(location))
    }

    /// Each of those files with its contents.
    pub fn external_data(&self) -> Result<Vec<(&str, Bytes)>, Invalid> {
        let read = |location| Ok((location, self.files.external.get(location)?.bytes));
        self.external_files().into_iter().map(read).collect()
    }

    /// The model's own file, and those of its external data that can be read.
    pub fn all_files(&self) -> Vec<ModelFile> {
        let external = self.external_files().into_iter();
        let external = external.filter_map(|location| self.files.external.get(location).ok());
        [self.files.own.clone()].into_iter().chain(external).collect()
    }

    /// Takes `bytes` in place of that file.
    pub fn give_external_data(&self, location: String, bytes: Vec<u8>) {
        self.files.external.give(location, bytes);
    }

    fn all_nodes(&self) -> Vec<&NodeProto> {
        let in_functions = self.header.functions.iter().flat_map(|function| &function.node);
        let mut nodes: Vec<_> = self.graph.node.iter().chain(in_functions).collect();
        let mut visited = 0;
        while let Some(&node) = nodes.get(visited) {
            nodes.extend(node.subgraphs().flat_map(|graph| &graph.node));
            visited += 1;
        }
        nodes
    }
}

pub(crate) fn default_opset(imports: &[OperatorSetIdProto]) -> Option<i64> {
    imports.iter().filter(|set| is_default_domain(&set.domain)).map(|set| set.version).max()
}

fn is_default_domain(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

/// The operator's name, after its domain unless that is the default one.
pub(crate) fn qualified_name(node: &NodeProto) -> String {
    if is_default_domain(&node.domain) {
        node.op_type.clone()
    } else {
        format!("{}.{}", node.domain, node.op_type)
    }
}
