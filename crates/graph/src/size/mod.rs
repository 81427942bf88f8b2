//! Symbolic sizes: integer expressions over the inputs' free axes, and over numbers read from data.
//!
//! Expressions are interned in a [`Sizes`] table and kept in a normal form, so two sizes that are
//! `==` are always equal at run time. The reverse does not hold. An expression refers only to
//! earlier ones, so one pass over the table evaluates them all.
//!
//! A run learns its sizes in *stages*. Stage 0 is what the inputs' shapes settle, and each
//! [`ReadSizes`](crate::ops::ReadSizes) node begins another.

mod arithmetic;
mod bounds;
mod polynomial;
mod requirement;
mod shrinkage;
mod substitution;
mod values;

use std::collections::{BTreeSet, HashMap};

pub use bounds::Bounds;
pub(crate) use polynomial::Polynomial;
pub use requirement::{Relation, Requirement};
pub(crate) use shrinkage::Shrinkage;
pub use values::{Entropy, SizeValues};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Size {
    Fixed(i64),
    Free(ExprId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ExprId(usize);

impl Size {
    pub const ZERO: Self = Self::Fixed(0);
    pub const ONE: Self = Self::Fixed(1);

    /// The size, if it is a fixed length.
    pub fn fixed(self) -> Option<usize> {
        match self {
            Self::Fixed(value) => value.try_into().ok(),
            Self::Free(_) => None,
        }
    }
}

impl Default for Size {
    fn default() -> Self {
        Self::ZERO
    }
}

impl From<usize> for Size {
    fn from(len: usize) -> Self {
        Self::Fixed(len as i64)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Expr {
    /// An index into the table's symbols.
    Symbol(usize),
    Polynomial(Polynomial),
    /// What polynomials cannot express, or could only with too many terms or an overflow.
    Call(Function, Vec<Size>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Function {
    Add,
    Mul,
    FloorDiv,
    Min,
    Max,
    /// The first argument that is not 1, or else 1.
    Broadcast,
}

/// A size that is no function of others.
#[derive(Clone, Debug)]
pub struct Symbol {
    pub source: Source,
    /// The model's name for the axis, for display only.
    pub name: Option<String>,
}

/// Where a symbol's value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// A free axis of an input. Every such axis has its own symbol, whatever the model calls it.
    Axis { input: usize, axis: usize },
    /// In a body, one of the sizes that it takes from the graph around it.
    Outer(usize),
    /// An element of the tensor that begins a stage.
    Data { stage: usize, index: usize },
}

#[derive(Clone, Debug)]
struct Entry {
    expr: Expr,
    bounds: Bounds,
    stage: usize,
}

/// Every size expression of one graph.
#[derive(Clone, Debug)]
pub struct Sizes {
    exprs: Vec<Entry>,
    ids: HashMap<Expr, ExprId>,
    results: HashMap<(arithmetic::Operation, Size, Size), Size>,
    symbols: Vec<Symbol>,
    /// The expressions that each stage settles, in order.
    stages: Vec<Vec<ExprId>>,
}

impl Default for Sizes {
    fn default() -> Self {
        let (exprs, ids, results, symbols) = Default::default();
        Self { exprs, ids, results, symbols, stages: vec![vec![]] }
    }
}

impl Sizes {
    /// Whoever gives the symbol its value keeps that within `bounds`.
    pub fn new_symbol(&mut self, symbol: Symbol, bounds: Bounds) -> Size {
        let stage = if let Source::Data { stage, .. } = symbol.source { stage } else { 0 };
        self.symbols.push(symbol);
        self.push(Entry { expr: Expr::Symbol(self.symbols.len() - 1), bounds, stage })
    }

    pub fn symbols(&self) -> &[Symbol] {
        &self.symbols
    }

    /// The symbols that stand for sizes outside a body, in order.
    pub(crate) fn outer_symbols(&self) -> impl Iterator<Item = Size> {
        let all = self.stages[0].iter().map(|&id| Size::Free(id));
        all.filter(|&size| {
            matches!(self.as_symbol(size), Some(Symbol { source: Source::Outer(_), .. }))
        })
    }

    pub(crate) fn settled_by(&self, stage: usize) -> &[ExprId] {
        &self.stages[stage]
    }

    pub(crate) fn new_stage(&mut self) -> usize {
        self.stages.push(Vec::new());
        self.stages.len() - 1
    }

    pub fn stage_count(&self) -> usize {
        self.stages.len()
    }

    /// The stage from which on all of `sizes` are known.
    pub fn stage_of(&self, sizes: &[Size]) -> usize {
        let stages = sizes.iter().map(|size| match size {
            Size::Fixed(_) => 0,
            Size::Free(id) => self.exprs[id.0].stage,
        });
        stages.max().unwrap_or(0)
    }

    /// The symbol that `size` is, if it is nothing more.
    pub fn as_symbol(&self, size: Size) -> Option<&Symbol> {
        match self.expr_of(size)? {
            Expr::Symbol(index) => Some(&self.symbols[*index]),
            _ => None,
        }
    }

    /// The symbols on which `roots` depend.
    pub fn symbols_in(
        &self,
        roots: impl IntoIterator<Item = Size>,
    ) -> impl Iterator<Item = &Symbol> {
        self.parts_of(roots).into_iter().filter_map(|part| self.as_symbol(Size::Free(part)))
    }

    /// The least and greatest value that `size` can take.
    pub fn bounds(&self, size: Size) -> Bounds {
        match size {
            Size::Fixed(value) => Bounds::exactly(value),
            Size::Free(id) => self.exprs[id.0].bounds,
        }
    }

    pub(crate) fn expr(&self, id: ExprId) -> &Expr {
        &self.exprs[id.0].expr
    }

    fn expr_of(&self, size: Size) -> Option<&Expr> {
        match size {
            Size::Fixed(_) => None,
            Size::Free(id) => Some(self.expr(id)),
        }
    }

    /// Every expression that `roots` are made of, each after its own parts.
    pub(crate) fn parts_of(&self, roots: impl IntoIterator<Item = Size>) -> BTreeSet<ExprId> {
        let mut pending: Vec<Size> = roots.into_iter().collect();
        let mut found = BTreeSet::new();
        while let Some(size) = pending.pop() {
            let Size::Free(id) = size else { continue };
            match self.expr(id) {
                _ if !found.insert(id) => {}
                Expr::Symbol(_) => {}
                Expr::Polynomial(sum) => pending.extend(sum.factors().map(Size::Free)),
                Expr::Call(_, arguments) => pending.extend(arguments),
            }
        }
        found
    }

    fn intern(&mut self, expr: Expr) -> Size {
        if let Some(&id) = self.ids.get(&expr) {
            return Size::Free(id);
        }
        let (bounds, parts) = match &expr {
            Expr::Symbol(_) => unreachable!("symbols are made one by one"),
            Expr::Polynomial(sum) => {
                (Bounds::of_polynomial(sum, self), sum.factors().map(Size::Free).collect())
            }
            Expr::Call(function, arguments) => {
                (Bounds::of_call(*function, arguments, self), arguments.clone())
            }
        };
        self.ids.insert(expr.clone(), ExprId(self.exprs.len()));
        self.push(Entry { expr, bounds, stage: self.stage_of(&parts) })
    }

    fn push(&mut self, entry: Entry) -> Size {
        let id = ExprId(self.exprs.len());
        self.stages[entry.stage].push(id);
        self.exprs.push(entry);
        Size::Free(id)
    }
}
