//! Python's objects as values of any type, and back.

use bayplan::{ElementType, Strings, TensorView, Value, ValueType};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::PyList;

use crate::arrays::{Dtype, Lent};
use crate::error::raise;

const HELPERS: &str = "bayplan._values";

pub fn lend<'py>(
    name: &PyBackedStr,
    object: &Bound<'py, PyAny>,
    ty: &ValueType,
) -> PyResult<Value<Lent<'py>>> {
    let py = object.py();
    let convert = |helper: &str| py.import(HELPERS)?.call_method1(helper, (&**name, object));
    Ok(match ty {
        ValueType::Tensor(element) => {
            Value::Tensor(Dtype::of(py, *element)?.lend_input(name, object)?)
        }
        ValueType::Optional(_) if object.is_none() => Value::None,
        ValueType::Optional(inner) => lend(name, object, inner)?,
        ValueType::Strings => {
            let (shape, items): (Vec<usize>, Vec<PyBackedStr>) = convert("strings")?.extract()?;
            Value::Strings(Strings::new(&shape, items).map_err(|it| raise(it.into()))?)
        }
        ValueType::Small(small) => {
            let codes =
                py.import(HELPERS)?.call_method1("codes", (&**name, object, small.to_string()))?;
            Value::Small(*small, Dtype::of(py, ElementType::U8)?.lend_input(name, &codes)?)
        }
        ValueType::Sequence(inner) => {
            let items = convert("items")?.try_iter()?.map(|item| lend(name, &item?, inner));
            Value::Sequence(items.collect::<PyResult<_>>()?)
        }
        ValueType::Map(types) => {
            let (keys, values) = convert("keys_and_values")?.extract()?;
            Value::Map([lend(name, &keys, &types[0])?, lend(name, &values, &types[1])?].into())
        }
        // The function refuses it by its name.
        _ => Value::None,
    })
}

pub fn view<'a>(value: &'a Value<Lent<'_>>) -> PyResult<Value<TensorView<'a>>> {
    value.try_map(&|lent| lent.view().map(|it| it.1))
}

pub fn to_python(py: Python<'_>, value: Value) -> PyResult<Bound<'_, PyAny>> {
    let pair = |helper: &str, both: [Value; 2]| {
        let [keys, values] = both.map(|it| to_python(py, it));
        py.import(HELPERS)?.call_method1(helper, (keys?, values?))
    };
    match value {
        Value::Tensor(tensor) => Dtype::of(py, tensor.element_type())?.array(py, tensor),
        Value::Strings(all) => py
            .import(HELPERS)?
            .call_method1("string_array", (all.shape(), PyList::new(py, all.iter())?)),
        Value::Small(ty, codes) => py
            .import(HELPERS)?
            .call_method1("small_array", (to_python(py, codes.into())?, ty.to_string())),
        Value::Sequence(items) => {
            let items: Vec<_> =
                items.into_iter().map(|it| to_python(py, it)).collect::<PyResult<_>>()?;
            Ok(PyList::new(py, items)?.into_any())
        }
        Value::Map(both) => pair("one_map", *both),
        Value::Maps(both) => pair("maps", *both),
        _ => Ok(py.None().into_bound(py)),
    }
}

/// As ONNX spells it, such as `seq(tensor(float))`.
pub fn onnx_name(ty: &ValueType) -> String {
    let element = |ty: &ValueType| {
        ValueType::ONNX_TENSORS.iter().find(|it| it.2 == *ty).map_or("undefined", |it| it.1)
    };
    match ty {
        ValueType::Sequence(inner) => format!("seq({})", onnx_name(inner)),
        ValueType::Optional(inner) => format!("optional({})", onnx_name(inner)),
        ValueType::Map(both) => format!("map({},{})", element(&both[0]), onnx_name(&both[1])),
        _ => format!("tensor({})", element(ty)),
    }
}
