//! The sound files that mutations start from.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bayplan::{Tensor, files};
use bayplan_onnx::proto::ModelProto;
use prost::Message;

/// Larger cases cost time and reach no other code.
const MAX_CASE_BYTES: usize = 1 << 16;

#[derive(Default)]
pub struct Corpus {
    pub cases: Vec<Case>,
    pub files: Vec<(Format, Vec<u8>)>,
}

pub struct Case {
    pub model: ModelProto,
    pub inputs: Vec<Tensor>,
}

#[derive(Clone, Copy)]
pub enum Format {
    Npy,
    Npz,
    Safetensors,
    Proto,
    Image,
}

impl Corpus {
    pub fn read(root: &Path) -> Result<Self> {
        let mut corpus = Self::default();
        corpus.add(root).with_context(|| format!("`{}`", root.display()))?;
        let is_whole = !corpus.cases.is_empty() && !corpus.files.is_empty();
        ensure!(is_whole, "the corpus must have both models and tensor files");
        Ok(corpus)
    }

    fn add(&mut self, path: &Path) -> Result<()> {
        if path.join("model.onnx").exists() {
            return self.add_case(path);
        }
        if path.is_dir() {
            let entries = path.read_dir()?.map(|entry| Ok(entry?.path()));
            let mut entries: Vec<PathBuf> = entries.collect::<Result<_>>()?;
            entries.sort();
            return entries.iter().try_for_each(|entry| self.add(entry));
        }
        let format = match path.extension().and_then(|extension| extension.to_str()) {
            Some("npy") => Format::Npy,
            Some("npz") => Format::Npz,
            Some("safetensors") => Format::Safetensors,
            Some("pb") => Format::Proto,
            Some("png" | "jpg") => Format::Image,
            _ => return Ok(()),
        };
        self.files.push((format, fs::read(path)?));
        Ok(())
    }

    fn add_case(&mut self, folder: &Path) -> Result<()> {
        let bytes = fs::read(folder.join("model.onnx"))?;
        let paths = (0..).map(|index| folder.join(format!("test_data_set_0/input_{index}.pb")));
        let inputs: Vec<_> = paths.map_while(|path| files::read_tensor(path).ok()).collect();
        let input_bytes: usize = inputs.iter().map(|input| input.view().as_bytes().len()).sum();
        if bytes.len() + input_bytes <= MAX_CASE_BYTES {
            self.cases.push(Case { model: ModelProto::decode(&bytes[..])?, inputs });
        }
        Ok(())
    }
}
