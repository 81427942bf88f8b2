//! Descriptions of inputs and outputs.

use std::fmt;
use std::sync::Arc;

use bayplan_graph::InputAxis;
use bayplan_graph::size::Sizes;
use bayplan_onnx::Declared;
use bayplan_plan::Port;

use crate::{ElementType, Error, ValueType};

/// The length of one axis of an input or output.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dim {
    /// Always this long.
    Fixed(usize),
    /// It can differ in each run. The model may have a name for it.
    Free(Option<String>),
}

/// An input or output of a compiled function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorInfo {
    name: Arc<str>,
    value_type: ValueType,
    shape: Option<Vec<Dim>>,
    depends_on_data: bool,
}

/// An input or output as a model's file declares it, which may be incomplete or wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Declaration {
    name: String,
    value_type: ValueType,
    shape: Option<Vec<Dim>>,
}

impl Dim {
    /// The length, if it is fixed.
    pub fn fixed(&self) -> Option<usize> {
        if let Self::Fixed(len) = self { Some(*len) } else { None }
    }
}

impl TensorInfo {
    pub(crate) fn new(port: &Port, sizes: &Sizes) -> Self {
        let shape = port.ty.shape.iter().map(|&size| match size.fixed() {
            Some(len) => Dim::Fixed(len),
            None => Dim::Free(sizes.as_symbol(size).and_then(|symbol| symbol.name.clone())),
        });
        Self {
            name: port.name.clone(),
            value_type: ValueType::Tensor(port.ty.element),
            shape: Some(shape.collect()),
            depends_on_data: port.is_late,
        }
    }

    pub(crate) fn declared(declared: &Declared) -> Self {
        let Declaration { name, value_type, shape } = Declaration::new(declared.clone());
        Self { name: name.into(), value_type, shape, depends_on_data: false }
    }

    pub(crate) fn unknown(name: &str) -> Self {
        Self {
            name: name.into(),
            value_type: ValueType::Unknown,
            shape: None,
            depends_on_data: true,
        }
    }

    pub(crate) fn with_type(self, value_type: ValueType) -> Self {
        Self { value_type, ..self }
    }

    /// The model's name for it.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn shared_name(&self) -> Arc<str> {
        self.name.clone()
    }

    /// Whether it is a tensor of numbers, or what else.
    pub fn value_type(&self) -> &ValueType {
        &self.value_type
    }

    pub(crate) fn is_optional(&self) -> bool {
        matches!(self.value_type, ValueType::Optional(_))
    }

    pub(crate) fn is_tensor(&self) -> bool {
        matches!(self.value_type.present(), ValueType::Tensor(_))
    }

    /// The type of its elements, if it is a tensor of numbers. For any other value it is `u8`.
    pub fn element_type(&self) -> ElementType {
        if let ValueType::Tensor(element) = self.value_type.present() {
            *element
        } else {
            ElementType::U8
        }
    }

    /// Whether it is a tensor whose rank is known before a run.
    pub fn has_shape(&self) -> bool {
        self.shape.is_some()
    }

    /// Its axes, if it [has a shape](Self::has_shape), and else none.
    pub fn shape(&self) -> &[Dim] {
        self.shape.as_deref().unwrap_or_default()
    }

    /// Whether the inputs' shapes do not settle its shape, as for the output of a `NonZero`.
    pub fn depends_on_data(&self) -> bool {
        self.depends_on_data
    }

    /// The type alone, such as `f32[batch, 10]`.
    pub(crate) fn type_text(&self) -> String {
        type_text(&self.value_type, self.shape.as_deref())
    }

    /// For an input.
    pub(crate) fn refusal(&self, fault: &str) -> Error {
        Error::argument(format!("input `{}` {fault}: expected {}", self.name, self.type_text()))
    }
}

impl Declaration {
    pub(crate) fn new(declared: Declared) -> Self {
        let dim = |axis| match axis {
            InputAxis::Fixed(len) => Dim::Fixed(len),
            InputAxis::Free(name) => Dim::Free(name),
        };
        Self {
            name: declared.name,
            value_type: declared.ty.unwrap_or(ValueType::Unknown),
            shape: declared.shape.map(|axes| axes.into_iter().map(dim).collect()),
        }
    }

    /// The model's name for it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type of its elements, if it is a tensor of numbers.
    pub fn element_type(&self) -> Option<ElementType> {
        if let ValueType::Tensor(element) = self.value_type { Some(element) } else { None }
    }

    /// Whether it is a tensor of numbers, or what else.
    pub fn value_type(&self) -> &ValueType {
        &self.value_type
    }

    /// Its axes, if they are declared.
    pub fn shape(&self) -> Option<&[Dim]> {
        self.shape.as_deref()
    }
}

fn type_text(ty: &ValueType, shape: Option<&[Dim]>) -> String {
    match (ty.present(), shape) {
        (ValueType::Sequence(_) | ValueType::Map(_), _) => ty.to_string(),
        (_, Some(axes)) => {
            format!("{ty}[{}]", Vec::from_iter(axes.iter().map(Dim::to_string)).join(", "))
        }
        (_, None) => format!("{ty}[...]"),
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(len) => write!(f, "{len}"),
            Self::Free(name) => f.write_str(name.as_deref().unwrap_or("?")),
        }
    }
}

impl fmt::Display for TensorInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.type_text())
    }
}

impl fmt::Display for Declaration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name, type_text(&self.value_type, self.shape()))
    }
}
