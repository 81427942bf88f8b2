//! Runs in tiles, over files and over the arrays that `_tiles.py` lends.

use std::collections::BTreeMap;
use std::io;
use std::ops::{ControlFlow, Range};
use std::path::PathBuf;
use std::sync::Arc;

use bayplan::{
    Blend, Compression, ElementType, Encoding, Padding, PixelOptions, TensorView, TileProgress,
    TiledRun, Windows,
};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};

use crate::arrays::dtype_name;
use crate::error::{bad_argument, raise};
use crate::function::Function;

type Ends<'py> = BTreeMap<String, Bound<'py, PyAny>>;

#[derive(Debug, FromPyObject)]
#[pyo3(from_item_all)]
pub struct Settings {
    bands: Option<Vec<usize>>,
    max_level: Option<f64>,
    statistics: Option<(Vec<f64>, Vec<f64>)>,
    pad: String,
    pad_to: usize,
    window: Option<Vec<usize>>,
    overlap: Option<f64>,
    blend: Option<String>,
    encoding: Option<String>,
    compression: Option<String>,
    resume: bool,
}

impl Settings {
    fn apply(self, run: TiledRun) -> PyResult<TiledRun> {
        let pixels = self.bands.into_iter().fold(PixelOptions::new(), PixelOptions::bands);
        let pixels = self.max_level.into_iter().fold(pixels, PixelOptions::max_level);
        let pixels =
            self.statistics.into_iter().fold(pixels, |it, (mean, std)| it.normalize(mean, std));
        let paddings =
            [("zeros", Padding::Zeros), ("edge", Padding::Edge), ("reflect", Padding::Reflect)];
        let mut run = run.pixels(pixels).padding(choose("pad", &self.pad, &paddings)?);
        if let Some(name) = &self.encoding {
            use Encoding::{Classes, F32, U8, U16};
            run = run.encoding(choose(
                "type",
                name,
                &[("f32", F32), ("u8", U8), ("u16", U16), ("class", Classes)],
            )?);
        }
        if let Some(name) = &self.compression {
            use Compression::{Deflate, Lzw, Zstd};
            let all =
                [("none", Compression::None), ("deflate", Deflate), ("lzw", Lzw), ("zstd", Zstd)];
            run = run.compression(choose("compression", name, &all)?);
        }
        if let Some(shape) = self.window {
            let blends = [("gaussian", Blend::Gaussian), ("constant", Blend::Constant)];
            let blend = self.blend.map(|name| choose("blend", &name, &blends)).transpose()?;
            let windows = Windows::new(shape).blend(blend.unwrap_or_default());
            run = run.windows(self.overlap.into_iter().fold(windows, Windows::overlap));
        }
        Ok(run.pad_to_multiple(self.pad_to).resume(self.resume))
    }
}

fn choose<T: Copy>(what: &str, name: &str, choices: &[(&str, T)]) -> PyResult<T> {
    let found = choices.iter().find(|(own, _)| own.eq_ignore_ascii_case(name));
    found.map(|&(_, choice)| choice).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(own, _)| *own).collect();
        bad_argument(format!("`{what}` is `{name}`: expected one of `{}`", names.join("`, `")))
    })
}

#[derive(Debug)]
struct LentArray {
    object: Py<PyAny>,
    element: ElementType,
    shape: Vec<usize>,
    chunk_shape: Option<Vec<usize>>,
    axis_names: Vec<String>,
}

impl LentArray {
    fn new(name: &str, object: &Bound<'_, PyAny>) -> PyResult<Arc<Self>> {
        let dtype: String = object.getattr("dtype_name")?.extract()?;
        let element = ElementType::ALL.iter().find(|&&it| dtype_name(it) == Some(&dtype));
        let unknown = || {
            bad_argument(format!("the array for `{name}` has the type {dtype}: expected numbers"))
        };
        Ok(Arc::new(Self {
            object: object.clone().unbind(),
            element: *element.ok_or_else(unknown)?,
            shape: object.getattr("shape")?.extract()?,
            chunk_shape: object.getattr("chunk_shape")?.extract()?,
            axis_names: object.getattr("axis_names")?.extract()?,
        }))
    }
}

fn bounds(part: &[Range<usize>]) -> Vec<(usize, usize)> {
    part.iter().map(|range| (range.start, range.end)).collect()
}

impl bayplan::Array for LentArray {
    fn element_type(&self) -> ElementType {
        self.element
    }

    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn chunk_shape(&self) -> Option<&[usize]> {
        self.chunk_shape.as_deref()
    }

    fn axis_names(&self) -> Vec<String> {
        self.axis_names.clone()
    }

    fn read(&self, part: &[Range<usize>], bytes: &mut [u8]) -> io::Result<()> {
        Python::attach(|py| {
            let values = self.object.bind(py).call_method1("read", (bounds(part),))?;
            io::Read::read_exact(
                &mut values.cast::<PyBytes>().map_err(PyErr::from)?.as_bytes(),
                bytes,
            )
        })
    }

    fn write(&self, part: &[Range<usize>], values: TensorView<'_>) -> io::Result<()> {
        Python::attach(|py| {
            let arguments = (bounds(part), PyBytes::new(py, values.as_bytes()));
            Ok(self.object.call_method1(py, "write", arguments).map(drop)?)
        })
    }
}

fn fields<'py>(py: Python<'py>, progress: &TileProgress) -> PyResult<Bound<'py, PyDict>> {
    let fields = PyDict::new(py);
    fields.set_item("done", progress.done)?;
    fields.set_item("tiles", progress.tiles)?;
    fields.set_item("tile_shape", &progress.tile_shape)?;
    fields.set_item("resumed", progress.resumed)?;
    fields.set_item("padded_shape", &progress.padded_shape)?;
    fields.set_item("work_ratio", progress.work_ratio)?;
    fields.set_item("suggested_limit", progress.suggested_limit)?;
    Ok(fields)
}

#[pyfunction]
pub fn tile<'py>(
    py: Python<'py>,
    function: &Function,
    inputs: Ends<'py>,
    outputs: Ends<'py>,
    settings: Settings,
    progress: Py<PyAny>,
) -> PyResult<Bound<'py, PyDict>> {
    let mut run = settings.apply(function.function.tiled())?;
    for (name, data) in inputs {
        run = match data.extract::<PathBuf>() {
            Ok(path) => run.input(name, path),
            Err(_) => run.input_array(&name, LentArray::new(&name, &data)?),
        };
    }
    for (name, data) in outputs {
        run = match data.extract::<PathBuf>() {
            Ok(path) => run.output(name, path),
            Err(_) => run.output_array(&name, LentArray::new(&name, &data)?),
        };
    }
    let mut raised = Ok(());
    let report = |now: &TileProgress| {
        raised = Python::attach(|py| {
            py.check_signals()?;
            progress.call1(py, (fields(py, now)?,)).map(drop)
        });
        if raised.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    };
    let outcome = py.detach(|| run.run_with_progress(report));
    fields(py, &raised.and(outcome.map_err(raise))?)
}

/// The alignment, and the halo before and after.
#[pyfunction]
pub fn split(
    function: &Function,
    shapes: BTreeMap<String, Vec<usize>>,
    axis: usize,
) -> PyResult<(usize, usize, usize)> {
    let split = function.function.split(shapes, axis).map_err(raise)?;
    Ok((split.alignment, split.halo[0], split.halo[1]))
}
