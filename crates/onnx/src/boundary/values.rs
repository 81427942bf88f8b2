//! The caller's side of the boundary.

use bayplan_graph::{Invalid, ensure, invalid};
use bayplan_tensor::shape::byte_len;
use bayplan_tensor::{ElementType, Strings, Tensor, TensorView, Value, ValueType, strings};

use super::Form;

/// A longer sequence is packed if it can be, so that not every length needs a graph of its own.
const MAX_LISTED: usize = 4;
/// One whose ranks differ cannot be.
const MAX_UNPACKED: usize = 256;

/// One of the tensors of an input.
#[derive(Debug)]
pub enum Part<'a> {
    Lent(TensorView<'a>),
    Made(Tensor),
}

impl Part<'_> {
    pub fn view(&self) -> TensorView<'_> {
        match self {
            Self::Lent(view) => *view,
            Self::Made(tensor) => tensor.view(),
        }
    }
}

impl Form {
    /// Adds the tensors of a value that must be of type `ty` to `parts`.
    pub fn lay_out<'a>(
        value: &'a Value<TensorView<'a>>,
        ty: &ValueType,
        parts: &mut Vec<Part<'a>>,
    ) -> Result<Self, Invalid> {
        match (value, ty) {
            (Value::None, ValueType::Optional(_)) => Ok(Self::Nothing),
            (_, ValueType::Optional(inner)) => Self::lay_out(value, inner, parts),
            (Value::Sequence(items), ValueType::Sequence(ty)) => lay_out_sequence(items, ty, parts),
            (Value::Map(both), ValueType::Map(types)) => {
                let (keys, values) = (both[0].shape(), both[1].shape());
                ensure!(
                    keys == values && matches!(keys, Some([_])),
                    "its keys and values must be vectors of one length"
                );
                let [keys, values] = [0, 1].map(|at| Self::lay_out(&both[at], &types[at], parts));
                Ok(Self::Map([keys?, values?].into()))
            }
            _ => {
                let numbers = numbers(value, ty)?;
                parts.push(Part::Lent(numbers));
                if let Value::Strings(all) = value {
                    parts.push(Part::Lent(strings::parts(all)[1]));
                }
                Ok(Self::of_tensor(ty, numbers.shape().len()).expect("it is a tensor's type"))
            }
        }
    }

    /// Makes a value of this form from the next of `parts`.
    pub fn assemble(&self, parts: &mut impl Iterator<Item = Tensor>) -> Result<Value, Invalid> {
        let mut next = || parts.next().expect("the graph has this form's tensors");
        Ok(match self {
            Self::Tensor(..) => Value::Tensor(next()),
            Self::List(_, ranks) => Value::Sequence(ranks.iter().map(|_| next().into()).collect()),
            Self::Packed(..) => Value::Sequence(unpack(&next(), &next())?),
            Self::Strings(spans) => {
                let spans = spans.assemble(parts)?;
                let text = parts.next().expect("the text follows its spans");
                let read = |it: Tensor| strings::from_parts(it.view(), text.view().as_bytes());
                decode(spans, &|it| Ok(Value::Strings(read(it)?)))?
            }
            Self::Small(ty, codes) => {
                decode(codes.assemble(parts)?, &|it| Ok(Value::Small(*ty, it)))?
            }
            Self::Map(both) => {
                Value::Map([both[0].assemble(parts)?, both[1].assemble(parts)?].into())
            }
            Self::Maps(both) => {
                Value::Maps([both[0].assemble(parts)?, both[1].assemble(parts)?].into())
            }
            Self::Nothing => Value::None,
        })
    }
}

/// The numbers, codes or spans of a tensor that must be of type `ty`.
fn numbers<'a>(
    value: &'a Value<TensorView<'a>>,
    ty: &ValueType,
) -> Result<TensorView<'a>, Invalid> {
    match (value, ty) {
        (Value::Tensor(tensor), ValueType::Tensor(element))
            if tensor.element_type() == *element =>
        {
            Ok(*tensor)
        }
        (Value::Small(own, codes), ValueType::Small(ty)) if own == ty => {
            ensure!(codes.element_type() == ElementType::U8, "codes must be u8, but are {codes:?}");
            Ok(*codes)
        }
        (Value::Strings(all), ValueType::Strings) => Ok(strings::parts(all)[0]),
        _ => Err(invalid!("found {}, expected {ty}", value.value_type())),
    }
}

fn lay_out_sequence<'a>(
    items: &'a [Value<TensorView<'a>>],
    ty: &ValueType,
    parts: &mut Vec<Part<'a>>,
) -> Result<Form, Invalid> {
    let tensors: Vec<_> = items.iter().map(|item| numbers(item, ty)).collect::<Result<_, _>>()?;
    let ranks: Vec<_> = tensors.iter().map(|tensor| tensor.shape().len()).collect();
    let is_packed = ranks.len() > MAX_LISTED && ranks.iter().all(|&rank| rank == ranks[0]);
    ensure!(
        is_packed || ranks.len() <= MAX_UNPACKED,
        "over {MAX_UNPACKED} tensors must have one rank"
    );
    let form = Form::coded(ty, |element| match is_packed {
        true => Form::Packed(element, ranks[0]),
        false => Form::List(element, ranks.clone()),
    });
    let form = form.ok_or_else(|| invalid!("a sequence of {ty} is not supported as an input"))?;

    // All the tensors share one text.
    let texts =
        items.iter().filter_map(|it| if let Value::Strings(all) = it { Some(all) } else { None });
    let texts: Vec<_> = texts.flat_map(Strings::iter).collect();
    let joined = Strings::new(&[texts.len()], texts)?;
    let ([spans, text], has_text) = (strings::parts(&joined), *ty == ValueType::Strings);
    let mut spans = spans.as_bytes();
    let bytes = tensors.iter().map(|tensor| match has_text {
        true => spans.split_off(..tensor.as_bytes().len()).expect("each string has a span"),
        false => tensor.as_bytes(),
    });
    if is_packed {
        let (element, count) =
            (tensors[0].element_type(), tensors.iter().map(TensorView::len).sum());
        let lengths: Vec<_> =
            tensors.iter().flat_map(TensorView::shape).map(|&len| len as i64).collect();
        parts.push(Part::Made(Tensor::from_bytes(
            element,
            &[count],
            &bytes.collect::<Vec<_>>().concat(),
        )?));
        parts.push(Part::Made(Tensor::new(&[ranks.len(), ranks[0]], &lengths)?));
    } else {
        for (tensor, bytes) in tensors.iter().zip(bytes) {
            parts.push(match has_text {
                true => Part::Made(Tensor::from_bytes(ElementType::I64, tensor.shape(), bytes)?),
                false => Part::Lent(*tensor),
            });
        }
    }
    if has_text {
        parts.push(Part::Made(Tensor::new(text.shape(), text.as_bytes())?));
    }
    Ok(form)
}

fn unpack(elements: &Tensor, shapes: &Tensor) -> Result<Vec<Value>, Invalid> {
    let (element, mut bytes) = (elements.element_type(), elements.view().as_bytes());
    let (lengths, rank) = (shapes.as_slice::<i64>()?, shapes.shape()[1]);
    let tensors = (0..shapes.shape()[0]).map(|index| {
        let shape: Vec<_> =
            lengths[index * rank..][..rank].iter().map_while(|&len| len.try_into().ok()).collect();
        let own = bytes.split_off(..byte_len(element, &shape)?).unwrap_or_default();
        Ok(Tensor::from_bytes(element, &shape, own)?.into())
    });
    tensors.collect()
}

/// A tensor or a sequence, with what each of its tensors stands for.
fn decode(value: Value, read: &dyn Fn(Tensor) -> Result<Value, Invalid>) -> Result<Value, Invalid> {
    match value {
        Value::Tensor(numbers) => read(numbers),
        Value::Sequence(all) => all
            .into_iter()
            .map(|it| decode(it, read))
            .collect::<Result<_, _>>()
            .map(Value::Sequence),
        other => Ok(other),
    }
}
