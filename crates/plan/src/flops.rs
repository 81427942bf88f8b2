//! How much arithmetic a node stands for in the model, whatever a kernel does to save some.

use bayplan_graph::size::SizeValues;
use bayplan_graph::{Graph, Op, Size, ValueId};

/// A count of multiply-adds, as a sum of products of sizes. Only products and convolutions have
/// any.
#[derive(Clone, Debug, Default)]
pub(crate) struct MultiplyAdds(Vec<Vec<Size>>);

impl MultiplyAdds {
    pub fn of(graph: &Graph, value: ValueId) -> Self {
        let Some((op, operands)) = graph.producer(value) else { return Self::default() };
        let shape = |operand: usize| &graph.ty(operands[operand]).shape[..];
        let last_axis = |operand: usize| &shape(operand)[shape(operand).len() - 1..];
        let for_each_element = |terms: &[Size]| [&graph.ty(value).shape[..], terms].concat();
        Self(match op {
            Op::MatMul(product) => vec![match product.lhs_axes.last() {
                Some(&axis) => for_each_element(&[shape(0)[axis]]),
                None => for_each_element(last_axis(0)),
            }],
            Op::IntegerMatMul(_) | Op::ScaledMatMul(_) => {
                vec![for_each_element(last_axis(0))]
            }
            Op::Attention(_) => {
                let mut scores = graph.ty(value).shape.clone();
                let width = std::mem::replace(
                    &mut scores[graph.ty(value).rank() - 1],
                    shape(2)[shape(2).len() - 2],
                );
                [last_axis(0)[0], width].map(|terms| [&scores[..], &[terms]].concat()).into()
            }
            Op::Recurrence(_) => vec![[shape(0), last_axis(1)].concat()],
            Op::Conv(_) | Op::IntegerConv(_) => vec![for_each_element(&shape(1)[1..])],
            _ => Vec::new(),
        })
    }

    /// Whether the node is a product, a convolution or attention.
    pub fn is_product(&self) -> bool {
        !self.0.is_empty()
    }

    /// Two for each multiply-add.
    pub fn flops(&self, sizes: &SizeValues) -> f64 {
        let product = |lengths: &[Size]| -> f64 {
            lengths.iter().map(|&len| sizes.get(len) as f64).product()
        };
        self.0.iter().fold(0.0, |sum, lengths| sum + 2.0 * product(lengths))
    }
}
