//! How a file's pages make up axes, as the descriptions of OME-TIFF, ImageJ and tifffile say.

use std::fmt::Write;
use std::io;

use bayplan_tensor::ElementType;
use roxmltree::{Document, Node};

use crate::metadata::{Place, Spacing};
use crate::{Axis, Layout, invalid};

/// OME-TIFF's symbols, and OME-Zarr's names for them.
const UNITS: [(&str, &str); 12] = [
    ("µm", "micrometer"),
    ("nm", "nanometer"),
    ("pm", "picometer"),
    ("Å", "angstrom"),
    ("mm", "millimeter"),
    ("cm", "centimeter"),
    ("m", "meter"),
    ("km", "kilometer"),
    ("in", "inch"),
    ("s", "second"),
    ("ms", "millisecond"),
    ("min", "minute"),
];

pub(super) struct Stack {
    /// With their lengths, none of which is 1.
    pub axes: Vec<(Axis, usize)>,
    /// The rows and the columns.
    pub plane: [Axis; 2],
    /// The numbers of the directories, row-major.
    pub pages: Vec<usize>,
    pub is_ome: bool,
}

/// `found` has an entry for each directory, which is `None` unless it is like the first.
pub(super) fn read<T>(
    description: &str,
    samples: usize,
    found: &[Option<T>],
    place: &Place,
) -> io::Result<Stack> {
    let pages: Vec<_> = (0..found.len()).filter(|&at| found[at].is_some()).collect();
    let mut stack =
        Stack { axes: Vec::new(), plane: ["y", "x"].map(Axis::named), pages, is_ome: false };
    if description.contains("<OME") || description.contains(":OME ") {
        let document = Document::parse(description)
            .map_err(|it| invalid(format!("its OME-XML is damaged: {it}")))?;
        let pixels = document.descendants().find(|it| it.tag_name().name() == "Pixels");
        let pixels = pixels.ok_or_else(|| invalid("its OME-XML is in another file"))?;
        stack = read_ome(pixels, samples, found.len())?;
    } else if description.starts_with("ImageJ=") {
        read_imagej(description, place, &mut stack)?;
    } else {
        stack.axes = read_shape(description, stack.pages.len());
    }
    stack.axes.retain(|(_, len)| *len != 1);
    if samples > 1 {
        stack
            .axes
            .iter_mut()
            .filter(|(axis, _)| axis.is_channels())
            .for_each(|(it, _)| it.name.clear());
    }
    Ok(stack)
}

fn read_ome(pixels: Node<'_, '_>, samples: usize, directories: usize) -> io::Result<Stack> {
    let number = |node: Node<'_, '_>, name: &str| node.attribute(name)?.parse::<usize>().ok();
    let axis = |letter: char| {
        let (size, default_unit) = spacing_attribute(letter);
        let symbol = pixels.attribute(&*format!("{size}Unit")).unwrap_or(default_unit);
        let unit = UNITS.iter().find(|it| it.0 == symbol).map_or(symbol, |it| it.1).to_owned();
        let size = pixels.attribute(&*size).and_then(|it| it.parse().ok());
        let spacing = size.map(|size| Spacing { size, origin: 0.0, unit: Some(unit) });
        Axis { name: letter.to_lowercase().to_string(), spacing }
    };
    let order = pixels.attribute("DimensionOrder").unwrap_or("XYZCT");
    let letters: Vec<_> = order.chars().rev().filter(|it| "TCZ".contains(*it)).take(3).collect();
    let len = |letter: char| {
        let len = number(pixels, &format!("Size{letter}")).unwrap_or(1);
        (if letter == 'C' { len / samples } else { len }).max(1)
    };
    let count = letters.iter().map(|&it| len(it)).fold(1, usize::saturating_mul);
    let elsewhere =
        || invalid(format!("its OME-XML has {count} planes, and not all of them are in this file"));
    if count > directories {
        return Err(elsewhere());
    }
    let blocks: Vec<_> =
        pixels.children().filter(|it| it.tag_name().name() == "TiffData").collect();
    let mut files =
        blocks.iter().flat_map(Node::children).filter_map(|it| it.attribute("FileName"));
    if files.next().is_some_and(|first| files.any(|other| other != first)) {
        return Err(elsewhere());
    }
    let mut pages: Vec<_> = (0..count).map(|page| blocks.is_empty().then_some(page)).collect();
    for &block in &blocks {
        let first = letters.iter().fold(0_usize, |plane, &letter| {
            let at = number(block, &format!("First{letter}")).unwrap_or(0);
            plane.saturating_mul(len(letter)).saturating_add(at)
        });
        let directory = number(block, "IFD");
        let planes = number(block, "PlaneCount").unwrap_or(directory.map_or(count, |_| 1));
        for (at, page) in pages.iter_mut().skip(first).take(planes).enumerate() {
            *page = Some(directory.unwrap_or(0).saturating_add(at));
        }
    }
    Ok(Stack {
        axes: letters.iter().map(|&letter| (axis(letter), len(letter))).collect(),
        plane: ['Y', 'X'].map(axis),
        pages: pages.into_iter().collect::<Option<_>>().ok_or_else(elsewhere)?,
        is_ome: true,
    })
}

/// The attribute with an axis's spacing, and its unit by default.
fn spacing_attribute(letter: char) -> (String, &'static str) {
    if letter == 'T' {
        ("TimeIncrement".to_owned(), "s")
    } else {
        (format!("PhysicalSize{letter}"), "µm")
    }
}

fn read_imagej(description: &str, place: &Place, stack: &mut Stack) -> io::Result<()> {
    let value =
        |key: &str| description.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='));
    let len = |key| value(key).and_then(|it| it.parse::<usize>().ok());
    let unit = value("unit").map(|symbol| match symbol {
        "um" | "micron" | "microns" | "\\u00B5m" => "micrometer",
        _ => UNITS.iter().find(|it| it.0 == symbol).map_or(symbol, |it| it.1),
    });
    let spacing = |size: Option<f64>| {
        Some(Spacing { size: size?, origin: 0.0, unit: Some(unit?.to_owned()) })
    };
    let axes = [("t", "frames"), ("z", "slices"), ("c", "channels")];
    stack.axes =
        axes.iter().filter_map(|&(name, key)| Some((Axis::named(name), len(key)?))).collect();
    if stack.axes.is_empty() {
        stack.axes.push((Axis::default(), len("images").unwrap_or(stack.pages.len())));
    }
    for (axis, _) in stack.axes.iter_mut().filter(|(axis, _)| axis.name == "z") {
        axis.spacing = spacing(value("spacing").and_then(|it| it.parse().ok()));
    }
    for (at, axis) in stack.plane.iter_mut().enumerate() {
        axis.spacing = spacing(place.resolution.map(|(pixels, _)| 1.0 / pixels[at]));
    }
    // OME-TIFF is how a result can keep these units.
    stack.is_ome = unit.is_some();
    let count = stack.axes.iter().map(|(_, len)| *len).fold(1, usize::saturating_mul);
    if count != stack.pages.len() {
        return Err(invalid(format!(
            "its description has {count} pages, and it has {}",
            stack.pages.len()
        )));
    }
    Ok(())
}

/// tifffile notes the shape of the array that it was given. Without that, the pages are one axis.
fn read_shape(description: &str, pages: usize) -> Vec<(Axis, usize)> {
    let noted: serde_json::Value = serde_json::from_str(description).unwrap_or_default();
    let mut letters = noted["axes"].as_str().unwrap_or_default().chars();
    let (mut axes, mut count) = (Vec::new(), 1_usize);
    for len in noted["shape"].as_array().into_iter().flatten().filter_map(|it| it.as_u64()) {
        if count >= pages {
            break;
        }
        let name =
            letters.next().filter(|it| "TCZ".contains(*it)).map(|it| it.to_lowercase().to_string());
        axes.push((Axis::named(name.unwrap_or_default()), len as usize));
        count = count.saturating_mul(len as usize);
    }
    if count == pages { axes } else { vec![(Axis::default(), pages)] }
}

/// The OME-XML of a result whose axes before `plane` are pages.
pub(super) fn describe(layout: &Layout, plane: usize) -> io::Result<String> {
    let (axes, shape) = (&layout.metadata.axes, &layout.shape);
    let own = |axis: &Axis| match &*axis.name.to_lowercase() {
        _ if axis.is_channels() => Some('C'),
        "z" => Some('Z'),
        "t" | "time" => Some('T'),
        _ => None,
    };
    let named: Vec<_> = axes[..plane].iter().map(own).collect();
    let mut spare = "ZT".chars().filter(|it| !named.contains(&Some(*it)));
    let mut letters = vec![('X', Some(plane + 1)), ('Y', Some(plane))];
    for axis in (0..plane).rev() {
        let letter = named[axis]
            .or_else(|| spare.next())
            .filter(|it| letters.iter().all(|(other, _)| other != it));
        letters.push((letter.ok_or_else(|| unfit(layout))?, Some(axis)));
    }
    for letter in "ZCT".chars() {
        if letters.iter().all(|(other, _)| *other != letter) {
            letters.push((letter, None));
        }
    }
    let kind = match layout.element {
        ElementType::F32 => "float".to_owned(),
        ElementType::F64 => "double".to_owned(),
        ElementType::U8 | ElementType::U16 | ElementType::U32 => {
            format!("uint{}", layout.element.bits())
        }
        ElementType::I8 | ElementType::I16 | ElementType::I32 => {
            format!("int{}", layout.element.bits())
        }
        _ => return Err(unfit(layout)),
    };
    let order: String = letters.iter().map(|(letter, _)| letter).collect();
    let (mut attributes, mut channels) = (format!(r#"DimensionOrder="{order}" Type="{kind}""#), 1);
    for (letter, axis) in letters {
        let len = axis.map_or(1, |axis| shape[axis]);
        channels = if letter == 'C' { len } else { channels };
        let _ = write!(attributes, r#" Size{letter}="{len}""#);
        let Some(Spacing { size, unit: Some(unit), .. }) =
            axis.and_then(|it| axes[it].spacing.as_ref())
        else {
            continue;
        };
        if let Some((symbol, _)) = UNITS.iter().find(|it| it.1 == unit).filter(|_| letter != 'C') {
            let (name, _) = spacing_attribute(letter);
            let _ = write!(attributes, r#" {name}="{size}" {name}Unit="{symbol}""#);
        }
    }
    let channel = |at| format!(r#"<Channel ID="Channel:0:{at}" SamplesPerPixel="1"/>"#);
    let (channels, planes) =
        (String::from_iter((0..channels).map(channel)), shape[..plane].iter().product::<usize>());
    Ok(format!(
        r#"<?xml version="1.0" encoding="UTF-8"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06"><Image ID="Image:0"><Pixels ID="Pixels:0" {attributes}>{channels}<TiffData IFD="0" PlaneCount="{planes}"/></Pixels></Image></OME>"#
    ))
}

pub(super) fn unfit(layout: &Layout) -> io::Error {
    let (element, shape) = (layout.element, &layout.shape[..]);
    invalid(format!(
        "this kind of TIFF cannot hold {element}{shape:?}\nhelp: write another type, or a Zarr"
    ))
}
