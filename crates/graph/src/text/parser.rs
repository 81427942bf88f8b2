//! Tokens to graphs.

use std::collections::HashMap;
use std::mem::take;

use bayplan_tensor::ElementType;
use bayplan_tensor::scalar::{self, Scalar};

use super::lexer::{Token, tokenize};
use crate::ops::{Attribute, Body, Field};
use crate::size::{Bounds, Function};
use crate::{Builder, Graph, Invalid, Op, Size, TensorType, ValueId, ensure, invalid};

/// Reads a graph. It goes through a [`Builder`], so nodes of small constants are folded.
pub fn parse(text: &str) -> Result<Graph, Invalid> {
    let mut tokens = tokenize(text)?;
    tokens.reverse();
    let mut parser = Parser { tokens, ..Parser::default() };
    let outputs = parser.graph().and_then(|outputs| {
        ensure!(parser.tokens.is_empty(), "there is text after the graph");
        Ok(outputs)
    });
    match outputs {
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
        self.items_until('}', |this| {
            let (own_name, value) = this.operand()?;
            Ok((if this.eat_word("as") { this.name()?.1 } else { own_name }, value))
        })
    }

    fn body(&mut self) -> Result<Body, Invalid> {
        let outer_sizes = self.list('[', ']', |this| {
            let name = this.name()?.1;
            this.expect('=')?;
            Ok((name, this.size()?))
        })?;
        let closure = self.builder.body(|builder| {
            let sizes = outer_sizes.into_iter().map(|(name, it)| (name, builder.capture_size(it)));
            let sizes = sizes.collect();
            let (tokens, own) = (take(&mut self.tokens), take(builder));
            let mut inner = Self { tokens, builder: own, sizes, ..Self::default() };
            let outputs = inner.graph();
            (self.tokens, self.line, *builder) = (inner.tokens, inner.line, inner.builder);
            Ok(outputs?.into_iter().map(|(_, value)| value).collect())
        });
        Ok(closure?.body)
    }

    fn input(&mut self) -> Result<(), Invalid> {
        self.expect('%')?;
        let (key, name) = self.name()?;
        self.expect(':')?;
        let element = self.element()?;
        let axes = self.list('[', ']', Self::next)?;
        let shape = axes.into_iter().enumerate().map(|(axis, token)| match token {
            Token::Int(len @ 0..) => Ok(Size::from(len as usize)),
            Token::Word(name) => self.axis(axis, name),
            other => Err(invalid!("expected a length or a name, found {other:?}")),
        });
        let ty = TensorType { element, shape: shape.collect::<Result<_, _>>()? };
        ty.check_limits()?;
        let value = self.builder.push_input(&name, ty);
        self.values.insert(key, value);
        Ok(())
    }

    /// A new free axis, unless a body knows the name from outside.
    fn axis(&mut self, axis: usize, name: String) -> Result<Size, Invalid> {
        if let Some(&known) = self.sizes.get(&name) {
            let is_outer = self.builder.sizes.outer_symbols().any(|outer| outer == known);
            ensure!(is_outer, "each free axis needs its own name");
            return Ok(known);
        }
        let size = self.builder.free_axis(axis, Some(name.clone()));
        self.sizes.insert(name, size);
        Ok(size)
    }

    fn size_definition(&mut self) -> Result<(), Invalid> {
        let name = self.name()?.1;
        self.expect('=')?;
        let word = self.name()?.1;
        let function: Function = word.parse().map_err(|_| invalid!("unknown function `{word}`"))?;
        let arguments = self.list('(', ')', Self::size)?;
        let size = arguments.into_iter().reduce(|a, b| function.apply(self.builder.sizes(), a, b));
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
        if self.is_at_operand() {
            operands.push(self.operand()?.1);
            while self.eat(',') {
                operands.push(self.operand()?.1);
            }
        }
        if let (Op::ReadSizes(_), &[operand]) = (&op, &operands[..]) {
            return self.read_sizes(operand);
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
        while let Op::Control(control) = &mut op
            && self.eat_word("body")
        {
            control.bodies.push(self.body()?);
        }
        self.builder.add(op, &operands)
    }

    /// Whether a `%` follows that does not begin the next node.
    fn is_at_operand(&self) -> bool {
        let after_name = self.tokens.iter().nth_back(2).map(|(_, token)| token);
        self.peek() == Some(&Token::Mark('%'))
            && !matches!(after_name, Some(Token::Mark(':' | '=')))
    }

    /// The attributes of a `read_sizes`, whose `symbols` are new names.
    fn read_sizes(&mut self, operand: ValueId) -> Result<ValueId, Invalid> {
        let mut bounds = Bounds::ANY;
        self.expect('{')?;
        for (key, bound) in [("low", &mut bounds.low), ("high", &mut bounds.high)] {
            if self.eat_word(key) {
                self.expect('=')?;
                bound.set(&self.attribute()?).ok_or_else(|| invalid!("expected a number"))?;
                self.expect(',')?;
            }
        }
        ensure!(self.eat_word("symbols") && self.eat('='), "expected `symbols`");
        let names = self.list('[', ']', |this| Ok(this.name()?.1))?;
        self.expect('}')?;
        let symbols = self.builder.named_stage(operand, bounds, names.iter().cloned().map(Some))?;
        self.sizes.extend(names.into_iter().zip(symbols));
        Ok(ValueId(self.builder.nodes.len() - 1))
    }

    fn attribute(&mut self) -> Result<Attribute, Invalid> {
        let attribute = match self.peek() {
            Some(Token::Mark('[')) => {
                return self.list('[', ']', Self::attribute).map(Attribute::List);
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
