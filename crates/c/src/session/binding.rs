//! `OrtIoBinding`.

use std::ffi::{CStr, c_void};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::{Runner, Session};
use crate::allocator::Allocator;
use crate::boundary::{Handle, New, Object, Out, utf8};
use crate::memory_info::MemoryInfo;
use crate::run_options::RunOptions;
use crate::status::{Result, Status};
use crate::value::Value;

pub struct Binding {
    runner: Weak<Runner>,
    inputs: Vec<(String, Value)>,
    /// One without a value gets a new one in each run, so that its shape can change.
    outputs: Vec<(String, Option<Value>)>,
    /// For each output, what the last run made. The header passes a run's binding as `const`.
    results: Mutex<Vec<Option<Value>>>,
}

impl Object for Binding {
    const NAME: &str = "OrtIoBinding";
}

impl Binding {
    fn set_output(&mut self, name: &CStr, value: Option<Value>) -> Result {
        let position = bind(&mut self.outputs, utf8(name)?, value);
        let results = self.results.get_mut();
        results.resize(self.outputs.len(), None);
        results[position] = None;
        Ok(())
    }
}

/// A name that is bound again keeps its position, which is returned.
fn bind<T>(all: &mut Vec<(String, T)>, name: &str, value: T) -> usize {
    if let Some(position) = all.iter().position(|it| it.0 == name) {
        all[position].1 = value;
        return position;
    }
    all.push((name.to_owned(), value));
    all.len() - 1
}

pub fn create(session: &Session, out: New<Binding>) -> Result {
    out.give(Binding {
        runner: Arc::downgrade(&session.runner),
        inputs: Vec::new(),
        outputs: Vec::new(),
        results: Mutex::default(),
    })
}

pub fn bind_input(binding: &mut Binding, name: &CStr, value: &Value) -> Result {
    let runner = binding.runner.upgrade().ok_or_else(|| Status::argument("its session is gone"))?;
    let (name, function) = (utf8(name)?, &runner.function);
    if !function.inputs().iter().chain(function.overridable_inputs()).any(|it| it.name() == name) {
        return Err(Status::fail(format!("the model has no input `{name}`")));
    }
    bind(&mut binding.inputs, name, value.clone());
    Ok(())
}

pub fn bind_output(binding: &mut Binding, name: &CStr, value: &Value) -> Result {
    binding.set_output(name, Some(value.clone()))
}

pub fn bind_output_to_device(binding: &mut Binding, name: &CStr, memory: &MemoryInfo) -> Result {
    memory.require_cpu()?;
    binding.set_output(name, None)
}

pub fn clear_inputs(binding: &mut Binding) {
    binding.inputs.clear();
}

pub fn clear_outputs(binding: &mut Binding) {
    binding.outputs.clear();
    binding.results.get_mut().clear();
}

/// On the CPU, nothing is ever under way.
pub fn synchronize(_: &Binding) -> Result {
    Ok(())
}

pub fn run(session: &Session, options: Option<&RunOptions>, binding: &Binding) -> Result {
    let inputs = Vec::from_iter(binding.inputs.iter().map(|it| (&*it.0, &it.1)));
    let requests = Vec::from_iter(binding.outputs.iter().map(|it| (&*it.0, it.1.as_ref())));
    let mut results = binding.results.lock();
    // First, so that the run can use their memory again.
    results.fill(None);
    let fresh = session.runner.run(options, &inputs, &requests)?;
    let places = results.iter_mut().zip(&requests).filter(|(_, request)| request.1.is_none());
    places.zip(fresh).for_each(|((place, _), value)| *place = Some(value));
    Ok(())
}

pub fn output_names(
    binding: &Binding,
    allocator: Allocator,
    text: Out<*mut c_void>,
    lengths: Out<*mut c_void>,
    count: Out<usize>,
) -> Result {
    let names = binding.outputs.iter().map(|it| it.0.as_str());
    let joined = allocator.array(String::from_iter(names.clone()).bytes())?;
    lengths.put(allocator.array(names.map(str::len))?.leak());
    text.put(joined.leak());
    count.set(binding.outputs.len())
}

pub fn output_values(
    binding: &Binding,
    allocator: Allocator,
    values: Out<*mut c_void>,
    count: Out<usize>,
) -> Result {
    let results = binding.results.lock();
    let handles = binding.outputs.iter().zip(&*results).map(|((_, given), result)| {
        Handle::give(given.as_ref().or(result.as_ref()).cloned().unwrap_or(Value::None))
    });
    values.put(allocator.array(handles)?.leak());
    count.set(binding.outputs.len())
}
