//! Writes small ONNX models.

#![allow(dead_code, reason = "each test file uses its own part")]

use std::path::PathBuf;

use bayplan::{Function, Model, Options, Tensor};
use bayplan_onnx::proto::*;
use prost::Message;

pub const F32: i32 = 1;
pub const I64: i32 = 7;
pub const BOOL: i32 = 9;

pub fn digits_file(name: &str) -> PathBuf {
    // Cargo sets this for the run too, and so does `bench/gpu.py` for the tests in its pack.
    let package =
        std::env::var_os("CARGO_MANIFEST_DIR").unwrap_or(env!("CARGO_MANIFEST_DIR").into());
    PathBuf::from(package).join("../../examples/digits").join(name)
}

pub fn random_tensor(seed: u64, shape: &[usize]) -> Tensor {
    let mut rng = fastrand::Rng::with_seed(seed);
    let values: Vec<f32> = (0..shape.iter().product()).map(|_: usize| rng.f32() - 0.5).collect();
    Tensor::new(shape, &values).unwrap()
}

#[derive(Clone)]
pub struct Onnx {
    pub opset: i64,
    pub graph: GraphProto,
    pub functions: Vec<FunctionProto>,
}

impl Onnx {
    pub fn new() -> Self {
        Self { opset: 17, graph: GraphProto::default(), functions: Vec::new() }
    }

    /// `shape` lists lengths and names, as in "batch 3".
    pub fn input(mut self, name: &str, elem_type: i32, shape: &str) -> Self {
        let dim = |word: &str| Dimension {
            dim_value: word.parse().ok(),
            dim_param: Some(word.to_owned()),
        };
        let shape = Some(TensorShapeProto { dim: shape.split_whitespace().map(dim).collect() });
        let tensor_type = Some(TensorTypeProto { elem_type, shape });
        self.graph.input.push(ValueInfoProto {
            name: name.to_owned(),
            r#type: Some(TypeProto { tensor_type, ..TypeProto::default() }),
        });
        self
    }

    pub fn weight(mut self, name: &str, shape: &[usize]) -> Self {
        let tensor = random_tensor(self.graph.initializer.len() as u64, shape);
        self.graph.initializer.push(TensorProto {
            name: name.to_owned(),
            data_type: F32,
            dims: shape.iter().map(|&len| len as i64).collect(),
            raw_data: tensor.view().as_bytes().to_vec().into(),
            ..TensorProto::default()
        });
        self
    }

    /// `text` is the output, the operator and the inputs, as in "y Add a b". `_` is left out.
    pub fn node(mut self, text: &str) -> Self {
        let words: Vec<String> =
            text.split_whitespace().map(|word| word.trim_start_matches('_').to_owned()).collect();
        let (output, op_type, input) = (
            words[0].split(',').map(str::to_owned).collect(),
            words[1].clone(),
            words[2..].to_vec(),
        );
        self.graph.node.push(NodeProto { output, op_type, input, ..NodeProto::default() });
        self
    }

    /// Gives the last node a list of integers.
    pub fn ints(self, name: &str, ints: &[i64]) -> Self {
        self.attribute(name, AttributeType::Ints, |attribute| attribute.ints = ints.to_vec())
    }

    pub fn int(self, name: &str, value: i64) -> Self {
        self.attribute(name, AttributeType::Int, |attribute| attribute.i = value)
    }

    pub fn subgraph(self, name: &str, inner: Self) -> Self {
        self.attribute(name, AttributeType::Graph, |attribute| {
            attribute.g = Some(inner.graph.into())
        })
    }

    fn attribute(
        mut self,
        name: &str,
        ty: AttributeType,
        fill: impl FnOnce(&mut AttributeProto),
    ) -> Self {
        let mut attribute = AttributeProto {
            name: name.to_owned(),
            r#type: ty.into(),
            ..AttributeProto::default()
        };
        fill(&mut attribute);
        self.graph.node.last_mut().unwrap().attribute.push(attribute);
        self
    }

    /// Defines a function from `x` to `y`, with the nodes of `inner`.
    pub fn function(mut self, name: &str, inner: Self) -> Self {
        self.functions.push(FunctionProto {
            name: name.to_owned(),
            input: vec!["x".to_owned()],
            output: vec!["y".to_owned()],
            node: inner.graph.node,
            ..FunctionProto::default()
        });
        self
    }

    pub fn output(mut self, name: &str) -> Self {
        self.graph.output.push(ValueInfoProto { name: name.to_owned(), r#type: None });
        self
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let opset_import = vec![OperatorSetIdProto { domain: String::new(), version: self.opset }];
        ModelProto {
            ir_version: 8,
            graph: Some(self.graph.clone()),
            opset_import,
            functions: self.functions.clone(),
            ..ModelProto::default()
        }
        .encode_to_vec()
    }

    pub fn compile(&self, options: &Options) -> bayplan::Result<Function> {
        Model::from_bytes(self.to_bytes())?.compile(options)
    }
}

/// Embeddings and one attention block: `ids` of `[batch, tokens]` and `mask` of `[batch, 1,
/// tokens]` give `hidden` and `weights`.
pub fn attention_model() -> Onnx {
    (Onnx::new().input("ids", I64, "batch tokens").input("mask", F32, "batch 1 tokens"))
        .weight("table", &[50, 96])
        .weight("wq", &[96, 96])
        .weight("wv", &[96, 96])
        .weight("gain", &[96])
        .node("x Gather table ids")
        .node("q MatMul x wq")
        .node("k Transpose x")
        .ints("perm", &[0, 2, 1])
        .node("scores MatMul q k")
        .node("masked Add scores mask")
        .node("weights Softmax masked")
        .node("mixed MatMul weights x")
        .node("projected MatMul mixed wv")
        .node("curved Tanh projected")
        .node("sum Add curved x")
        .node("hidden LayerNormalization sum gain gain")
        .output("hidden")
        .output("weights")
}

/// Two convolutions with a residual, and then a pool.
pub fn image_model() -> Onnx {
    let model = Onnx::new().input("x", F32, "n 3 h w");
    let model = model.weight("first", &[16, 3, 3, 3]).weight("second", &[16, 16, 3, 3]);
    let model = model.node("a Conv x first").node("b Relu a").node("c Conv b second");
    let model = model.ints("pads", &[1; 4]).node("d Add b c").node("y MaxPool d");
    model.ints("kernel_shape", &[2, 2]).ints("strides", &[2, 2]).output("y")
}

pub fn attention_inputs(seed: u64, batch: usize, tokens: usize) -> [Tensor; 2] {
    let mut rng = fastrand::Rng::with_seed(seed);
    let ids: Vec<i64> = (0..batch * tokens).map(|_| rng.i64(0..50)).collect();
    [Tensor::new(&[batch, tokens], &ids).unwrap(), random_tensor(seed, &[batch, 1, tokens])]
}

/// `y` is `x` joined to itself `count` times over, so it has `2 ^ count` times its length.
pub fn doubling_model() -> Onnx {
    let body = Onnx::new().input("i", I64, "").input("on", BOOL, "").input("a", F32, "n");
    let body = body.node("b Concat a a").int("axis", 0).output("on").output("b");
    let model = Onnx::new().input("count", I64, "").input("x", F32, "n");
    model.node("y Loop count _ x").subgraph("body", body).output("y")
}

pub fn number(value: i64) -> Tensor {
    Tensor::new(&[], &[value]).unwrap()
}

/// Pairs tensors with a function's inputs, in order.
pub fn named<'a>(
    function: &'a Function,
    tensors: &'a [Tensor],
) -> impl Iterator<Item = (&'a str, bayplan::TensorView<'a>)> {
    function.inputs().iter().map(|info| info.name()).zip(tensors.iter().map(Tensor::view))
}

/// Within 1e-4 of the largest expected value.
#[track_caller]
pub fn assert_close(found: &Tensor, expected: &Tensor) {
    assert_eq!(found.shape(), expected.shape());
    let [found, expected] = [found, expected].map(|it| it.view().to_f64_vec());
    let tolerance = 1e-4 * expected.iter().fold(0.0, |most, it| it.abs().max(most));
    let wrong =
        found.iter().zip(&expected).find(|(a, b)| !(..=tolerance).contains(&(*a - *b).abs()));
    assert_eq!(wrong, None);
}
