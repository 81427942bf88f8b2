//! Lets a tensor's elements be sizes, even where only a run can know them.

use crate::ops::{Binary, ReadSizes, SizeList};
use crate::shape_folding::MAX_ELEMENTS;
use crate::size::{Bounds, Relation, Source, Symbol};
use crate::{Builder, Invalid, Op, Size, ValueId, ensure};

/// How many nodes back the known parts of a list are looked for.
const MAX_DEPTH: usize = 16;

impl Builder {
    /// The elements of a small integer tensor, in row-major order.
    ///
    /// Those that depend on data become symbols, which the run reads at this point of the graph.
    pub fn read_sizes(&mut self, value: ValueId) -> Result<Vec<Size>, Invalid> {
        let ty = self.ty(value);
        ensure!(ty.element.is_integer(), "expected integers, found {ty}");
        if let Some(sizes) = self.as_sizes(value) {
            return Ok(sizes);
        }
        ensure!(
            self.is_short_list(value),
            "expected a fixed number of integers, at most {MAX_ELEMENTS}, but found {ty}"
        );
        let list = self.size_list(value, MAX_DEPTH)?;
        Ok(self.as_sizes(list).expect("it is a list of sizes"))
    }

    /// The one element of an integer tensor. A run in which it is negative fails.
    pub fn read_length(&mut self, value: ValueId) -> Result<Size, Invalid> {
        let value = self.reshape(value, Vec::new())?;
        let Some(known) = self.as_sizes(value) else {
            return Ok(self.new_stage(value, Bounds::LENGTH)?[0]);
        };
        self.require("a length", known[0], Relation::AtLeast, Size::ZERO)?;
        Ok(known[0])
    }

    /// A fresh symbol for each element of `value`.
    pub(crate) fn new_stage(
        &mut self,
        value: ValueId,
        bounds: Bounds,
    ) -> Result<Vec<Size>, Invalid> {
        self.named_stage(value, bounds, vec![None; self.ty(value).fixed_len().unwrap_or(0)])
    }

    pub(crate) fn named_stage(
        &mut self,
        value: ValueId,
        bounds: Bounds,
        names: impl IntoIterator<Item = Option<String>>,
    ) -> Result<Vec<Size>, Invalid> {
        let stage = self.sizes().new_stage();
        let symbols = names.into_iter().enumerate().map(|(index, name)| {
            self.sizes().new_symbol(Symbol { source: Source::Data { stage, index }, name }, bounds)
        });
        let symbols: Vec<_> = symbols.collect();
        self.add(ReadSizes { stage, symbols: symbols.clone(), bounds }, &[value])?;
        Ok(symbols)
    }

    fn is_short_list(&self, value: ValueId) -> bool {
        let ty = self.ty(value);
        !ty.element.is_float() && ty.fixed_len().is_some_and(|len| len <= MAX_ELEMENTS)
    }

    /// A constant or a list of sizes that equals `value`.
    fn size_list(&mut self, value: ValueId, depth: usize) -> Result<ValueId, Invalid> {
        if self.as_sizes(value).is_some() {
            return Ok(value);
        }
        if let Some(&list) = self.size_lists.get(&value) {
            return Ok(list);
        }
        let list = match self.list_from_parts(value, depth)? {
            Some(list) => list,
            None => {
                let ty = self.ty(value).clone();
                let shape = ty.fixed_shape().unwrap_or_default().to_vec();
                let values = if shape.contains(&0) {
                    Vec::new()
                } else {
                    self.new_stage(value, Bounds::ANY)?
                };
                self.add(SizeList { element: ty.element, shape, values }, &[])?
            }
        };
        self.size_lists.insert(value, list);
        Ok(list)
    }

    /// Reads the operands of `value` instead, so that in `[count, 4]` the 4 stays known.
    fn list_from_parts(
        &mut self,
        value: ValueId,
        depth: usize,
    ) -> Result<Option<ValueId>, Invalid> {
        let Some((op, operands)) = self.producer(value) else { return Ok(None) };
        let folds = match op {
            Op::Gather(_) => self.as_constant(operands[1]).is_some(),
            Op::Binary(how) => {
                matches!(how, Binary::Add | Binary::Sub | Binary::Mul | Binary::Equal)
            }
            Op::Cast(_) | Op::Concat(_) | Op::Reshape(_) | Op::Select(_) | Op::Slice(_) => true,
            _ => false,
        };
        if depth == 0 || !folds || !operands.iter().all(|&operand| self.is_short_list(operand)) {
            return Ok(None);
        }
        let (op, mut operands) = (op.clone(), operands.to_vec());
        for operand in &mut operands {
            *operand = self.size_list(*operand, depth - 1)?;
        }
        let folded = self.add(op, &operands)?;
        Ok(self.as_sizes(folded).map(|_| folded))
    }
}
