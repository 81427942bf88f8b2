//! Symbolic sizes: integer expressions over the inputs' free axes.
//!
//! Expressions are interned in a [`Sizes`] table and kept in a normal form, so two sizes that are
//! `==` are always equal at run time. The reverse does not hold. An expression refers only to
//! earlier ones, so one pass over the table evaluates them all.

mod arithmetic;
mod bounds;
mod polynomial;
mod requirement;
mod values;

use std::collections::{BTreeSet, HashMap};

pub use bounds::Bounds;
pub(crate) use polynomial::Polynomial;
pub use requirement::{Relation, Requirement};
pub use values::SizeValues;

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

/// A free axis of an input. Every such axis has its own, whatever the model calls it.
#[derive(Clone, Debug)]
pub struct Symbol {
    pub input: usize,
    pub axis: usize,
    /// The model's name for the axis, for display only.
    pub name: Option<String>,
}

/// Every size expression of one graph.
#[derive(Clone, Debug, Default)]
pub struct Sizes {
    exprs: Vec<(Expr, Bounds)>,
    ids: HashMap<Expr, ExprId>,
    symbols: Vec<Symbol>,
}

impl Sizes {
    pub fn new_symbol(&mut self, symbol: Symbol) -> Size {
        self.symbols.push(symbol);
        self.intern(Expr::Symbol(self.symbols.len() - 1))
    }

    pub fn symbols(&self) -> &[Symbol] {
        &self.symbols
    }

    /// The symbol that `size` is, if it is nothing more.
    pub fn as_symbol(&self, size: Size) -> Option<&Symbol> {
        match self.expr_of(size)? {
            Expr::Symbol(index) => Some(&self.symbols[*index]),
            _ => None,
        }
    }

    /// The least and greatest value that `size` can take.
    pub fn bounds(&self, size: Size) -> Bounds {
        match size {
            Size::Fixed(value) => Bounds::exactly(value),
            Size::Free(id) => self.exprs[id.0].1,
        }
    }

    pub(crate) fn expr(&self, id: ExprId) -> &Expr {
        &self.exprs[id.0].0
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
        let id = ExprId(self.exprs.len());
        self.exprs.push((expr.clone(), Bounds::of(&expr, self)));
        self.ids.insert(expr, id);
        Size::Free(id)
    }
}
