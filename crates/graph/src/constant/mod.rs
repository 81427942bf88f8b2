//! Tensors that are known at compile time.
//!
//! A constant need not have its bytes. A large one that the passes derive from others is only a
//! description of how to make them. A back end [loads](Constant::load) one constant at a time, just
//! before it packs it, so compiling never holds all of a model's weights.

mod encoded;
mod facts;
mod format;
mod recipe;

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, OnceLock};

use bayplan_tensor::scalar::{self, Scalar};
use bayplan_tensor::shape::{Dims, check_byte_count, element_bytes};
use bayplan_tensor::{Digest, ElementType, Tensor, TensorError, TensorView};
pub use encoded::{Encoded, Encoding, PerBlock, ZeroPoints};
pub use facts::{Facts, Place};
use format::Fits;
pub use format::WeightFormat;
pub(crate) use recipe::Recipe;

use crate::ops::Concat;
use crate::{Invalid, TensorType};

/// How many bytes from the middle of a stored constant go into its hash.
const SAMPLE_BYTES: usize = 64;

/// Where a constant's bytes are: in a tensor, or still in the model's file.
pub trait Storage: Send + Sync {
    fn bytes(&self) -> &[u8];

    /// Where the model holds the bytes, if it does.
    fn place(&self) -> Option<Place<'_>> {
        None
    }

    /// Hints that the bytes will not be read again soon, so their pages can leave memory.
    fn evict(&self) {}
}

impl Storage for Tensor {
    fn bytes(&self) -> &[u8] {
        self.view().as_bytes()
    }
}

/// A tensor that is cheap to clone. Its bytes need not be aligned, since those in a file rarely
/// are. Two are equal if they are known to have the same bytes, whatever their shapes.
#[derive(Clone)]
pub struct Constant {
    element: ElementType,
    shape: Vec<usize>,
    shared: Arc<Shared>,
}

struct Shared {
    source: Source,
    magnitude_bound: OnceLock<f64>,
    fits: OnceLock<Fits>,
    identity: OnceLock<Digest>,
    /// The bytes of a source that is not stored, once someone has asked to borrow them.
    kept: OnceLock<Tensor>,
}

enum Source {
    Stored(Arc<dyn Storage>),
    Encoded(Encoded),
    Recipe(Recipe),
}

impl Constant {
    pub fn new(
        element: ElementType,
        shape: &[usize],
        storage: Arc<dyn Storage>,
    ) -> Result<Self, Invalid> {
        check_byte_count(element, shape, storage.bytes().len())?;
        Ok(Self::from_source(element, shape.to_vec(), Source::Stored(storage)))
    }

    fn from_source(element: ElementType, shape: Vec<usize>, source: Source) -> Self {
        let (magnitude_bound, fits, identity, kept) = Default::default();
        let shared = Shared { source, magnitude_bound, fits, identity, kept };
        Self { element, shape, shared: Arc::new(shared) }
    }

    pub fn element(&self) -> ElementType {
        self.element
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn ty(&self) -> TensorType {
        TensorType::fixed(self.element, &self.shape)
    }

    pub fn element_count(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn byte_count(&self) -> usize {
        self.element_count() * element_bytes(self.element)
    }

    /// A constant that is not stored makes its bytes, and keeps them. Weights should be
    /// [loaded](Self::load) instead.
    pub fn bytes(&self) -> &[u8] {
        match &self.shared.source {
            Source::Stored(storage) => storage.bytes(),
            _ => {
                self.shared.kept.get_or_init(|| self.to_tensor().expect("there is memory")).bytes()
            }
        }
    }

    /// The same constant with its bytes stored. Any that it has to make last only as long as it.
    pub fn load(&self) -> Result<Self, Invalid> {
        match &self.shared.source {
            Source::Stored(_) => Ok(self.clone()),
            _ => Self::new(self.element, &self.shape, Arc::new(self.make()?)),
        }
    }

    /// The most memory that loading and reading the constant takes at one time.
    pub fn loading_bytes(&self) -> usize {
        self.byte_count() + self.ingredients().into_iter().map(Self::loading_bytes).sum::<usize>()
    }

    /// The memory that holding on to it takes, beside its model's.
    pub fn own_bytes(&self) -> usize {
        let is_own = match &self.shared.source {
            Source::Stored(storage) => storage.place().is_none(),
            _ => self.shared.kept.get().is_some(),
        };
        let ingredients: usize = self.ingredients().into_iter().map(Self::own_bytes).sum();
        ingredients + if is_own { self.byte_count() } else { 0 }
    }

    pub fn is_stored(&self) -> bool {
        matches!(self.shared.source, Source::Stored(_))
    }

    /// How the elements are encoded, unless they are not or the constant has been reshaped.
    pub fn encoded(&self) -> Option<&Encoded> {
        let Source::Encoded(encoded) = &self.shared.source else { return None };
        (encoded.shape() == self.shape).then_some(encoded)
    }

    /// The matrix whose transpose this is known to be.
    pub fn untransposed(&self) -> Option<&Self> {
        let Source::Recipe(recipe) = &self.shared.source else { return None };
        recipe.transposed_matrix().filter(|it| it.shape.iter().rev().eq(&self.shape))
    }

    /// The elements, in row-major order.
    pub fn scalars(&self) -> impl ExactSizeIterator<Item = Scalar> {
        let bytes = self.bytes();
        (0..self.element_count()).map(|index| scalar::read(self.element, bytes, index))
    }

    /// The only element, if there is exactly one.
    pub fn as_scalar(&self) -> Option<Scalar> {
        (self.element_count() == 1).then(|| self.scalars().next())?
    }

    /// Whether every element is known to be finite.
    pub fn is_finite(&self) -> bool {
        self.magnitude_bound() <= f32::MAX.into()
    }

    /// No element's magnitude is larger. It is infinite if an element may be NaN. It is worked out
    /// once, and from the constant's ingredients where that is quicker.
    pub(crate) fn magnitude_bound(&self) -> f64 {
        let recall = || Self::fact(&[self], "bound", || self.find_magnitude_bound().to_bits());
        *self.shared.magnitude_bound.get_or_init(|| f64::from_bits(recall()))
    }

    fn find_magnitude_bound(&self) -> f64 {
        match &self.shared.source {
            Source::Stored(storage) => {
                let peak = WeightFormat::of(self.element).map_or_else(
                    || {
                        self.scalars()
                            .map(|it| it.to_f64().abs())
                            .max_by(f64::total_cmp)
                            .unwrap_or(0.0)
                    },
                    |format| format.magnitude_bound(storage.bytes()),
                );
                storage.evict();
                if peak.is_nan() { f64::INFINITY } else { peak }
            }
            Source::Encoded(encoded) => encoded.magnitude_bound(),
            Source::Recipe(recipe) => (recipe.magnitude_bound())
                .unwrap_or_else(|| self.load().map_or(f64::INFINITY, |it| it.magnitude_bound())),
        }
    }

    /// The narrowest float format that is known to hold every element exactly. Models that were
    /// trained in 16 bits are often exported as `f32`.
    pub fn narrowest_float(&self) -> WeightFormat {
        match self.fits() {
            Fits { bf16: true, .. } => WeightFormat::BF16,
            Fits { f16: true, .. } => WeightFormat::F16,
            _ => WeightFormat::F32,
        }
    }

    fn fits(&self) -> Fits {
        *self.shared.fits.get_or_init(|| match (&self.shared.source, self.element) {
            (_, ElementType::F16) => Fits { f16: true, bf16: false },
            (_, ElementType::BF16) => Fits { f16: false, bf16: true },
            (Source::Stored(storage), ElementType::F32) => {
                let holds = |format, test: fn(&dyn Storage) -> bool| {
                    Self::holds(&[self], ("fits", format), || test(&**storage))
                };
                let bf16 = holds(WeightFormat::BF16, format::are_brain_floats);
                Fits { bf16, f16: !bf16 && holds(WeightFormat::F16, format::are_halves) }
            }
            (Source::Encoded(encoded), _) if encoded.is_bare() => encoded.codes().fits(),
            (Source::Recipe(recipe), ElementType::F32) => {
                let moved = recipe.moved_operands().map(|moved| moved.map(Self::fits));
                moved.and_then(|all| all.reduce(Fits::both)).unwrap_or_default()
            }
            _ => Fits::default(),
        })
    }

    /// `parts` side by side along `axis`, unless that would store any of them wider. Its bytes are
    /// made only when it is loaded.
    pub fn joined(parts: &[&Self], axis: usize) -> Option<Self> {
        if parts.iter().any(|part| part.encoded().is_some()) {
            let parts: Option<Vec<_>> = parts.iter().map(|part| part.encoded()).collect();
            return Encoded::joined(&parts?, axis).map(Self::from);
        }
        let (first, mut shape) = (parts.first()?, parts[0].shape.clone());
        shape[axis] = parts.iter().map(|part| part.shape[axis]).sum();
        let fits = |part: &&Self| {
            let mut lengths = part.shape.iter().zip(&shape).enumerate();
            (part.element, part.shape.len()) == (first.element, shape.len())
                && lengths.all(|(at, (own, all))| at == axis || own == all)
                && (shape.len() == 1 || part.narrowest_float() == first.narrowest_float())
        };
        let operands = parts.iter().all(fits).then(|| parts.iter().copied().cloned().collect())?;
        Recipe::defer(&Concat { axis }.into(), operands, first.element, &shape)
    }

    /// Views the bytes where they are, which fails unless they are [`aligned`](Self::aligned).
    pub fn view(&self) -> Result<TensorView<'_>, TensorError> {
        TensorView::from_bytes(self.element, &self.shape, self.bytes())
    }

    /// The same constant, loaded, and copied if that is what it takes to [`view`](Self::view) it.
    pub fn aligned(&self) -> Result<Self, Invalid> {
        let loaded = self.load()?;
        if loaded.view().is_ok() { Ok(loaded) } else { loaded.to_tensor().map(Self::from) }
    }

    pub fn to_tensor(&self) -> Result<Tensor, Invalid> {
        let loaded = self.load()?;
        let tensor = Tensor::from_bytes(self.element, &self.shape, loaded.bytes());
        self.evict();
        Ok(tensor?)
    }

    pub fn reshaped(&self, shape: Dims) -> Result<Self, Invalid> {
        check_byte_count(self.element, &shape, self.byte_count())?;
        Ok(Self { shape: shape.to_vec(), ..self.clone() })
    }

    /// See [`Storage::evict`].
    pub fn evict(&self) {
        match &self.shared.source {
            Source::Stored(storage) => storage.evict(),
            _ => self.ingredients().into_iter().for_each(Self::evict),
        }
    }

    /// The elements of a source that is not stored, in its own shape.
    fn make(&self) -> Result<Tensor, Invalid> {
        let tensor = match &self.shared.source {
            Source::Stored(_) => self.to_tensor(),
            Source::Encoded(encoded) => encoded.decode(),
            Source::Recipe(recipe) => recipe.compute(),
        };
        self.evict();
        tensor
    }

    /// The constants that it is made from.
    fn ingredients(&self) -> Vec<&Self> {
        match &self.shared.source {
            Source::Stored(_) => Vec::new(),
            Source::Encoded(encoded) => encoded.ingredients().collect(),
            Source::Recipe(recipe) => recipe.operands().iter().collect(),
        }
    }

    /// How many constants are made on the way to it, counting each as often as it is used.
    fn steps(&self) -> usize {
        usize::from(!self.is_stored())
            + self.ingredients().into_iter().map(Self::steps).sum::<usize>()
    }

    /// Of two that are stored.
    fn has_bytes_of(&self, other: &Self) -> bool {
        let compare = || {
            let is_equal = self.bytes() == other.bytes();
            [self, other].into_iter().for_each(Self::evict);
            is_equal
        };
        match self.is_in_model_of(other) {
            true => Self::holds(&[self, other], "equal", compare),
            false => compare(),
        }
    }

    /// Whether the two are equal, and have the same shape too.
    fn is_same_tensor(&self, other: &Self) -> bool {
        self.shape == other.shape && self == other
    }
}

impl PartialEq for Constant {
    fn eq(&self, other: &Self) -> bool {
        self.element == other.element
            && match (&self.shared.source, &other.shared.source) {
                _ if Arc::ptr_eq(&self.shared, &other.shared) => true,
                (Source::Stored(a), Source::Stored(b)) => {
                    std::ptr::eq(a.bytes(), b.bytes())
                        || a.bytes().len() == b.bytes().len() && self.has_bytes_of(other)
                }
                (Source::Encoded(a), Source::Encoded(b)) => a == b,
                (Source::Recipe(a), Source::Recipe(b)) => a == b,
                _ => false,
            }
    }
}

impl Eq for Constant {}

impl Hash for Constant {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.byte_count().hash(state);
        if let Source::Stored(storage) = &self.shared.source {
            let sample = || {
                let second_half = &storage.bytes()[storage.bytes().len() / 2..];
                let mut hasher = DefaultHasher::new();
                second_half[..SAMPLE_BYTES.min(second_half.len())].hash(&mut hasher);
                storage.evict();
                hasher.finish()
            };
            Self::fact(&[self], "sample", sample).hash(state);
        }
        self.ingredients().hash(state);
    }
}

impl From<Tensor> for Constant {
    fn from(tensor: Tensor) -> Self {
        let (element, shape) = (tensor.element_type(), tensor.shape().to_vec());
        Self::from_source(element, shape, Source::Stored(Arc::new(tensor)))
    }
}

impl From<Encoded> for Constant {
    fn from(encoded: Encoded) -> Self {
        Self::from_source(ElementType::F32, encoded.shape().to_vec(), Source::Encoded(encoded))
    }
}

impl fmt::Debug for Constant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "const {}", self.ty())
    }
}
