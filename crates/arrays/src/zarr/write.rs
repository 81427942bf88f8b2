//! A result as a Zarr array that grows in `NAME.partial`.
//!
//! A chunk gets its name only once it is on the disk, so those that a killed run leaves are whole.
//! The metadata comes last, and until then no reader takes the folder for an array.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};

use bayplan_tensor::ElementType;
use serde_json::{Value, json};

use super::{attributes, is_array, read_attributes};
use crate::compression::{ZSTD_LEVEL, compress, deflate_level, gzip};
use crate::{Compression, Layout, Resumption};

/// Holds the fingerprint of the run, which keeps it locked.
const RUN_FILE: &str = "bayplan-run";
/// The array within an OME-Zarr image.
const LEVEL: &str = "0";

#[derive(Debug)]
pub(crate) struct PartialStore {
    folder: PathBuf,
    _lock: File,
    is_kept: bool,
}

impl PartialStore {
    /// For a result at `place`.
    pub fn open(place: &Path, layout: &Layout, resumption: &Resumption) -> io::Result<Self> {
        check_replaceable(place)?;
        let folder = place.with_added_extension("partial");
        let refuse = |cause: &str| io::Error::other(format!("`{}` {cause}", folder.display()));
        let run_file = folder.join(RUN_FILE);
        match fs::create_dir(&folder) {
            Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => return Err(cause),
            Err(_) if !run_file.exists() && folder.read_dir()?.next().is_some() => {
                return Err(refuse("is in the way"));
            }
            _ => {}
        }
        if let Ok(old) = place.metadata() {
            fs::set_permissions(&folder, old.permissions())?;
        }
        let mut lock =
            File::options().read(true).write(true).create(true).truncate(false).open(&run_file)?;
        // Some file systems have no locks.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Err(refuse("is being written by another run"));
        }
        let (fingerprint, mut earlier) =
            (format!("{} {layout:?}", resumption.fingerprint), String::new());
        lock.read_to_string(&mut earlier)?;
        let resumes = resumption.is_wanted && !earlier.is_empty();
        if resumes && earlier != fingerprint {
            return Err(refuse(
                "is from a run with another model, other inputs, or other options\n\
                 help: give the same as then, or start again without resuming",
            ));
        }
        if !resumes {
            for entry in folder.read_dir()? {
                let path = entry?.path();
                if path != run_file {
                    if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }?;
                }
            }
            lock.set_len(0)?;
            lock.rewind()?;
            lock.write_all(fingerprint.as_bytes())?;
            lock.sync_data()?;
        }
        Ok(Self { folder, _lock: lock, is_kept: resumption.is_wanted })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn keep(mut self) {
        self.is_kept = true;
    }

    /// Writes the metadata.
    pub fn complete(&self, layout: &Layout) -> io::Result<()> {
        let (metadata, array) = (&layout.metadata, array_folder(&self.folder, layout));
        let save = |folder: &Path, name: &str, document: Value| {
            write_file(&folder.join(name), format!("{document:#}\n").as_bytes())
        };
        let own = Value::from(attributes::of_array(metadata, layout.element.is_float()));
        if metadata.is_zarr_2 {
            save(&array, ".zattrs", own)?;
            save(&array, ".zarray", version_2(layout))?;
        } else {
            save(&array, "zarr.json", version_3(layout, own))?;
        }
        match metadata.is_ome.then(|| attributes::of_image(metadata, LEVEL)) {
            None => Ok(()),
            Some(image) if metadata.is_zarr_2 => save(&self.folder, ".zattrs", image)
                .and_then(|()| save(&self.folder, ".zgroup", json!({"zarr_format": 2}))),
            Some(image) => {
                let group = json!({"zarr_format": 3, "node_type": "group", "attributes": image});
                save(&self.folder, "zarr.json", group)
            }
        }
    }

    pub fn publish(mut self, place: &Path) -> io::Result<()> {
        self.is_kept = true;
        check_replaceable(place)?;
        // No rename replaces a folder that holds anything, so the old one first moves aside.
        let mut builder = tempfile::Builder::new();
        let mut aside = builder
            .prefix("bayplan-")
            .suffix(".old")
            .tempdir_in(place.parent().unwrap_or(place))?;
        let old = aside.path().join(place.file_name().unwrap_or_default());
        if place.exists() {
            fs::rename(place, &old)?;
        }
        if let Err(cause) = fs::rename(&self.folder, place) {
            aside.disable_cleanup(old.exists() && fs::rename(&old, place).is_err());
            return Err(cause);
        }
        fs::remove_file(place.join(RUN_FILE))
    }
}

impl Drop for PartialStore {
    fn drop(&mut self) {
        if !self.is_kept {
            let _ = fs::remove_dir_all(&self.folder);
        }
    }
}

/// Only what could be an earlier result is replaced: one array, or an image of one level.
fn check_replaceable(place: &Path) -> io::Result<()> {
    let Ok(old) = place.metadata() else { return Ok(()) };
    if old.permissions().readonly() {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, "it is write-protected"));
    }
    if old.is_dir() {
        let names: Vec<_> =
            place.read_dir()?.map(|it| Ok(it?.file_name())).collect::<io::Result<_>>()?;
        let is_of_image = |name: &std::ffi::OsString| {
            [LEVEL, "zarr.json", ".zgroup", ".zattrs"].iter().any(|it| name == it)
        };
        let is_image = !attributes::multiscale(&read_attributes(place)?).is_null()
            && names.iter().all(is_of_image);
        if names.is_empty() || is_image || is_array(place)? {
            return Ok(());
        }
    }
    Err(io::Error::other("it exists and is not a single Zarr array, so it is not replaced"))
}

fn array_folder(folder: &Path, layout: &Layout) -> PathBuf {
    if layout.metadata.is_ome { folder.join(LEVEL) } else { folder.to_owned() }
}

pub(crate) fn chunk_path(folder: &Path, layout: &Layout, index: &[usize]) -> PathBuf {
    let mut path = array_folder(folder, layout);
    if !layout.metadata.is_zarr_2 {
        path.push("c");
    } else if index.is_empty() {
        path.push("0");
    }
    path.extend(index.iter().map(usize::to_string));
    path
}

fn compression(layout: &Layout) -> Compression {
    layout.compression.unwrap_or(Compression::Zstd)
}

pub(crate) fn write_chunk(
    folder: &Path,
    layout: &Layout,
    index: &[usize],
    chunk: Vec<u8>,
) -> io::Result<()> {
    let encoded = match compression(layout) {
        Compression::Deflate => gzip(&chunk)?,
        other => compress(other, chunk)?,
    };
    // A run that has failed on node 0 removes the folder, and no other node may make it again.
    folder.metadata()?;
    write_file(&chunk_path(folder, layout, index), &encoded)
}

fn write_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    // A run that resumes writes the same file again, and so leaves none of these behind.
    let unfinished = path.with_added_extension("partial");
    let mut file = File::create(&unfinished)?;
    file.write_all(bytes)?;
    file.sync_data()?;
    fs::rename(unfinished, path)
}

/// NumPy's letter for a type, and the start of Zarr 3's name.
fn kind(element: ElementType) -> (char, &'static str) {
    use ElementType::{Bool, U8, U16, U32, U64};
    match element {
        Bool => ('b', "bool"),
        U8 | U16 | U32 | U64 => ('u', "uint"),
        _ if element.is_integer() => ('i', "int"),
        _ => ('f', "float"),
    }
}

fn fill_value(layout: &Layout) -> Option<Value> {
    layout.metadata.no_data.map(|it| attributes::number_value(it, layout.element.is_float()))
}

fn version_2(layout: &Layout) -> Value {
    let (letter, bytes) = (kind(layout.element).0, layout.element.bits() / 8);
    let compressor = match compression(layout) {
        Compression::Zstd => json!({"id": "zstd", "level": ZSTD_LEVEL}),
        Compression::Deflate => json!({"id": "gzip", "level": deflate_level()}),
        _ => Value::Null,
    };
    json!({
        "zarr_format": 2,
        "shape": layout.shape[..],
        "chunks": layout.chunk[..],
        "dtype": format!("{}{letter}{bytes}", if bytes == 1 { '|' } else { '<' }),
        "compressor": compressor,
        "fill_value": fill_value(layout),
        "order": "C",
        "filters": null,
        "dimension_separator": "/",
    })
}

fn version_3(layout: &Layout, attributes: Value) -> Value {
    let (data_type, zero) = match kind(layout.element).1 {
        "bool" => ("bool".to_owned(), json!(false)),
        name => (format!("{name}{}", layout.element.bits()), json!(0)),
    };
    let mut codecs = vec![json!({"name": "bytes", "configuration": {"endian": "little"}})];
    codecs.extend(match compression(layout) {
        Compression::Zstd => {
            Some(json!({"name": "zstd", "configuration": {"level": ZSTD_LEVEL, "checksum": true}}))
        }
        Compression::Deflate => {
            Some(json!({"name": "gzip", "configuration": {"level": deflate_level()}}))
        }
        _ => None,
    });
    let mut array = json!({
        "zarr_format": 3,
        "node_type": "array",
        "shape": layout.shape[..],
        "data_type": data_type,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": layout.chunk[..]}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": fill_value(layout).unwrap_or(zero),
        "codecs": codecs,
        "attributes": attributes,
    });
    if let Some(names) = attributes::axis_names(&layout.metadata) {
        array["dimension_names"] = json!(names);
    }
    array
}
