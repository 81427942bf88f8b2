//! The conventions by which attributes name an array's axes and give its place.

use std::path::Path;

use serde_json::{Map, Value, json};

use super::read_attributes;
use crate::metadata::Spacing;
use crate::{Axis, Metadata};

/// Where xarray keeps the names of the axes in Zarr 2.
pub(super) const DIMENSIONS: &str = "_ARRAY_DIMENSIONS";
/// Each holds an affine transform, in rasterio's order.
const TRANSFORMS: [&str; 2] = ["spatial:transform", "transform"];
/// Each names a reference system, and so holds for a result as it is.
const SYSTEMS: [&str; 7] =
    ["proj:code", "proj:epsg", "proj:wkt2", "proj:projjson", "crs", "crs_wkt", "_CRS"];
const NO_DATA: [&str; 3] = ["nodata", "_FillValue", "missing_value"];

/// The first image of an OME-Zarr group, or null.
pub(super) fn multiscale(attributes: &Value) -> &Value {
    &attributes.get("ome").unwrap_or(attributes)["multiscales"][0]
}

pub(super) fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok())
}

/// JSON has no NaN or infinities, so Zarr spells them.
pub(super) fn number_value(value: f64, is_float: bool) -> Value {
    match value {
        _ if value.is_nan() => json!("NaN"),
        f64::INFINITY => json!("Infinity"),
        f64::NEG_INFINITY => json!("-Infinity"),
        _ if is_float => json!(value),
        _ => json!(value as i64),
    }
}

/// `names` are those in the array's own metadata, if it has any.
pub(super) fn read(
    folder: &Path,
    own: &Map<String, Value>,
    mut names: Vec<String>,
    rank: usize,
) -> Metadata {
    if let Some(listed) = own.get(DIMENSIONS).and_then(Value::as_array) {
        names = listed.iter().map(|it| it.as_str().unwrap_or_default().to_owned()).collect();
    }
    names.resize(rank, String::new());
    let mut metadata = Metadata::with_names(names);
    let group = folder.parent().and_then(|it| read_attributes(it).ok()).unwrap_or_default();
    read_multiscale(multiscale(&group), folder, &mut metadata);

    let find = |key: &str| own.get(key).or_else(|| group.get(key));
    metadata.no_data = NO_DATA.iter().find_map(|key| number(own.get(*key)?));
    for key in SYSTEMS.into_iter().chain(TRANSFORMS) {
        metadata.attributes.extend(find(key).map(|value| (key.to_owned(), value.clone())));
    }
    metadata.place.transform = TRANSFORMS.into_iter().find_map(|key| {
        let values: Option<Vec<_>> = find(key)?.as_array()?.iter().map(Value::as_f64).collect();
        values?.first_chunk().copied()
    });
    metadata.place.epsg_code = SYSTEMS.into_iter().filter_map(find).find_map(|value| match value {
        Value::String(text) => text.to_uppercase().strip_prefix("EPSG:")?.parse().ok(),
        _ => value.as_u64()?.try_into().ok(),
    });
    metadata
}

fn read_multiscale(image: &Value, folder: &Path, metadata: &mut Metadata) {
    let is_own = |level: &&Value| level["path"].as_str().is_some_and(|path| folder.ends_with(path));
    let Some(level) = image["datasets"].as_array().into_iter().flatten().find(is_own) else {
        return;
    };
    metadata.is_ome = true;
    for (at, axis) in metadata.axes.iter_mut().enumerate() {
        let listed = &image["axes"][at];
        // Before version 0.3 the axes were always these.
        let implied = ["t", "c", "z", "y", "x"].get(at).copied();
        let name = listed["name"].as_str().or(listed.as_str()).or(implied).unwrap_or_default();
        let name = if listed["type"] == "channel" { "c" } else { name };
        let mut spacing =
            Spacing { size: 1.0, origin: 0.0, unit: listed["unit"].as_str().map(str::to_owned) };
        for step in [level, image]
            .into_iter()
            .filter_map(|it| it["coordinateTransformations"].as_array())
            .flatten()
        {
            let scale = step["scale"][at].as_f64().unwrap_or(1.0);
            spacing.size *= scale;
            spacing.origin =
                spacing.origin * scale + step["translation"][at].as_f64().unwrap_or(0.0);
        }
        *axis = Axis { name: name.to_owned(), spacing: Some(spacing) };
    }
}

/// The names of all axes, if any has one. Others get xarray's default.
pub(super) fn axis_names(metadata: &Metadata) -> Option<Vec<String>> {
    let is_named = metadata.axes.iter().any(|axis| !axis.name.is_empty() && !axis.is_channels());
    let name = |(at, axis): (usize, &Axis)| {
        if axis.name.is_empty() { format!("dim_{at}") } else { axis.name.clone() }
    };
    is_named.then(|| metadata.axes.iter().enumerate().map(name).collect())
}

pub(super) fn of_array(metadata: &Metadata, is_float: bool) -> Map<String, Value> {
    let mut attributes = metadata.attributes.clone();
    if let Some(transform) = metadata.place.transform {
        if !TRANSFORMS.iter().any(|key| attributes.contains_key(*key)) {
            attributes.insert(TRANSFORMS[0].to_owned(), Value::Null);
        }
        for key in TRANSFORMS {
            attributes.entry(key).and_modify(|value| *value = json!(transform));
        }
    }
    if let Some(code) = metadata.place.epsg_code
        && !SYSTEMS.iter().any(|key| attributes.contains_key(*key))
    {
        attributes.insert(SYSTEMS[0].to_owned(), json!(format!("EPSG:{code}")));
    }
    attributes
        .extend(metadata.no_data.map(|it| (NO_DATA[0].to_owned(), number_value(it, is_float))));
    if let Some(names) = axis_names(metadata).filter(|_| metadata.is_zarr_2) {
        attributes.insert(DIMENSIONS.to_owned(), json!(names));
    }
    attributes
}

/// Those of an OME-Zarr image whose only level is the array at `level`.
pub(super) fn of_image(metadata: &Metadata, level: &str) -> Value {
    let names = axis_names(metadata).unwrap_or_default();
    let describe = |(axis, name): (&Axis, String)| {
        let kind = match &*name {
            _ if axis.is_channels() => "channel",
            "t" | "time" => "time",
            _ => "space",
        };
        let mut described = json!({"name": name, "type": kind});
        if let Some(Spacing { unit: Some(unit), .. }) = &axis.spacing {
            described["unit"] = json!(unit);
        }
        described
    };
    let spacings = metadata.axes.iter().map(|axis| axis.spacing.as_ref());
    let (sizes, origins): (Vec<_>, Vec<_>) =
        spacings.map(|it| it.map_or((1.0, 0.0), |it| (it.size, it.origin))).unzip();
    let steps =
        json!([{"type": "scale", "scale": sizes}, {"type": "translation", "translation": origins}]);
    let mut image = json!({
        "axes": Vec::from_iter(metadata.axes.iter().zip(names).map(describe)),
        "datasets": [{"path": level, "coordinateTransformations": steps}],
    });
    if metadata.is_zarr_2 {
        image["version"] = json!("0.4");
        return json!({"multiscales": [image]});
    }
    json!({"ome": {"version": "0.5", "multiscales": [image]}})
}
