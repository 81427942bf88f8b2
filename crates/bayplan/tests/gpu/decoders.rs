//! Small seeded decoders, in the spellings of their exporters.

use bayplan::f16;
use bayplan_onnx::proto::{OperatorSetIdProto, TensorProto};

use crate::support::*;

pub const F16: i32 = 10;
pub const I32: i32 = 6;
pub const LAYERS: usize = 3;
const WORDS: usize = 2100;
const WIDTH: usize = 32;

impl Onnx {
    pub fn constant(mut self, name: &str, data_type: i32, shape: &[usize], bytes: Vec<u8>) -> Self {
        let (name, dims) = (name.to_owned(), shape.iter().map(|&len| len as i64).collect());
        let tensor =
            TensorProto { name, data_type, dims, raw_data: bytes.into(), ..Default::default() };
        self.graph.initializer.push(tensor);
        self
    }

    pub fn integers(self, name: &str, shape: &[usize], values: &[i64]) -> Self {
        self.constant(name, I64, shape, values.iter().flat_map(|it| it.to_le_bytes()).collect())
    }

    /// Seeded weights of `f32` or `f16`, from `-limit` to `limit`.
    fn floats(self, name: &str, element: i32, shape: &[usize], limit: f32) -> Self {
        let tensor = random_tensor(self.graph.initializer.len() as u64, shape);
        let values = tensor.as_slice::<f32>().unwrap().iter().map(|it| it * 2.0 * limit);
        let bytes = match element {
            F16 => values.flat_map(|it| f16::from_f32(it).to_le_bytes()).collect(),
            _ => values.flat_map(f32::to_le_bytes).collect(),
        };
        self.constant(name, element, shape, bytes)
    }

    /// Moves the last node into the domain `com.microsoft`.
    pub fn microsoft(mut self) -> Self {
        self.graph.node.last_mut().unwrap().domain = "com.microsoft".to_owned();
        self
    }

    /// A product with weights of `f16`, or in a model of `f32`, of 4 bits.
    fn product(self, [y, x]: [&str; 2], element: i32, [depth, columns]: [usize; 2]) -> Self {
        let (weights, scales) = (format!("{y}.weights"), format!("{y}.scales"));
        if element == F16 {
            let model = self.floats(&weights, F16, &[depth, columns], 0.4);
            return model.node(&format!("{y} MatMul {x} {weights}"));
        }
        let mut rng = fastrand::Rng::with_seed(self.graph.initializer.len() as u64);
        let codes = (0..depth * columns / 2).map(|_| rng.u8(..)).collect();
        (self.constant(&weights, 2, &[columns, depth / 16, 8], codes))
            .floats(&scales, F32, &[columns, depth / 16], 0.08)
            .node(&format!("{y} MatMulNBits {x} {weights} {scales}"))
            .microsoft()
            .int("K", depth as i64)
            .int("N", columns as i64)
            .int("block_size", 16)
    }

    fn norm(self, [y, x]: [&str; 2], element: i32) -> Self {
        let model = self.floats(&format!("{y}.scale"), element, &[WIDTH], 2.0);
        model.node(&format!("{y} SimplifiedLayerNormalization {x} {y}.scale"))
    }

    /// The file, with the domains that these models use.
    pub fn with_domains(&self) -> Vec<u8> {
        use prost::Message;
        let mut file = bayplan_onnx::proto::ModelProto::decode(&self.to_bytes()[..]).unwrap();
        file.opset_import
            .push(OperatorSetIdProto { domain: "com.microsoft".to_owned(), version: 1 });
        file.encode_to_vec()
    }
}

/// A Llama as onnxruntime-genai's builder writes it, in `f16`, or in `f32` with 4-bit weights.
#[cfg_attr(not(feature = "text"), expect(dead_code))]
pub fn llama(element: i32) -> Onnx {
    let mut model =
        (Onnx::new().input("input_ids", I64, "n t").input("attention_mask", I64, "n all"))
            .integers("one", &[1], &[1])
            .integers("axis", &[], &[1])
            .floats("table", element, &[WORDS, WIDTH], 1.0)
            .floats("cos", element, &[700, 4], 1.0)
            .floats("sin", element, &[700, 4], 1.0)
            .node("lens ReduceSum attention_mask one")
            .node("lasts Sub lens one")
            .node("seqlens Cast lasts")
            .int("to", I32.into())
            .node("shape Shape attention_mask")
            .node("slots Gather shape axis")
            .node("total Cast slots")
            .int("to", I32.into())
            .node("x0 Gather table input_ids")
            .output("logits");
    for layer in 0..LAYERS {
        let own = |text: &str| text.replace('#', &layer.to_string());
        for part in ["key", "value"] {
            let input = format!("past_key_values.{layer}.{part}");
            model = model
                .input(&input, element, "n 2 past size")
                .output(&format!("present.{layer}.{part}"));
        }
        model = (model.norm([&own("a#"), &own("x#")], element))
            .product([&own("qkv#"), &own("a#")], element, [WIDTH, 2 * WIDTH])
            .node(&own("mixed#,present.#.key,present.#.value GroupQueryAttention qkv# _ _ \
                 past_key_values.#.key past_key_values.#.value seqlens total cos sin"))
            .microsoft()
            .int("num_heads", 4)
            .int("kv_num_heads", 2)
            .int("do_rotary", 1)
            .product([&own("out#"), &own("mixed#")], element, [WIDTH, WIDTH])
            .node(&own("h# Add x# out#"))
            .norm([&own("b#"), &own("h#")], element)
            .product([&own("gate#"), &own("b#")], element, [WIDTH, 48])
            .product([&own("up#"), &own("b#")], element, [WIDTH, 48])
            .node(&own("s# Sigmoid gate#"))
            .node(&own("silu# Mul gate# s#"))
            .node(&own("gated# Mul silu# up#"))
            .product([&own("down#"), &own("gated#")], element, [48, WIDTH])
            .node(&own(&format!("x{} Add h# down#", layer + 1)));
    }
    let model = model.norm(["last", &format!("x{LAYERS}")], element);
    model.product(["logits", "last"], element, [WIDTH, WORDS])
}
