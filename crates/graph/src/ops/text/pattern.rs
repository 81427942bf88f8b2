//! Regular expressions in the syntax of RE2, which ONNX prescribes.

use std::ops::Range;
use std::sync::Arc;

use regex_automata::meta::{Config, Regex};
use regex_automata::{Anchored, Input, MatchKind};

use crate::ops::{Attribute, Field};
use crate::{Invalid, invalid};

#[derive(Clone, Debug)]
pub struct Pattern {
    source: String,
    /// One finds where the first match starts, and the other how far the longest from there goes.
    engines: Arc<[Regex; 2]>,
}

impl Pattern {
    pub fn new(source: &str) -> Result<Self, Invalid> {
        let translated = translate(source);
        let build = |kind| {
            let built =
                Regex::builder().configure(Config::new().match_kind(kind)).build(&translated);
            built.map_err(|error| {
                let cause = error.syntax_error().map_or(error.to_string(), ToString::to_string);
                let cause = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
                invalid!("`{source}` is no valid regular expression: {cause}")
            })
        };
        let engines = Arc::new([build(MatchKind::LeftmostFirst)?, build(MatchKind::All)?]);
        Ok(Self { source: source.to_owned(), engines })
    }

    pub fn literal(text: &str) -> Result<Self, Invalid> {
        Self::new(&text.chars().map(quote).collect::<String>())
    }

    /// The longest of the matches that start first, from the byte `start` on.
    pub(super) fn find(&self, text: &str, start: usize) -> Option<Range<usize>> {
        let start = self.engines[0].find(Input::new(text).range(start..))?.start();
        Some(start..self.longest(text, start)?)
    }

    pub(super) fn matches_all_of(&self, text: &str) -> bool {
        self.longest(text, 0) == Some(text.len())
    }

    fn longest(&self, text: &str, start: usize) -> Option<usize> {
        let input = Input::new(text).range(start..).anchored(Anchored::Yes);
        self.engines[1].search_half(&input).map(|end| end.offset())
    }
}

fn quote(character: char) -> String {
    format!(r"\x{{{:x}}}", u32::from(character))
}

/// RE2's short classes and word boundaries know only ASCII, its classes do not nest, and it takes a
/// brace that starts no count, or any escaped mark, for itself.
fn translate(source: &str) -> String {
    let (mut rest, mut result) = (source, String::new());
    // In a class, the length of the result where its members begin.
    let mut class = None;
    while let Some(character) = rest.chars().next() {
        rest = &rest[character.len_utf8()..];
        match (character, class) {
            ('\\', _) => {
                let (escape, after) = translate_escape(rest);
                (result, rest) = (result + &escape, after);
            }
            ('[', None) => {
                result += if rest.starts_with('^') { "[^" } else { "[" };
                (rest, class) = (rest.strip_prefix('^').unwrap_or(rest), Some(result.len()));
            }
            ('[', Some(_)) if rest.starts_with(':') && rest.contains(":]") => {
                let (name, after) = rest.split_once(":]").unwrap_or_default();
                (result, rest) = (result + "[" + name + ":]", after);
            }
            (']', Some(start)) if result.len() > start => (result, class) = (result + "]", None),
            ('[' | ']' | '&' | '~', Some(_)) => result += &quote(character),
            ('{', None) if !starts_with_count(rest) => result += &quote(character),
            _ => result.push(character),
        }
    }
    result
}

fn starts_with_count(text: &str) -> bool {
    let after = text.trim_start_matches(|it: char| it.is_ascii_digit() || it == ',');
    text.starts_with(|it: char| it.is_ascii_digit()) && after.starts_with('}')
}

/// Takes what follows a backslash, and returns its translation and the rest.
fn translate_escape(text: &str) -> (String, &str) {
    let mut characters = text.chars();
    let (letter, rest) = (characters.next(), characters.as_str());
    let translation = match letter {
        Some('d') => "[0-9]",
        Some('D') => "[^0-9]",
        Some('w') => "[0-9A-Za-z_]",
        Some('W') => "[^0-9A-Za-z_]",
        Some('s') => r"[\t\n\f\r ]",
        Some('S') => r"[^\t\n\f\r ]",
        Some('b') => r"(?-u:\b)",
        Some('B') => r"(?-u:\B)",
        Some('Q') => {
            let (quoted, rest) = rest.split_once(r"\E").unwrap_or((rest, ""));
            return (quoted.chars().map(quote).collect(), rest);
        }
        Some('p' | 'P' | 'x') if rest.starts_with('{') => {
            let (name, rest) = text.split_once('}').unwrap_or((text, ""));
            return (format!(r"\{name}}}"), rest);
        }
        Some(mark) if !mark.is_alphanumeric() => return (quote(mark), rest),
        other => return (std::iter::once('\\').chain(other).collect(), rest),
    };
    (translation.to_owned(), rest)
}

impl Default for Pattern {
    fn default() -> Self {
        Self::new("").expect("it is valid")
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

/// As its code points, so that it stays text in any listing of a graph.
impl Field for Pattern {
    fn get(&self) -> Attribute {
        self.source.chars().map(|it| it as usize).collect::<Vec<_>>().get()
    }

    fn set(&mut self, attribute: &Attribute) -> Option<()> {
        let mut points = Vec::<usize>::new();
        points.set(attribute)?;
        let source: Option<String> =
            points.into_iter().map(|it| char::from_u32(it as u32)).collect();
        *self = Self::new(&source?).ok()?;
        Some(())
    }
}
