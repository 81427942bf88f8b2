//! A Zarr array, through the crate `zarrs`.

use std::io;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use bayplan_tensor::ElementType;
use bayplan_tensor::shape;
use zarrs::array::{ArrayBytes, ArrayShardedExt, ArraySubset, CodecOptions, data_type};
use zarrs::filesystem::FilesystemStore;

use super::{attributes, is_array, read_attributes, read_json};
use crate::format::chunk_bytes;
use crate::{Array, Opened, invalid};

#[derive(Debug)]
struct ZarrArray {
    array: zarrs::array::Array<FilesystemStore>,
    element: ElementType,
    shape: Vec<usize>,
    /// In a sharded array, that of the chunks within a shard.
    chunk: Vec<usize>,
    /// `zarrs` would start rayon's global pool, which a forked process cannot use.
    pool: rayon::ThreadPool,
}

/// The folder of the array at `path`, which may be an OME-Zarr image or a group of one array.
pub(crate) fn find_array(path: &Path) -> io::Result<PathBuf> {
    let children = path.read_dir()?;
    if is_array(path)? {
        return Ok(path.to_owned());
    }
    if let Some(level) =
        attributes::multiscale(&read_attributes(path)?)["datasets"][0]["path"].as_str()
        && Path::new(level).components().all(|it| matches!(it, Component::Normal(_)))
    {
        return Ok(path.join(level));
    }
    let children = children.flatten().map(|entry| entry.path());
    let mut arrays: Vec<_> =
        children.filter(|it| it.is_dir() && is_array(it).unwrap_or(false)).collect();
    arrays.sort();
    match &arrays[..] {
        [only] => Ok(only.clone()),
        [] => Err(invalid("expected a Zarr array, and found no `zarr.json` or `.zarray` of one")),
        _ => {
            let names: Vec<_> = arrays.iter().filter_map(|it| it.file_name()?.to_str()).collect();
            Err(invalid(format!(
                "it is a group with the arrays `{}`: add one of them to the path",
                names.join("`, `")
            )))
        }
    }
}

pub(crate) fn open(path: &Path) -> io::Result<Opened> {
    let folder = find_array(path)?.canonicalize()?;
    let store = Arc::new(FilesystemStore::new(&folder).map_err(io::Error::other)?);
    let array = zarrs::array::Array::open(store, "/")
        .map_err(|cause| invalid(format!("not a Zarr array that can be read: {cause}")))?;
    let element = element_type(&array).ok_or_else(|| {
        invalid(format!("expected numbers or bools, found {}", array.data_type()))
    })?;
    let shape: Vec<_> = array.shape().iter().map(|&len| len as usize).collect();
    shape::byte_len(element, &shape).map_err(invalid)?;

    let stored = array.chunk_shape(&vec![0; shape.len()]).map_err(invalid)?;
    let chunk = array.effective_subchunk_shape().filter(|_| array.is_exclusively_sharded());
    let [chunk, stored] = [chunk.as_ref().unwrap_or(&stored), &stored]
        .map(|lengths| Vec::from_iter(lengths.iter().map(|len| len.get() as usize)));
    let index: Vec<_> = stored.iter().zip(&chunk).map(|(shard, chunk)| shard / chunk).collect();
    // A shard's index has two numbers for each chunk. A chunk is there as stored, decoded and cut.
    let held_bytes = 2 * chunk_bytes(ElementType::U64, &index)? + 3 * chunk_bytes(element, &chunk)?;

    let names = array.dimension_names().iter().flatten().map(|it| it.clone().unwrap_or_default());
    let mut metadata = attributes::read(&folder, array.attributes(), names.collect(), shape.len());
    let old = read_json(&folder, ".zarray")?;
    metadata.is_zarr_2 = !old.is_null();
    // With Zarr 2, xarray takes the fill value for no data.
    if array.attributes().contains_key(attributes::DIMENSIONS) && metadata.no_data.is_none() {
        metadata.no_data = attributes::number(&old["fill_value"]).filter(|&it| it != 0.0);
    }
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build().map_err(io::Error::other)?;
    Ok(Opened {
        array: Arc::new(ZarrArray { array, element, shape, chunk, pool }),
        metadata,
        held_bytes,
    })
}

fn element_type(array: &zarrs::array::Array<FilesystemStore>) -> Option<ElementType> {
    let types = [
        (data_type::bool(), ElementType::Bool),
        (data_type::uint8(), ElementType::U8),
        (data_type::uint16(), ElementType::U16),
        (data_type::uint32(), ElementType::U32),
        (data_type::uint64(), ElementType::U64),
        (data_type::int8(), ElementType::I8),
        (data_type::int16(), ElementType::I16),
        (data_type::int32(), ElementType::I32),
        (data_type::int64(), ElementType::I64),
        (data_type::bfloat16(), ElementType::BF16),
        (data_type::float16(), ElementType::F16),
        (data_type::float32(), ElementType::F32),
        (data_type::float64(), ElementType::F64),
    ];
    types.into_iter().find(|(own, _)| own == array.data_type()).map(|(_, element)| element)
}

impl Array for ZarrArray {
    fn element_type(&self) -> ElementType {
        self.element
    }

    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn chunk_shape(&self) -> Option<&[usize]> {
        Some(&self.chunk)
    }

    fn read(&self, part: &[Range<usize>], bytes: &mut [u8]) -> io::Result<()> {
        let ranges: Vec<_> = part.iter().map(|it| it.start as u64..it.end as u64).collect();
        let subset = ArraySubset::new_with_ranges(&ranges);
        let options = CodecOptions::default().with_concurrent_target(1);
        let mut decode = || {
            let values: ArrayBytes<'_> = self
                .array
                .retrieve_array_subset_opt(&subset, &options)
                .map_err(|it| it.to_string())?;
            let values = values.into_fixed().map_err(|it| it.to_string())?;
            if values.len() != bytes.len() {
                return Err(format!("it gives {} bytes of {}", values.len(), bytes.len()));
            }
            bytes.copy_from_slice(&values);
            Ok(())
        };
        // The partial decoders slice what a chunk gave without testing its length.
        let outcome = self.pool.install(|| catch_unwind(AssertUnwindSafe(&mut decode)));
        outcome.unwrap_or_else(|_| Err("it is too short".to_owned())).map_err(|cause| {
            let chunks = self.array.chunks_in_array_subset(&subset).ok().flatten();
            let key =
                chunks.map(|it| self.array.chunk_key(it.start()).to_string()).unwrap_or_default();
            invalid(format!("chunk `{key}` is damaged: {cause}"))
        })
    }
}
