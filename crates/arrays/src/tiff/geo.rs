//! The tags that place an image on a map, and give its resolution.

use std::io::{self, Seek, Write};

use tiff::TiffResult;
use tiff::encoder::{DirectoryEncoder, Rational, TiffKind};
use tiff::tags::Tag;

use super::tags::Tags;
use super::write::write_text;
use crate::Scaling;
use crate::metadata::Place;

const RPC_COEFFICIENTS: Tag = Tag::Unknown(50844);
const INCH: usize = 2;

const MODEL_TYPE_KEY: u16 = 1024;
const PROJECTED: u16 = 1;
const GEOGRAPHIC: u16 = 2;
const RASTER_TYPE_KEY: u16 = 1025;
const PIXEL_IS_AREA: u16 = 1;
const PIXEL_IS_POINT: u16 = 2;
const GEOGRAPHIC_CRS_KEY: u16 = 2048;
const PROJECTED_CRS_KEY: u16 = 3072;
const USER_DEFINED: u16 = 32767;

/// The value of a key that the directory holds itself.
fn key(keys: &[u16], id: u16) -> Option<u16> {
    let mut entries = keys.as_chunks::<4>().0.iter().skip(1);
    entries.find(|entry| entry[..2] == [id, 0]).map(|entry| entry[3])
}

/// Where a pixel is a point, the tags count from its centre. This moves their origin by `offset`.
fn shifted(place: Place, offset: f64) -> Place {
    if key(&place.keys, RASTER_TYPE_KEY) != Some(PIXEL_IS_POINT) {
        return place;
    }
    Place { rpc: place.rpc.clone(), ..place.scaled([Scaling { size: 1.0, offset }; 2]) }
}

pub(super) fn read(tags: &mut Tags<'_>) -> io::Result<Place> {
    let mut control_points = tags.doubles(Tag::ModelTiepointTag)?.as_chunks().0.to_vec();
    let (scale, matrix) =
        (tags.doubles(Tag::ModelPixelScaleTag)?, tags.doubles(Tag::ModelTransformationTag)?);
    let transform = match (&scale[..], &control_points[..], &matrix[..]) {
        (&[width, height, ..], &[[column, row, _, x, y, _], ..], _) if width != 0.0 => {
            Some([width, 0.0, x - column * width, 0.0, -height, y + row * height])
        }
        (.., &[a, b, _, c, d, e, _, f, ..]) => Some([a, b, c, d, e, f]),
        _ => None,
    };
    if transform.is_some() {
        control_points.clear();
    }
    let keys = tags.integers(Tag::GeoKeyDirectoryTag)?;
    let is_geographic = key(&keys, MODEL_TYPE_KEY) == Some(GEOGRAPHIC);
    let code = key(&keys, if is_geographic { GEOGRAPHIC_CRS_KEY } else { PROJECTED_CRS_KEY });
    let unit = tags.integer(Tag::ResolutionUnit, INCH)? as u16;
    let resolution = tags.ratio(Tag::YResolution).zip(tags.ratio(Tag::XResolution));
    let place = Place {
        transform,
        control_points,
        rpc: tags.doubles(RPC_COEFFICIENTS)?,
        keys,
        key_doubles: tags.doubles(Tag::GeoDoubleParamsTag)?,
        key_text: tags.bytes(Tag::GeoAsciiParamsTag)?,
        epsg_code: code.filter(|code| (1..USER_DEFINED).contains(code)),
        resolution: resolution.map(|(down, across)| ([down, across], unit)),
    };
    Ok(shifted(place, -0.5))
}

pub(super) fn write<W: Write + Seek, K: TiffKind>(
    place: &Place,
    tags: &mut DirectoryEncoder<'_, W, K>,
) -> TiffResult<()> {
    let place = shifted(place.clone(), 0.5);
    let mut doubles =
        |tag, values: &[f64]| if values.is_empty() { Ok(()) } else { tags.write_tag(tag, values) };
    match place.transform {
        Some([a, 0.0, c, 0.0, e, f]) if a > 0.0 && e < 0.0 => {
            doubles(Tag::ModelPixelScaleTag, &[a, -e, 0.0])?;
            doubles(Tag::ModelTiepointTag, &[0.0, 0.0, 0.0, c, f, 0.0])?;
        }
        Some([a, b, c, d, e, f]) => {
            let matrix = [[a, b, 0.0, c], [d, e, 0.0, f], [0.0; 4], [0.0, 0.0, 0.0, 1.0]];
            doubles(Tag::ModelTransformationTag, matrix.as_flattened())?;
        }
        None => doubles(Tag::ModelTiepointTag, place.control_points.as_flattened())?,
    }
    doubles(RPC_COEFFICIENTS, &place.rpc)?;
    doubles(Tag::GeoDoubleParamsTag, &place.key_doubles)?;
    if !place.keys.is_empty() {
        tags.write_tag(Tag::GeoKeyDirectoryTag, &place.keys[..])?;
    } else if let Some(code) = place.epsg_code {
        tags.write_tag(Tag::GeoKeyDirectoryTag, keys_for(code, place.transform).as_flattened())?;
    }
    if !place.key_text.is_empty() {
        write_text(tags, Tag::GeoAsciiParamsTag, &place.key_text)?;
    }
    if let Some(([down, across], unit)) = place.resolution {
        tags.write_tag(Tag::XResolution, rational(across))?;
        tags.write_tag(Tag::YResolution, rational(down))?;
        tags.write_tag(Tag::ResolutionUnit, unit)?;
    }
    Ok(())
}

/// A code does not say whether its system is geographic, but only such a one has its corners and
/// pixels in degrees.
fn keys_for(code: u16, transform: Option<[f64; 6]>) -> [[u16; 4]; 4] {
    let is_in_degrees = |[a, _, c, _, _, f]: [f64; 6]| {
        c.abs() <= 361.0 && f.abs() <= 91.0 && (a.abs() < 0.01 || (4000..5000).contains(&code))
    };
    let (model, crs_key) = match transform.is_none_or(is_in_degrees) {
        true => (GEOGRAPHIC, GEOGRAPHIC_CRS_KEY),
        false => (PROJECTED, PROJECTED_CRS_KEY),
    };
    [
        [1, 1, 0, 3],
        [MODEL_TYPE_KEY, 0, 1, model],
        [RASTER_TYPE_KEY, 0, 1, PIXEL_IS_AREA],
        [crs_key, 0, 1, code],
    ]
}

fn rational(value: f64) -> Rational {
    let denominator = if value.fract() == 0.0 {
        1.0
    } else {
        (f64::from(u32::MAX) / value.max(1.0)).floor().max(1.0)
    };
    Rational { n: (value * denominator).round() as u32, d: denominator as u32 }
}
