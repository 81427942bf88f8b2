//! NumPy arrays as tensors, and tensors as arrays, without copies.

#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::c_int;
use std::ops::Range;
use std::ptr::{NonNull, null_mut};

use bayplan::{ElementType, Tensor, TensorError, TensorInfo, TensorView, TensorViewMut, ValueType};
use numpy::npyffi::{
    self, NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API, PyArrayObject_fields, npy_intp,
};
use numpy::prelude::*;
use numpy::{PyArrayDescr, PyUntypedArray};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyDict;

use crate::error::bad_argument;

const HELPERS: &str = "bayplan._arrays";

pub fn dtype_name(element: ElementType) -> Option<&'static str> {
    Some(match element {
        ElementType::F16 => "float16",
        ElementType::BF16 => "bfloat16",
        ElementType::F32 => "float32",
        ElementType::F64 => "float64",
        ElementType::I8 => "int8",
        ElementType::I16 => "int16",
        ElementType::I32 => "int32",
        ElementType::I64 => "int64",
        ElementType::U8 => "uint8",
        ElementType::U16 => "uint16",
        ElementType::U32 => "uint32",
        ElementType::U64 => "uint64",
        ElementType::Bool => "bool",
        _ => return None,
    })
}

/// What is no tensor of numbers is held as objects.
pub fn numpy_name(ty: &ValueType) -> String {
    match ty.present() {
        ValueType::Tensor(element) => dtype_name(*element).unwrap_or_default().to_owned(),
        ValueType::Small(small) => small.to_string(),
        _ => "object".to_owned(),
    }
}

/// An element type, and NumPy's form of it.
#[derive(Debug)]
pub struct Dtype(ElementType, Py<PyArrayDescr>);

impl Dtype {
    pub fn of(py: Python<'_>, element: ElementType) -> PyResult<&'static Self> {
        const COUNT: usize = ElementType::ALL.len();
        static ALL: [PyOnceLock<Dtype>; COUNT] = [const { PyOnceLock::new() }; COUNT];
        ALL[element as usize].get_or_try_init(py, || {
            let dtype = py.import(HELPERS)?.call_method1("dtype_named", (dtype_name(element),))?;
            Ok(Self(element, dtype.cast_into::<PyArrayDescr>()?.unbind()))
        })
    }

    /// The array owns the tensor.
    pub fn array<'py>(&self, py: Python<'py>, tensor: Tensor) -> PyResult<Bound<'py, PyAny>> {
        assert_eq!(tensor.element_type(), self.0);
        let owner = Bound::new(py, Owner(tensor))?;
        let (rank, lengths, start) = {
            let tensor = &mut owner.borrow_mut().0;
            let start = tensor.view_mut().as_mut_bytes().as_mut_ptr();
            (tensor.shape().len() as c_int, tensor.shape().as_ptr().cast::<npy_intp>(), start)
        };
        // SAFETY: the lengths, which NumPy only reads, and the type describe the tensor's bytes.
        // Those stay where they are while the owner lives, and no Rust code touches them again. Each
        // call takes over the reference that it is given.
        unsafe {
            let array = PY_ARRAY_API.PyArray_NewFromDescr(
                py,
                npyffi::get_type_object(py, NpyTypes::PyArray_Type),
                self.1.bind(py).clone().into_dtype_ptr(),
                rank,
                lengths.cast_mut(),
                null_mut(),
                start.cast(),
                NPY_ARRAY_WRITEABLE,
                null_mut(),
            );
            let array = Bound::from_owned_ptr_or_err(py, array)?;
            match PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), owner.into_ptr()) {
                0 => Ok(array),
                _ => Err(PyErr::fetch(py)),
            }
        }
    }

    /// Borrows `value` if its bytes are those of a tensor.
    fn borrow<'py>(&self, name: &PyBackedStr, value: &Bound<'py, PyAny>) -> Option<Lent<'py>> {
        let array = value.cast::<PyUntypedArray>().ok()?;
        if !(array.dtype().is_equiv_to(self.1.bind(value.py())) && array.is_c_contiguous()) {
            return None;
        }
        // SAFETY: this is a live array.
        let PyArrayObject_fields { data, flags, .. } = *unsafe { &(*array.as_array_ptr()).fields };
        let width = self.0.bits() / 8;
        let start = NonNull::new(data.cast::<u8>()).filter(|it| it.addr().get() % width == 0)?;
        Some(Lent {
            name: name.clone_ref(value.py()),
            element: self.0,
            shape: array.shape().to_vec(),
            bytes: NonNull::slice_from_raw_parts(start, array.len() * width),
            is_writable: flags & NPY_ARRAY_WRITEABLE != 0,
            _array: value.clone(),
        })
    }

    /// Copies `value` only if it is not laid out as a tensor.
    pub fn lend_input<'py>(
        &self,
        name: &PyBackedStr,
        value: &Bound<'py, PyAny>,
    ) -> PyResult<Lent<'py>> {
        if let Some(lent) = self.borrow(name, value).filter(Lent::has_valid_values) {
            check_unmasked("input", name, value)?;
            return Ok(lent);
        }
        let helpers = value.py().import(HELPERS)?;
        let copy = helpers.call_method1("conform", (&**name, value, &self.1))?;
        Ok(self.borrow(name, &copy).expect("the copy is laid out as a tensor"))
    }

    fn lend_output<'py>(
        &self,
        name: &PyBackedStr,
        value: &Bound<'py, PyAny>,
    ) -> PyResult<Lent<'py>> {
        check_unmasked("output", name, value)?;
        self.borrow(name, value).filter(|lent| lent.is_writable).ok_or_else(|| {
            let expected = self.1.bind(value.py());
            bad_argument(format!(
                "output `{name}` must be a writable, aligned and C-contiguous array of {expected}"
            ))
        })
    }
}

/// A masked array is a subclass, whose bytes are those of all elements, masked or not.
fn check_unmasked(role: &str, name: &str, value: &Bound<'_, PyAny>) -> PyResult<()> {
    if value.is_exact_instance_of::<PyUntypedArray>() {
        return Ok(());
    }
    value.py().import(HELPERS)?.call_method1("check_unmasked", (role, name, value)).map(drop)
}

#[pyclass(module = "bayplan._native")]
struct Owner(Tensor);

/// The types of a function's inputs, or of its outputs.
#[derive(Debug)]
pub struct Dtypes(HashMap<String, &'static Dtype>);

impl Dtypes {
    pub fn new<'a>(py: Python<'_>, infos: impl Iterator<Item = &'a TensorInfo>) -> PyResult<Self> {
        let entry = |it: &TensorInfo| Ok((it.name().to_owned(), Dtype::of(py, it.element_type())?));
        infos.map(entry).collect::<PyResult<_>>().map(Self)
    }

    pub fn lend_inputs<'py>(&self, arrays: &Bound<'py, PyDict>) -> PyResult<Vec<Lent<'py>>> {
        self.lend_all(arrays, Dtype::lend_input)
    }

    /// None may share memory with another, or with one of `inputs`.
    pub fn lend_outputs<'py>(
        &self,
        arrays: &Bound<'py, PyDict>,
        inputs: &[Lent<'py>],
    ) -> PyResult<Vec<Output<'py>>> {
        let outputs = self.lend_all(arrays, Dtype::lend_output)?;
        for (at, output) in outputs.iter().enumerate() {
            if let Some(other) = inputs.iter().chain(&outputs[..at]).find(|it| it.overlaps(output))
            {
                let (name, other) = (&output.name, &other.name);
                return Err(bad_argument(format!("output `{name}` shares memory with `{other}`")));
            }
        }
        Ok(outputs.into_iter().map(Output).collect())
    }

    fn lend_all<'py>(
        &self,
        arrays: &Bound<'py, PyDict>,
        lend: impl Fn(&Dtype, &PyBackedStr, &Bound<'py, PyAny>) -> PyResult<Lent<'py>>,
    ) -> PyResult<Vec<Lent<'py>>> {
        let lend = |(key, value): (Bound<'py, PyAny>, _)| {
            let name = name_of(&key)?;
            match self.0.get(&*name) {
                Some(dtype) => lend(dtype, &name, &value),
                None => Ok(Lent::unknown(name, value)),
            }
        };
        arrays.iter().map(lend).collect()
    }
}

pub fn name_of(key: &Bound<'_, PyAny>) -> PyResult<PyBackedStr> {
    key.extract().map_err(|_| bad_argument(format!("{key:?} is not a name")))
}

/// An array's memory. As with NumPy's own routines, other threads must leave it alone meanwhile.
#[derive(Debug)]
pub struct Lent<'py> {
    name: PyBackedStr,
    element: ElementType,
    /// A copy, since another thread may reshape the array.
    shape: Vec<usize>,
    bytes: NonNull<[u8]>,
    is_writable: bool,
    _array: Bound<'py, PyAny>,
}

impl<'py> Lent<'py> {
    /// An empty tensor, which the function will refuse for its name.
    fn unknown(name: PyBackedStr, value: Bound<'py, PyAny>) -> Self {
        let bytes = NonNull::slice_from_raw_parts(NonNull::dangling(), 0);
        Self {
            name,
            element: ElementType::U8,
            shape: vec![0],
            bytes,
            is_writable: true,
            _array: value,
        }
    }

    pub fn view(&self) -> PyResult<(&str, TensorView<'_>)> {
        let view = TensorView::from_bytes(self.element, &self.shape, self.bytes());
        Ok((&self.name, view.map_err(|cause| self.refuse("input", cause))?))
    }

    fn bytes(&self) -> &[u8] {
        // SAFETY: they are the array's, which is kept alive, and no output overlaps them.
        unsafe { self.bytes.as_ref() }
    }

    /// NumPy takes any byte but 0 for true.
    fn has_valid_values(&self) -> bool {
        self.element != ElementType::Bool || self.bytes().iter().fold(0, |all, it| all | it) <= 1
    }

    fn addresses(&self) -> Range<usize> {
        self.bytes.addr().get()..self.bytes.addr().get() + self.bytes.len()
    }

    fn overlaps(&self, other: &Self) -> bool {
        let (own, other) = (self.addresses(), other.addresses());
        own.start.max(other.start) < own.end.min(other.end)
    }

    fn refuse(&self, role: &str, cause: TensorError) -> PyErr {
        bad_argument(format!("{role} `{}`: {cause}", self.name))
    }
}

/// A writable array that overlaps no other of its run.
#[derive(Debug)]
pub struct Output<'py>(Lent<'py>);

impl Output<'_> {
    pub fn view_mut(&mut self) -> PyResult<(&str, TensorViewMut<'_>)> {
        // SAFETY: they are the array's, which is kept alive, and are lent only once.
        let (bytes, lent) = (unsafe { self.0.bytes.as_mut() }, &self.0);
        let view = TensorViewMut::from_bytes(lent.element, &lent.shape, bytes);
        Ok((&lent.name, view.map_err(|cause| lent.refuse("output", cause))?))
    }
}
