//! The manual's list of operators is the importer's.

#[test]
fn the_manual_lists_exactly_the_supported_operators() {
    let manual = include_str!("../../../docs/operators.md");
    let section =
        manual.split("\n## ").find_map(|section| section.strip_prefix("Supported")).unwrap();
    let listed: Vec<_> =
        section.split([',', ' ', '\n', '\r', '.']).filter(|word| !word.is_empty()).collect();
    assert_eq!(listed, bayplan_onnx::operator_names());
}
