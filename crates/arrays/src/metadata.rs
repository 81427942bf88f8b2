//! What a file says of its axes and its place, and how that carries over to a result.

use serde_json::{Map, Value};

#[derive(Clone, Debug, Default)]
pub struct Metadata {
    pub axes: Vec<Axis>,
    pub colour: Colour,
    pub no_data: Option<f64>,
    /// Whether the first axis is the one whose neighbours are next to each other.
    pub is_fortran: bool,
    /// Whether it is an OME-TIFF or an OME-Zarr.
    pub is_ome: bool,
    pub(crate) is_zarr_2: bool,
    pub(crate) place: Place,
    /// Those of a Zarr array that still hold for a result.
    pub(crate) attributes: Map<String, Value>,
}

#[derive(Clone, Debug, Default)]
pub struct Axis {
    /// Empty if the file gives none.
    pub name: String,
    pub(crate) spacing: Option<Spacing>,
}

#[derive(Clone, Debug)]
pub(crate) struct Spacing {
    pub size: f64,
    /// The centre of the first pixel.
    pub origin: f64,
    /// By its name in OME-Zarr, such as `micrometer`.
    #[cfg_attr(not(feature = "formats"), expect(dead_code))]
    pub unit: Option<String>,
}

/// What the channels stand for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Colour {
    #[default]
    Bands,
    Rgb,
    /// Grey or RGB, and then an alpha channel.
    Transparent,
}

/// Where the plane of the last two axes lies. Pixel coordinates count from the first one's corner.
#[derive(Clone, Debug, Default)]
#[cfg_attr(not(feature = "formats"), expect(dead_code))]
pub(crate) struct Place {
    /// `x = a column + b row + c` and `y = d column + e row + f`.
    pub transform: Option<[f64; 6]>,
    /// Each is a column, a row, a height, and then x, y and z.
    pub control_points: Vec<[f64; 6]>,
    /// As in TIFF's `RPCCoefficientTag`.
    pub rpc: Vec<f64>,
    /// GeoTIFF's directory of keys, and the values that it points to.
    pub keys: Vec<u16>,
    pub key_doubles: Vec<f64>,
    pub key_text: Vec<u8>,
    pub epsg_code: Option<u16>,
    /// The rows and columns in one of TIFF's resolution units, and that unit.
    pub resolution: Option<([f64; 2], u16)>,
}

/// A result's pixels along one axis, measured in those of the input.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scaling {
    pub size: f64,
    /// Where the first begins.
    pub offset: f64,
}

impl Axis {
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), spacing: None }
    }

    pub fn is_channels(&self) -> bool {
        matches!(&*self.name.to_lowercase(), "c" | "channel" | "channels" | "band" | "bands")
    }

    /// The same axis of a result.
    pub fn scaled(&self, Scaling { size, offset }: Scaling) -> Self {
        let spacing = self.spacing.clone().map(|old| Spacing {
            size: old.size * size,
            origin: old.origin + old.size * (offset + (size - 1.0) / 2.0),
            ..old
        });
        Self { name: self.name.clone(), spacing }
    }
}

impl Metadata {
    pub fn with_names(names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { axes: names.into_iter().map(Axis::named).collect(), ..Self::default() }
    }

    /// That of a result with these axes. `plane` scales the rows and columns, if it has them.
    pub fn derive(&self, axes: Vec<Axis>, plane: Option<[Scaling; 2]>) -> Self {
        Self {
            axes,
            is_ome: self.is_ome,
            is_zarr_2: self.is_zarr_2,
            place: plane.map(|plane| self.place.clone().scaled(plane)).unwrap_or_default(),
            attributes: plane.map(|_| self.attributes.clone()).unwrap_or_default(),
            ..Self::default()
        }
    }
}

impl Place {
    pub fn scaled(mut self, [rows, columns]: [Scaling; 2]) -> Self {
        self.transform = self.transform.map(|[a, b, c, d, e, f]| {
            let (c, f) = (
                c + a * columns.offset + b * rows.offset,
                f + d * columns.offset + e * rows.offset,
            );
            [a * columns.size, b * rows.size, c, d * columns.size, e * rows.size, f]
        });
        for [column, row, ..] in &mut self.control_points {
            *column = (*column - columns.offset) / columns.size;
            *row = (*row - rows.offset) / rows.size;
        }
        if let [_, _, row, column, _, _, _, row_scale, column_scale, ..] = &mut self.rpc[..] {
            // These count from the first pixel's centre.
            for (at, scale, by) in [(row, row_scale, rows), (column, column_scale, columns)] {
                (*at, *scale) = ((*at + 0.5 - by.offset) / by.size - 0.5, *scale / by.size);
            }
        }
        if let Some(([down, across], _)) = &mut self.resolution {
            (*down, *across) = (*down / rows.size, *across / columns.size);
        }
        self
    }
}
