//! Vectors as CSV: one on each line, with no header.

use bayplan_graph::{Invalid, ensure, invalid};

use super::text;

/// Reads what a spreadsheet may have saved: with semicolons and decimal commas, tabs, quotes, empty
/// rows or empty cells at the end of a row.
pub fn parse_csv(bytes: &[u8], lanes: usize) -> Result<Vec<f32>, Invalid> {
    let text = text(bytes);
    let is_used = |&it: &u8| text.lines().any(|line| line.trim().contains(char::from(it)));
    let (separator, has_points) = ([b';', b'\t'].into_iter().find(is_used), text.contains('.'));
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .trim(csv::Trim::All)
        .delimiter(separator.unwrap_or(b','))
        .from_reader(text.as_bytes());

    let mut values = Vec::new();
    for record in reader.records() {
        let record = record.map_err(|cause| invalid!("{cause}"))?;
        // Excel's hint at the separator.
        if record.get(0).is_some_and(|cell| cell.starts_with("sep=")) {
            continue;
        }
        let start = record.position().map_or(0, |position| position.byte() as usize);
        let line = || line_at(&text, start);
        let len = record.len() - record.iter().rev().take_while(|cell| cell.is_empty()).count();
        for (column, cell) in (1..).zip(record.iter().take(len)) {
            // Beside decimal points, a comma could as well mark thousands.
            let number = if has_points { cell.to_owned() } else { cell.replace(',', ".") };
            let value = number.parse().ok().filter(|value: &f32| !value.is_nan());
            values.push(value.ok_or_else(|| {
                invalid!("line {}, column {column}: `{cell}` is not a number", line())
            })?);
        }
        ensure!(
            len == lanes || len == 0,
            "line {} has {len} numbers, but a vector has {lanes}",
            line()
        );
    }
    Ok(values)
}

/// The number of the first line from byte `start` on that is not empty.
fn line_at(text: &str, start: usize) -> usize {
    let before = &text[..text.len() - text[start..].trim_start_matches(['\r', '\n']).len()];
    1 + before.matches(['\r', '\n']).count() - before.matches("\r\n").count()
}

pub fn format_csv(values: &[f64], lanes: usize) -> String {
    let line = |vector: &[f64]| {
        vector.iter().map(|value| format!("{value:?}")).collect::<Vec<_>>().join(",") + "\r\n"
    };
    values.chunks(lanes).map(line).collect()
}
