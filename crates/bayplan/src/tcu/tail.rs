//! Cuts off the end of a model that the TCU cannot compute, as an ONNX model for the host.

use std::collections::{HashMap, HashSet};

use bayplan_graph::{Graph, Op, Origin};
use bayplan_onnx::proto::{
    Dimension, GraphProto, ModelProto, NodeProto, TensorProto, TensorShapeProto, TensorTypeProto,
    TypeProto, ValueInfoProto,
};
use bayplan_tensor::ElementType;
use prost::Message;

use crate::Model;

/// The TCU must have this many times the tail's weights, or the tail is the model itself.
const MIN_WEIGHT_RATIO: usize = 20;

/// The TCU's part ends with one of these. What follows them is little work for the host, and
/// often has large numbers, such as a box's coordinates.
const LAYERS: [&str; 10] = [
    "Conv",
    "ConvTranspose",
    "Gemm",
    "MatMul",
    "BatchNormalization",
    "Relu",
    "MaxPool",
    "AveragePool",
    "GlobalMaxPool",
    "GlobalAveragePool",
];

/// A model's nodes, parted between the TCU and the host.
pub(super) struct Cut {
    header: ModelProto,
    /// The host's nodes, with all the model's initializers.
    graph: GraphProto,
    /// The TCU's results: the model's outputs that need no tail, and then what the tail reads.
    pub device_outputs: Vec<String>,
    inputs: Vec<String>,
    outputs: Vec<String>,
    /// The nodes that made the tail necessary.
    pub causes: Vec<Origin>,
}

impl Cut {
    /// `whole` is the model's graph, of which the TCU has `refused` some nodes. `None` if those
    /// are not at its end.
    pub fn before(model: &Model, whole: &Graph, refused: &[Origin]) -> Option<Self> {
        let mut header = ModelProto::decode(model.as_bytes()).ok()?;
        let mut graph = header.graph.take()?;
        let nodes = std::mem::take(&mut graph.node);
        let flow = Flow::of(&nodes);

        let is_refused = |at: usize| refused.contains(&origin(&nodes[at]));
        let is_blocked = flow.spread((0..nodes.len()).map(is_refused).collect(), |_| true);
        let blocked = nodes.iter().zip(&is_blocked).filter(|it| *it.1).map(|it| origin(it.0));
        let blocked: HashSet<_> = blocked.collect();
        let [host, device] =
            [true, false].map(|side| weights(whole, |it| blocked.contains(it) == side));
        if device <= MIN_WEIGHT_RATIO * host {
            return None;
        }

        // Arithmetic on constants and shapes is repeated on both sides.
        let is_input = |name: &str| whole.inputs().iter().any(|input| input.0 == name);
        let reads_data = |at: usize| !matches!(&nodes[at].op_type[..], "Shape" | "Size");
        let reads_input =
            |at: usize| reads_data(at) && flow.reads[at].iter().any(|it| is_input(it));
        let has_data = flow.spread((0..nodes.len()).map(reads_input).collect(), reads_data);
        let is_plain_layer = |at: usize| LAYERS.contains(&&nodes[at].op_type[..]);
        // The C driver takes few outputs, so layers that are joined at once stay joined.
        let joins_layers =
            |at: usize| nodes[at].op_type == "Concat" && flow.feeders(at).all(is_plain_layer);
        let is_layer = |&at: &usize| !is_blocked[at] && (is_plain_layer(at) || joins_layers(at));
        let on_device = flow.ancestors((0..nodes.len()).filter(is_layer), |_| true);
        let is_ready = |at: usize| on_device[at] && has_data[at];

        let names = whole.outputs().iter().map(|output| output.0.clone());
        let (outputs, mut device_outputs): (Vec<_>, Vec<_>) =
            names.partition(|name| flow.writer(name).is_some_and(|at| is_blocked[at]));
        let on_host =
            flow.ancestors(outputs.iter().filter_map(|it| flow.writer(it)), |it| !is_ready(it));
        let mut inputs: Vec<String> = Vec::new();
        for &name in (0..nodes.len()).filter(|&at| on_host[at]).flat_map(|at| &flow.reads[at]) {
            let is_result = flow.writer(name).is_some_and(is_ready);
            if (is_result || is_input(name)) && !inputs.iter().any(|it| it == name) {
                inputs.push(name.to_owned());
                let is_new = is_result && !device_outputs.iter().any(|it| it == name);
                device_outputs.extend(is_new.then(|| name.to_owned()));
            }
        }
        let causes = (0..nodes.len()).filter(|&at| is_refused(at)).map(|at| origin(&nodes[at]));
        let causes = causes.collect();
        graph.node = nodes.into_iter().zip(on_host).filter(|it| it.1).map(|it| it.0).collect();
        let is_cut = !outputs.is_empty() && !device_outputs.is_empty();
        is_cut.then_some(Self { header, graph, device_outputs, inputs, outputs, causes })
    }

    /// The tail's file, which holds all its weights. `head` is the graph of the TCU's part.
    pub fn into_onnx(self, model: &Model, whole: &Graph, head: &Graph) -> Option<Vec<u8>> {
        let Self { header, mut graph, inputs, outputs, .. } = self;
        let read: HashSet<_> = graph.node.iter().flat_map(reads).collect();
        graph.initializer.retain(|tensor| read.contains(&tensor.name[..]));
        graph.initializer.iter_mut().try_for_each(|tensor| inline(tensor, model))?;
        graph.input = inputs.iter().map(|name| declaration(head, name)).collect::<Option<_>>()?;
        graph.output =
            outputs.iter().map(|name| declaration(whole, name)).collect::<Option<_>>()?;
        (graph.name, graph.doc_string) = (b"tail".into(), Vec::new());
        // Before version 4, each initializer had to be an input too.
        let ir_version = header.ir_version.max(4);
        Some(ModelProto { ir_version, graph: Some(graph), ..header }.encode_to_vec())
    }
}

/// Which nodes feed which.
struct Flow<'a> {
    reads: Vec<Vec<&'a str>>,
    writers: HashMap<&'a str, usize>,
}

impl<'a> Flow<'a> {
    fn of(nodes: &'a [NodeProto]) -> Self {
        let writers = nodes.iter().zip(0..).flat_map(|(node, at)| {
            node.output.iter().filter(|name| !name.is_empty()).map(move |name| (&name[..], at))
        });
        Self { reads: nodes.iter().map(reads).collect(), writers: writers.collect() }
    }

    fn writer(&self, name: &str) -> Option<usize> {
        self.writers.get(name).copied()
    }

    fn feeders(&self, node: usize) -> impl Iterator<Item = usize> {
        self.reads[node].iter().filter_map(|name| self.writer(name))
    }

    /// Also marks each node that `inherits` from a marked feeder. The nodes may be in any order.
    fn spread(&self, mut is_marked: Vec<bool>, inherits: impl Fn(usize) -> bool) -> Vec<bool> {
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for at in 0..is_marked.len() {
                if !is_marked[at] && inherits(at) && self.feeders(at).any(|it| is_marked[it]) {
                    (is_marked[at], has_changed) = (true, true);
                }
            }
        }
        is_marked
    }

    /// Marks `ends`, and all that feeds them through nodes that are `allowed`.
    fn ancestors(
        &self,
        ends: impl Iterator<Item = usize>,
        allowed: impl Fn(usize) -> bool,
    ) -> Vec<bool> {
        let (mut is_marked, mut open) = (vec![false; self.reads.len()], Vec::from_iter(ends));
        while let Some(at) = open.pop() {
            if !std::mem::replace(&mut is_marked[at], true) {
                open.extend(self.feeders(at).filter(|&it| allowed(it)));
            }
        }
        is_marked
    }
}

/// The names that a node reads, also within its branches or its body.
fn reads(node: &NodeProto) -> Vec<&str> {
    let inner = node.attribute.iter().filter_map(|it| it.g.as_deref()).flat_map(|graph| {
        graph.node.iter().flat_map(reads).chain(graph.output.iter().map(|it| &it.name[..]))
    });
    node.input.iter().map(String::as_str).chain(inner).collect()
}

/// As the importer names a node.
fn origin(node: &NodeProto) -> Origin {
    let name = node.output.first().filter(|_| node.name.is_empty()).unwrap_or(&node.name);
    format!("{} `{name}`", node.op_type).into()
}

/// The elements of the weights of some nodes.
fn weights(graph: &Graph, counts: impl Fn(&Origin) -> bool) -> usize {
    let nodes = graph.nodes().filter(|(_, node)| counts(&node.origin));
    let weights = nodes.filter_map(|(value, _)| match graph.producer(value)? {
        (Op::Conv(_) | Op::MatMul(_), operands) => graph.ty(operands[1]).fixed_len(),
        _ => None,
    });
    weights.sum()
}

/// Brings in data that is in a file beside the model.
fn inline(tensor: &mut TensorProto, model: &Model) -> Option<()> {
    let entries = std::mem::take(&mut tensor.external_data);
    if std::mem::take(&mut tensor.data_location) == 0 {
        return Some(());
    }
    let entry = |key| entries.iter().rfind(|it| it.key == key).map(|it| &it.value[..]);
    let number = |key| entry(key).and_then(|it| it.parse::<usize>().ok());
    let files = model.onnx.external_data().ok()?;
    let (_, bytes) = files.iter().find(|file| Some(file.0) == entry("location"))?;
    let rest = bytes.get(number("offset").unwrap_or(0)..)?;
    tensor.raw_data = rest.get(..number("length").unwrap_or(rest.len()))?.to_vec().into();
    Some(())
}

/// The type of one of a graph's inputs or outputs, with its free axes unnamed.
fn declaration(graph: &Graph, name: &str) -> Option<ValueInfoProto> {
    let ty = graph.ty(graph.outputs().iter().chain(graph.inputs()).find(|it| it.0 == name)?.1);
    let lengths = ty.shape.iter().map(|len| len.fixed().map(|len| len as i64));
    let dim = lengths.map(|dim_value| Dimension { dim_value, dim_param: None }).collect();
    let (elem_type, shape) = (element_code(ty.element)?, Some(TensorShapeProto { dim }));
    let r#type = Some(TypeProto {
        tensor_type: Some(TensorTypeProto { elem_type, shape }),
        ..TypeProto::default()
    });
    Some(ValueInfoProto { name: name.to_owned(), r#type })
}

/// ONNX's `TensorProto.DataType`.
fn element_code(element: ElementType) -> Option<i32> {
    use ElementType::*;
    let low = [F32, U8, I8, U16, I16, I32, I64].into_iter().zip(1..);
    let mut all = low.chain([Bool, F16, F64, U32, U64].into_iter().zip(9..)).chain([(BF16, 16)]);
    all.find(|it| it.0 == element).map(|it| it.1)
}
