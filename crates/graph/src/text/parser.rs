//! Tokens to graphs.

use std::collections::HashMap;

use bayplan_tensor::ElementType;
use bayplan_tensor::scalar::{self, Scalar};

use super::lexer::{Token, tokenize};
use crate::ops::{Attribute, Field};
use crate::size::{Function, Sizes};
use crate::{Builder, Graph, InputAxis, Invalid, Op, Size, TensorType, ValueId, ensure, invalid};

/// Reads a graph. It goes through a [`Builder`], so nodes of small constants are folded.
pub fn parse(text: &str) -> Result<Graph, Invalid> {
    let mut tokens = tokenize(text)?;
    tokens.reverse();
    let mut parser = Parser { tokens, ..Parser::default() };
    match parser.graph() {
        Ok(outputs) => Ok(parser.builder.finish(outputs)),
        Err(cause) => Err(invalid!("line {}: {cause}", parser.line)),
    }
}

#[derive(Default)]
struct Parser {
    /// The next token is last.
    tokens: Vec<(usize, Token)>,
    line: usize,
    builder: Builder,
    values: HashMap<String, ValueId>,
    sizes: HashMap<String, Size>,
}

impl Parser {
    fn graph(&mut self) -> Result<Vec<(String, ValueId)>, Invalid> {
        ensure!(self.eat_word("graph"), "expected `graph`");
        self.list('(', ')', Self::input)?;
        self.expect('{')?;
        while !self.eat_word("return") {
            if self.eat_word("size") { self.size_definition()? } else { self.node()? }
        }
        let outputs = self.items_until('}', |this| {
            let (own_name, value) = this.operand()?;
            Ok((if this.eat_word("as") { this.name()?.1 } else { own_name }, value))
        })?;
        ensure!(self.tokens.is_empty(), "there is text after the graph");
        Ok(outputs)
    }

    fn input(&mut self) -> Result<(), Invalid> {
        self.expect('%')?;
        let (key, name) = self.name()?;
        self.expect(':')?;
        let element = self.element()?;
        let axes = self.list('[', ']', |this| match this.next()? {
            Token::Int(len @ 0..) => Ok(InputAxis::Fixed(len as usize)),
            Token::Word(name) => Ok(InputAxis::Free(Some(name))),
            other => Err(invalid!("expected a length or a name, found {other:?}")),
        })?;
        let value = self.builder.input(&name, element, &axes)?;
        for (axis, &size) in axes.into_iter().zip(&self.builder.ty(value).shape) {
            if let InputAxis::Free(Some(name)) = axis {
                ensure!(
                    self.sizes.insert(name, size).is_none(),
                    "each free axis needs its own name"
                );
            }
        }
        self.values.insert(key, value);
        Ok(())
    }

    fn size_definition(&mut self) -> Result<(), Invalid> {
        let name = self.name()?.1;
        self.expect('=')?;
        let function = self.name()?.1;
        let apply = match function.parse().map_err(|_| invalid!("unknown function `{function}`"))? {
            Function::Add => Sizes::add,
            Function::Mul => Sizes::mul,
            Function::FloorDiv => Sizes::floor_div,
            Function::Min => Sizes::min,
            Function::Max => Sizes::max,
            Function::Broadcast => Sizes::broadcast,
        };
        let arguments = self.list('(', ')', Self::size)?;
        let size = arguments.into_iter().reduce(|a, b| apply(self.builder.sizes(), a, b));
        self.sizes.insert(name, size.ok_or_else(|| invalid!("`{function}` needs arguments"))?);
        Ok(())
    }

    fn node(&mut self) -> Result<(), Invalid> {
        self.expect('%')?;
        let (key, name) = self.name()?;
        let stated = if self.eat(':') { Some(self.ty()?) } else { None };
        self.expect('=')?;
        self.builder.set_origin(format!("%{name}").into());
        let value = if self.eat_word("const") { self.constant()? } else { self.operation()? };
        let inferred = self.builder.ty(value);
        ensure!(stated.is_none_or(|ty| ty == *inferred), "`%{name}` has type {inferred}");
        self.values.insert(key, value);
        Ok(())
    }

    fn constant(&mut self) -> Result<ValueId, Invalid> {
        let ty = self.ty()?;
        ty.check_limits()?;
        ensure!(!self.eat_word("..."), "the constant was printed without its elements");
        let values = self.list('[', ']', |this| match this.next()? {
            Token::Int(value) => Ok(Scalar::Int(value)),
            Token::Float(value) => Ok(Scalar::Float(value)),
            other => Err(invalid!("expected a number, found {other:?}")),
        })?;
        let shape = ty.fixed_shape().filter(|_| ty.fixed_len() == Some(values.len()));
        let shape = shape.ok_or_else(|| invalid!("{ty} cannot hold {} elements", values.len()))?;
        Ok(self.builder.constant(scalar::collect(ty.element, &shape, values)?))
    }

    fn operation(&mut self) -> Result<ValueId, Invalid> {
        let name = self.name()?.1;
        let mut op = Op::from_name(&name).ok_or_else(|| invalid!("unknown operator `{name}`"))?;
        let mut operands = Vec::new();
        if !matches!(op, Op::Iota(_) | Op::SizeList(_)) {
            operands.push(self.operand()?.1);
            while self.eat(',') {
                operands.push(self.operand()?.1);
            }
        }
        let mut given = Vec::new();
        if self.eat('{') {
            given = self.items_until('}', |this| {
                let key = this.name()?.1;
                this.expect('=')?;
                Ok((key, this.attribute()?))
            })?;
        }
        op.visit_attributes(&mut |key, field| {
            given.retain(|(own, value)| own != key || field.set(value).is_none());
        });
        ensure!(given.is_empty(), "`{name}` has no attribute `{}` of that kind", given[0].0);
        self.builder.add(op, &operands)
    }

    fn attribute(&mut self) -> Result<Attribute, Invalid> {
        let attribute = match self.peek() {
            Some(Token::Mark('[')) => {
                let sizes = self.list('[', ']', Self::size)?;
                return Ok(sizes.get());
            }
            Some(Token::Float(value)) => Attribute::Float(*value),
            Some(Token::Word(word)) if !self.sizes.contains_key(word) => {
                Attribute::Word(word.clone())
            }
            _ => return self.size().map(Attribute::Size),
        };
        self.next()?;
        Ok(attribute)
    }

    fn ty(&mut self) -> Result<TensorType, Invalid> {
        Ok(TensorType { element: self.element()?, shape: self.list('[', ']', Self::size)? })
    }

    fn element(&mut self) -> Result<ElementType, Invalid> {
        let (name, mut element) = (self.name()?.1, ElementType::F32);
        element
            .set(&Attribute::Word(name.clone()))
            .ok_or_else(|| invalid!("unknown type `{name}`"))?;
        Ok(element)
    }

    /// A sum of products.
    fn size(&mut self) -> Result<Size, Invalid> {
        let (mut sum, mut product) = (Size::ZERO, Size::ONE);
        loop {
            let factor = match self.next()? {
                Token::Int(value) => i64::try_from(value).ok().map(Size::Fixed),
                Token::Word(name) => self.sizes.get(&name).copied(),
                _ => None,
            };
            product = self
                .builder
                .sizes()
                .mul(product, factor.ok_or_else(|| invalid!("expected a size"))?);
            if !self.eat('*') {
                sum = self.builder.sizes().add(sum, std::mem::replace(&mut product, Size::ONE));
                if !self.eat('+') {
                    return Ok(sum);
                }
            }
        }
    }

    fn operand(&mut self) -> Result<(String, ValueId), Invalid> {
        self.expect('%')?;
        let (key, name) = self.name()?;
        let value = *self.values.get(&key).ok_or_else(|| invalid!("`%{name}` is not defined"))?;
        Ok((name, value))
    }

    /// A key for the name, which tells `%0` from an input called `"0"`, and the name itself.
    fn name(&mut self) -> Result<(String, String), Invalid> {
        match self.next()? {
            Token::Word(name) | Token::Quoted(name) => Ok((format!("\"{name}"), name)),
            Token::Int(number) => Ok((number.to_string(), number.to_string())),
            other => Err(invalid!("expected a name, found {other:?}")),
        }
    }

    fn list<T>(
        &mut self,
        open: char,
        close: char,
        item: impl Fn(&mut Self) -> Result<T, Invalid>,
    ) -> Result<Vec<T>, Invalid> {
        self.expect(open)?;
        self.items_until(close, item)
    }

    fn items_until<T>(
        &mut self,
        close: char,
        item: impl Fn(&mut Self) -> Result<T, Invalid>,
    ) -> Result<Vec<T>, Invalid> {
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() {
                self.expect(',')?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn peek(&self) -> Option<&Token> {
        self.tokens.last().map(|(_, token)| token)
    }

    fn next(&mut self) -> Result<Token, Invalid> {
        let (line, token) = self.tokens.pop().ok_or_else(|| invalid!("the text ends early"))?;
        self.line = line;
        Ok(token)
    }

    fn expect(&mut self, mark: char) -> Result<(), Invalid> {
        let found = self.next()?;
        ensure!(found == Token::Mark(mark), "expected `{mark}`, found {found:?}");
        Ok(())
    }

    fn eat(&mut self, mark: char) -> bool {
        self.peek() == Some(&Token::Mark(mark)) && self.next().is_ok()
    }

    fn eat_word(&mut self, word: &str) -> bool {
        matches!(self.peek(), Some(Token::Word(own)) if own == word) && self.next().is_ok()
    }
}
