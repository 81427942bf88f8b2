//! Decodes a model, or says what the file is instead.

use bytes::Bytes;
use prost::Message;

use crate::LoadError;
use crate::proto::{GraphProto, ModelProto, OperatorSetIdProto};

/// How the files that are most often mistaken for a model begin.
const LOOKALIKES: &[(&[u8], &str)] = &[
    (b"version https://git-lfs", "a Git LFS pointer\nhelp: fetch the model with `git lfs pull`"),
    (b"PK\x03\x04", "a zip archive, such as a PyTorch checkpoint or an .npz file"),
    (b"\x93NUMPY", "a NumPy array"),
    (b"\x89PNG", "a PNG image"),
    (b"<", "a web page or XML"),
];

/// The tag of `ir_version`, which encoders write first.
const FIRST_TAG: u8 = 0x08;

pub(crate) fn decode(bytes: &Bytes) -> Result<(ModelProto, GraphProto), LoadError> {
    // A FlatBuffer has its identifier after the offset of its root.
    if bytes.get(4..8) == Some(b"ORTM") {
        let kind = "this is in the `.ort` format\nhelp: use the `.onnx` file that it was made from";
        return Err(LoadError::NotOnnx(kind.to_owned()));
    }
    let not_onnx = |what: &str| {
        let lookalike = LOOKALIKES.iter().find(|(start, _)| bytes.starts_with(start));
        LoadError::NotOnnx(lookalike.map_or(what.to_owned(), |(_, kind)| format!("this is {kind}")))
    };
    if bytes.is_empty() {
        return Err(not_onnx("the file is empty"));
    }
    let mut model =
        ModelProto::decode(bytes.clone()).map_err(|cause| match promised_len(bytes) {
            Some(expected) => LoadError::Truncated { expected, found: bytes.len() },
            // The decoder has a limit of its own, a little deeper than ours.
            None if cause.to_string().contains("recursion limit") => LoadError::TooDeep,
            None => not_onnx(&format!("the bytes do not decode as one ({cause})")),
        })?;
    let graph = model.graph.take().ok_or_else(|| not_onnx("it has none, or is truncated"))?;
    // Before version 3, a file named none.
    if model.opset_import.is_empty() && (1..3).contains(&model.ir_version) {
        model.opset_import.push(OperatorSetIdProto { domain: String::new(), version: 1 });
    }
    if model.opset_import.is_empty() {
        return Err(not_onnx("it names no opset, so it may be truncated"));
    }
    Ok((model, graph))
}

/// The length that the outermost fields add up to, if they look like a model's and overrun the
/// file.
fn promised_len(file: &[u8]) -> Option<usize> {
    const VARINT: usize = 0;
    const LENGTH_PREFIXED: usize = 2;

    let mut rest = Some(file).filter(|file| file[0] == FIRST_TAG)?;
    while !rest.is_empty() {
        let wire_type = prost::decode_length_delimiter(&mut rest).ok().map(|tag| tag & 7);
        let Ok(value) = prost::decode_length_delimiter(&mut rest) else {
            return Some(file.len() + 1);
        };
        match wire_type? {
            VARINT => {}
            LENGTH_PREFIXED if value <= rest.len() => rest = &rest[value..],
            LENGTH_PREFIXED => return (file.len() - rest.len()).checked_add(value),
            _ => return None,
        }
    }
    None
}
