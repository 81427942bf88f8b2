//! Models from the Hugging Face Hub.

use std::path::{Path, PathBuf};

use hf_hub::progress::{DownloadEvent, Progress, ProgressEvent, ProgressHandler};
use hf_hub::{HFClientSync, HFError, HFRepositorySync, RepoTypeModel};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::{Error, ErrorKind, Model, Result};

/// Where repositories keep their main model, in the order in which they are tried.
const USUAL_FILES: [&str; 2] = ["onnx/model.onnx", "model.onnx"];

/// Downloads `OWNER/REPO[/FILE]` with its external data, and returns the model's path.
///
/// Without a file it takes `onnx/model.onnx`, or else `model.onnx`. Files go to the standard
/// Hugging Face cache, and one that is there already is used without asking the Hub. `HF_HOME`,
/// `HF_HUB_CACHE`, `HF_TOKEN` and `HF_ENDPOINT` apply. If standard error is a terminal, it shows a
/// progress bar.
pub fn download(name: &str) -> Result<PathBuf> {
    let parts: Vec<&str> = name.split('/').collect();
    let is_plain = |part: &&str| !matches!(*part, "" | "." | "..") && !part.contains('\\');
    let ([owner, repository, file @ ..], true) = (&parts[..], parts.iter().all(is_plain)) else {
        return Err(Error::argument(format!(
            "`{name}` names no model: expected OWNER/REPO or OWNER/REPO/FILE"
        )));
    };
    let failed = |cause: HFError| {
        let causes =
            std::iter::successors(Some(&cause as &dyn std::error::Error), |cause| cause.source());
        let root = causes.skip(1).last().map(|root| format!(" ({root})")).unwrap_or_default();
        Error::new(ErrorKind::Io, format!("could not download `{name}`: {cause}{root}"))
    };
    let repository = HFClientSync::new().map_err(failed)?.model(*owner, *repository);

    let named = file.join("/");
    let candidates = if named.is_empty() { USUAL_FILES.to_vec() } else { vec![&*named] };
    let Some((file, path)) = first_that_exists(&repository, &candidates).map_err(failed)? else {
        return Err(Error::new(
            ErrorKind::Io,
            format!(
                "`{name}` has no file {}\nhelp: name one, as OWNER/REPO/FILE",
                candidates.join(" or ")
            ),
        ));
    };

    // External data must come from the same commit, which is the name of the snapshot's folder.
    let snapshot = path.ancestors().nth(file.split('/').count()).and_then(Path::file_name);
    let commit = snapshot.map(|commit| commit.to_string_lossy().into_owned());
    let folder = &file[..file.rfind('/').map_or(0, |slash| slash + 1)];
    for location in Model::load(&path)?.onnx.external_files() {
        let location = format!("{folder}{}", location.trim_start_matches("./"));
        fetch(&repository, &location, commit.clone()).map_err(failed)?;
    }
    Ok(path)
}

type Repository = HFRepositorySync<RepoTypeModel>;

fn first_that_exists<'a>(
    repository: &Repository,
    files: &[&'a str],
) -> Result<Option<(&'a str, PathBuf)>, HFError> {
    let cached =
        |file| repository.download_file().filename(file).local_files_only(true).send().ok();
    if let Some(found) = files.iter().find_map(|&file| Some((file, cached(file)?))) {
        return Ok(Some(found));
    }
    for &file in files {
        match fetch(repository, file, None) {
            Err(HFError::EntryNotFound { .. }) => {}
            other => return other.map(|path| Some((file, path))),
        }
    }
    Ok(None)
}

fn fetch(repository: &Repository, file: &str, commit: Option<String>) -> Result<PathBuf, HFError> {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {eta}");
    let bar = ProgressBar::no_length()
        .with_style(style.expect("the template is valid"))
        .with_message(file.to_owned())
        .with_finish(ProgressFinish::AndClear);
    repository
        .download_file()
        .filename(file)
        .maybe_revision(commit)
        .progress(Progress::new(Bar(bar)))
        .send()
}

struct Bar(ProgressBar);

impl ProgressHandler for Bar {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else { return };
        match event {
            DownloadEvent::Start { total_bytes, .. } => self.0.set_length(*total_bytes),
            DownloadEvent::Progress { files } => {
                files.iter().for_each(|file| self.0.set_position(file.bytes_completed))
            }
            DownloadEvent::AggregateProgress { bytes_completed, .. } => {
                self.0.set_position(*bytes_completed)
            }
            DownloadEvent::Complete => self.0.finish_and_clear(),
        }
    }
}
