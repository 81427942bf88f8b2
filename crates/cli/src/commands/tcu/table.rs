//! Tables as Tensil prints them: a title between rules, and then labelled values.

use std::fmt;

use crate::display::line;

pub struct Table {
    title: String,
    rows: Vec<(String, String)>,
}

impl Table {
    pub fn new(title: impl ToString) -> Self {
        Self { title: line(&title.to_string()), rows: Vec::new() }
    }

    pub fn text(&mut self, label: impl ToString, value: impl ToString) -> &mut Self {
        self.rows.push((line(&label.to_string()) + ":", line(&value.to_string())));
        self
    }

    pub fn counts(&mut self, label: impl ToString, counts: &[usize]) -> &mut Self {
        let counts: Vec<_> = counts.iter().map(|&count| thousands(count as u64)).collect();
        self.text(label, counts.join(" "))
    }

    pub fn real(&mut self, label: impl ToString, value: f64) -> &mut Self {
        self.text(label, format!("{value:.3}"))
    }

    /// The unit gets the prefix that suits the count.
    pub fn scaled(&mut self, label: &str, unit: &str, count: u64) -> &mut Self {
        let power = (count.max(1).ilog10() / 3).min(3);
        let label = format!("{label} ({}{unit})", ["", "K", "M", "G"][power as usize]);
        self.real(label, count as f64 / 1000_f64.powi(power as i32))
    }
}

pub fn thousands(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let labels = self.rows.iter().map(|(label, _)| label.len()).max().unwrap_or(0);
        let widths = self.rows.iter().map(|(_, value)| labels + 1 + value.len());
        let rule = "-".repeat(widths.fold(self.title.len(), usize::max));
        writeln!(f, "{rule}\n{}\n{rule}", self.title)?;
        for (label, value) in &self.rows {
            writeln!(f, "{label}{} {value}", " ".repeat(labels - label.len()))?;
        }
        writeln!(f, "{rule}")
    }
}
