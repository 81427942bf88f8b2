//! Text for a terminal.

/// `text` with its control characters escaped, so that a name in a model cannot steer the terminal.
pub fn line(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}

/// The same for each line of `text`.
pub fn lines(text: &str) -> String {
    text.lines().map(line).collect::<Vec<_>>().join("\n")
}

pub fn bytes(count: usize) -> String {
    indicatif::HumanBytes(count as u64).to_string()
}

/// A number to about five digits.
pub fn number(value: f64) -> String {
    match value.abs() {
        size if value.fract() == 0.0 && size < 1e15 => format!("{value}"),
        1e-3..1e5 => format!("{value:.4}"),
        _ => format!("{value:.2e}"),
    }
}
