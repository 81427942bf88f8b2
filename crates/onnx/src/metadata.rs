//! What a model's file says about where it comes from.

use std::collections::BTreeMap;

use crate::Model;

/// What a model's file says about itself. A text that it leaves out is empty.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metadata {
    /// The program that wrote the file.
    pub producer_name: String,
    /// That program's version.
    pub producer_version: String,
    /// The model's name space, such as `org.example`.
    pub domain: String,
    /// The model's own version.
    pub version: Option<i64>,
    /// The model's documentation.
    pub description: String,
    /// The name of its main graph.
    pub graph_name: String,
    /// That graph's documentation.
    pub graph_description: String,
    /// Whatever else its author noted, such as the names of its classes.
    pub properties: BTreeMap<String, String>,
}

impl Model {
    pub fn metadata(&self) -> Metadata {
        let (header, graph) = (&self.header, &self.graph);
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let properties = header.metadata_props.iter();
        Metadata {
            producer_name: header.producer_name.clone(),
            producer_version: header.producer_version.clone(),
            domain: text(&header.domain),
            version: header.model_version,
            description: text(&header.doc_string),
            graph_name: text(&graph.name),
            graph_description: text(&graph.doc_string),
            properties: properties.map(|it| (text(&it.key), text(&it.value))).collect(),
        }
    }
}
