//! What `run` prints of an output.

use std::io::Write;

use anyhow::Result;
use bayplan::{SmallType, Tensor, TensorView, Value};
use bayplan_tensor::scalar::ReadScalars;

use crate::display::{line, number};

/// An output with more elements than this is summarised, not listed.
const LISTED_ELEMENTS: usize = 16;

pub fn summarise(out: &mut dyn Write, name: &str, value: &Value) -> Result<()> {
    match value {
        Value::Tensor(tensor) => summarise_numbers(out, name, tensor.view()),
        Value::Small(ty, codes) => {
            summarise_numbers(out, &format!("{name} ({ty})"), decoded(*ty, codes)?.view())
        }
        Value::Strings(strings) => {
            let listed: Vec<_> =
                strings.iter().take(LISTED_ELEMENTS).map(|it| format!("{it:?}")).collect();
            let more = if strings.iter().len() > listed.len() { " ..." } else { "" };
            Ok(writeln!(out, "{}: {strings:?}\n  {}{more}", line(name), listed.join(" "))?)
        }
        Value::Sequence(items) => {
            writeln!(out, "{}: a sequence of {}", line(name), items.len())?;
            let mut listed = items.iter().take(LISTED_ELEMENTS).enumerate();
            listed.try_for_each(|(index, item)| summarise(out, &format!("{name}[{index}]"), item))
        }
        Value::Map(both) | Value::Maps(both) => {
            summarise(out, &format!("{name} (keys)"), &both[0])?;
            summarise(out, &format!("{name} (values)"), &both[1])
        }
        _ => Ok(writeln!(out, "{}: none", line(name))?),
    }
}

/// The numbers that codes stand for.
pub fn decoded(ty: SmallType, codes: &Tensor) -> Result<Tensor> {
    let numbers: Vec<_> = codes.as_slice::<u8>()?.iter().map(|&code| ty.value(code)).collect();
    Ok(Tensor::new(codes.shape(), &numbers)?)
}

fn summarise_numbers(out: &mut dyn Write, name: &str, tensor: TensorView<'_>) -> Result<()> {
    writeln!(out, "{}: {}{:?}", line(name), tensor.element_type(), tensor.shape())?;
    let values = tensor.to_f64_vec();
    let numbers = || (0..values.len()).filter(|&at| !values[at].is_nan());
    // An `f64` cannot tell large integers apart.
    let (is_float, exact) = (tensor.element_type().is_float(), |at| tensor.get(at).to_int());
    let element = |at| if is_float { number(values[at]) } else { exact(at).to_string() };
    let order = |&a: &usize, &b: &usize| match is_float {
        true => values[a].total_cmp(&values[b]),
        false => exact(a).cmp(&exact(b)),
    };
    // Of equal values `min_by` keeps the first, so the order is reversed to find the first maximum.
    if let Some(position) = numbers().min_by(|a, b| order(b, a)) {
        let [largest, smallest] = [position, numbers().min_by(order).unwrap_or(0)].map(element);
        let mean = number(numbers().map(|at| values[at]).sum::<f64>() / numbers().count() as f64);
        writeln!(out, "  largest {largest} at index {position}, smallest {smallest}, mean {mean}")?;
    }
    if let nans @ 1.. = values.len() - numbers().count() {
        writeln!(out, "  {nans} of {} are NaN", values.len())?;
    }
    if (1..=LISTED_ELEMENTS).contains(&values.len()) {
        let listed: Vec<_> = (0..values.len()).map(element).collect();
        writeln!(out, "  {}", listed.join(" "))?;
    }
    Ok(())
}
