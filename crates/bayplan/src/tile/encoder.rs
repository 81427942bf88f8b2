//! From the elements of a model's output to the samples of a file.

use bayplan_arrays::boxes::{self, Row, Strided};
use bayplan_arrays::samples;
use bayplan_tensor::shape::element_bytes;

use super::Encoding;
use crate::{ElementType, Error, Result, TensorView, TensorViewMut};

#[derive(Debug)]
pub(super) struct Encoder {
    pub element: ElementType,
    rule: Rule,
    /// What stands where the input has no data.
    pub no_data: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Rule {
    Values,
    /// With the level of 1.
    Levels(f64),
    /// The axis of the scores, and its length.
    Classes(usize, usize),
}

impl Encoder {
    /// `stored` is the type of an array that exists already. `scores` are the axis of the channels,
    /// and its length.
    pub fn new(
        encoding: Encoding,
        (from, stored): (ElementType, Option<ElementType>),
        scores: Option<(usize, usize)>,
        no_data: Option<f64>,
    ) -> Result<Self> {
        use ElementType::{BF16, F32, U8, U16, U32};
        let classes = match scores.filter(|&(_, count)| count > 1) {
            _ if encoding != Encoding::Classes => None,
            None => return Err(Error::argument("classes need scores in two or more channels")),
            scores => scores,
        };
        let greatest_class =
            classes.map_or(0, |(_, count)| count - usize::from(no_data.is_none())) as f64;
        let holds_classes =
            |element: &ElementType| samples::integer_range(*element)[1] >= greatest_class;
        let own = match encoding {
            Encoding::Model if from != BF16 => from,
            Encoding::Model | Encoding::F32 => F32,
            Encoding::U8 => U8,
            Encoding::U16 => U16,
            Encoding::Classes => [U8, U16].into_iter().find(holds_classes).unwrap_or(U32),
        };
        let element = stored.unwrap_or(own);
        let rule = match (classes, samples::max_level(element)) {
            (Some((axis, count)), _) if holds_classes(&element) => Rule::Classes(axis, count),
            (None, _) if encoding != Encoding::Model && element != own => {
                return Err(Error::argument(format!("it holds {element}, and {own} is asked for")));
            }
            (None, Some(max)) if from.is_float() => Rule::Levels(max),
            (None, _) if element.is_float() || !from.is_float() => Rule::Values,
            _ => {
                return Err(Error::argument(format!(
                    "it holds {element}, which cannot hold these results"
                )));
            }
        };
        let [least, greatest] = samples::integer_range(element);
        let no_data = no_data.map(|value| match rule {
            _ if element.is_float() => {
                let stored = samples::as_stored(element, value);
                if stored.is_finite() { stored } else { f64::NAN }
            }
            Rule::Levels(_) if value.fract() == 0.0 && (least..=greatest).contains(&value) => value,
            Rule::Levels(_) => 0.0,
            // The input's own value could be that of a class.
            _ => greatest,
        });
        Ok(Self { element, rule, no_data })
    }

    pub fn is_classes(&self) -> bool {
        matches!(self.rule, Rule::Classes(..))
    }

    /// Stores a box of `shape`, in which classes have one channel. `mask` is 1 where there is no data.
    pub fn encode(
        &self,
        shape: &[usize],
        (values, from): (TensorView<'_>, Strided),
        (target, to): (&mut TensorViewMut<'_>, Strided),
        mask: Option<(&[u8], Strided)>,
    ) -> Result<()> {
        let (element, bytes) = (values.element_type(), values.as_bytes());
        if (element, self.rule, self.no_data) == (self.element, Rule::Values, None) {
            boxes::copy_strided(
                shape,
                element_bytes(element),
                (bytes, from),
                (target.as_mut_bytes(), to),
            );
            return Ok(());
        }
        let (mut row, mut best, mut scores, mut misfit) =
            (Vec::new(), Vec::new(), Vec::new(), None);
        let [least, greatest] = samples::integer_range(self.element);
        let substitute = self.no_data.and_then(|no_data| Some((no_data, self.beside(no_data)?)));
        let layouts = [from, to, mask.map_or(to, |(_, layout)| layout)];
        boxes::for_each_row(shape, layouts, |[source, to, flags], len| {
            samples::load(element, bytes, source, len, &mut row);
            match self.rule {
                Rule::Values if self.element.is_float() => {}
                Rule::Values => {
                    misfit =
                        misfit.or(row.iter().copied().find(|it| !(least..=greatest).contains(it)))
                }
                Rule::Levels(max) => row
                    .iter_mut()
                    .for_each(|it| *it = f64::from((it.clamp(0.0, 1.0) * max + 0.5) as u32)),
                Rule::Classes(axis, count) => {
                    std::mem::swap(&mut row, &mut best);
                    row.clear();
                    row.resize(len, 0.0);
                    for class in 1..count {
                        let first = source.first + class * from.strides[axis] as usize;
                        samples::load(element, bytes, Row { first, ..source }, len, &mut scores);
                        for ((winner, best), &score) in row.iter_mut().zip(&mut best).zip(&scores) {
                            if score > *best {
                                (*winner, *best) = (class as f64, score);
                            }
                        }
                    }
                }
            }
            if let Some((no_data, beside)) = substitute {
                row.iter_mut().filter(|it| **it == no_data).for_each(|it| *it = beside);
            }
            if let Some(((mask, _), no_data)) = mask.zip(self.no_data) {
                let masked = row
                    .iter_mut()
                    .enumerate()
                    .filter(|(at, _)| mask[flags.first + at * flags.step] == 1);
                masked.for_each(|(_, value)| *value = no_data);
            }
            samples::store(&row, target, to);
        });
        misfit.map_or(Ok(()), |value| {
            Err(Error::argument(format!("the value {value} does not fit {}", self.element)))
        })
    }

    /// What takes the place of a true result that would read as no data.
    fn beside(&self, no_data: f64) -> Option<f64> {
        let (relative, least) = match self.element {
            ElementType::F16 => (1e-3, 1e-7),
            // GDAL takes what is within a few roundings for the same value.
            _ => (1e-6, f32::MIN_POSITIVE.into()),
        };
        match self.rule {
            Rule::Levels(max) => Some(if no_data == max { max - 1.0 } else { no_data + 1.0 }),
            _ if self.element.is_float() && no_data == 0.0 => Some(least),
            _ if self.element.is_float() => Some(no_data * (1.0 - relative)),
            _ => None,
        }
    }
}
