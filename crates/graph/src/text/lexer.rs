//! Text to tokens.

use crate::{Invalid, invalid};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Token {
    /// A name or keyword. Sizes such as `$0` are words too.
    Word(String),
    Quoted(String),
    Int(i128),
    Float(f64),
    Mark(char),
}

pub(super) fn is_word_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// Whether `text` reads back as one word, and not as a number.
pub(super) fn is_word(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit())
        && text.chars().all(is_word_char)
        && text.parse::<f64>().is_err()
}

/// Each token with the number of its line.
pub(super) fn tokenize(text: &str) -> Result<Vec<(usize, Token)>, Invalid> {
    let mut tokens = Vec::new();
    for (number, line) in (1..).zip(text.lines()) {
        let mut rest = line.trim_start();
        while !rest.is_empty() {
            let (token, after) =
                first_token(rest).ok_or_else(|| invalid!("line {number}: cannot read `{rest}`"))?;
            tokens.push((number, token));
            rest = after.trim_start();
        }
    }
    Ok(tokens)
}

fn first_token(text: &str) -> Option<(Token, &str)> {
    if let Some(quoted) = text.strip_prefix('"') {
        let (escaped, rest) = quoted.split_once('"')?;
        return Some((Token::Quoted(unescape(escaped)?), rest));
    }
    let end = text.find(|c| !is_word_char(c) && !"$.-".contains(c)).unwrap_or(text.len());
    let (run, rest) = text.split_at(end);
    if run.is_empty() {
        let mut chars = text.chars();
        return Some((Token::Mark(chars.next()?), chars.as_str()));
    }
    let number = run.parse().map(Token::Int).or_else(|_| run.parse().map(Token::Float));
    Some((number.unwrap_or_else(|_| Token::Word(run.to_owned())), rest))
}

fn unescape(text: &str) -> Option<String> {
    let mut pieces = text.split('\\');
    let mut plain = pieces.next()?.to_owned();
    for piece in pieces {
        let (code, rest) = piece.split_once(';')?;
        plain.push(char::from_u32(u32::from_str_radix(code, 16).ok()?)?);
        plain.push_str(rest);
    }
    Some(plain)
}
