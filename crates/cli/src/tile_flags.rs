//! The flags that say how `tile` treats pixels, cuts them, and stores results.

use bayplan::{Blend, Compression, Encoding, Padding, PixelOptions, TiledRun, Windows};
use clap::{Args, ValueEnum};

use crate::image_flags::{Statistics, parse_list};

/// One flag's numbers. To clap, a plain `Vec` would be a flag that is repeated.
type List<T> = Box<[T]>;

#[derive(Args)]
#[command(next_help_heading = "Pixels")]
pub struct TileFlags {
    /// Take these channels of the file, in this order. The first is 0
    #[arg(long, value_name = "B,...", value_parser = parse_bands)]
    bands: Option<List<usize>>,

    /// The level that becomes 1 [default: 255 for u8, 65535 for u16, and otherwise 1]
    #[arg(long, value_name = "N")]
    max_level: Option<f64>,

    /// Subtract this from levels of 0 to 1: one number, or one for each channel
    #[arg(long, value_name = "M", value_parser = parse_numbers, allow_hyphen_values = true)]
    mean: Option<List<f64>>,

    /// Then divide by this
    #[arg(long, value_name = "S", value_parser = parse_numbers)]
    std: Option<List<f64>>,

    /// A well-known mean and deviation
    #[arg(long, alias = "normalise", value_name = "NAME", ignore_case = true)]
    #[arg(conflicts_with_all = ["mean", "std"])]
    normalize: Option<Statistics>,

    /// What an input is padded with, where the model does not take its size
    #[arg(long, value_name = "MODE", ignore_case = true, default_value = "zeros")]
    pad: PadFlag,

    /// Pad each side to a multiple of N, even where the model takes it as it is
    #[arg(long, value_name = "N", conflicts_with = "window")]
    pad_to: Option<usize>,

    /// Blend overlapping windows: of side N, of lengths such as 64,128,128 in the order of the axes,
    /// or with `auto` of the model's fixed size. The result is not that of one whole run
    #[arg(long, value_name = "SIZE", value_parser = parse_window, help_heading = "Windows")]
    window: Option<List<usize>>,

    /// The share of a window that the next covers too [default: 0.25]
    #[arg(long, value_name = "SHARE", requires = "window", help_heading = "Windows")]
    overlap: Option<f64>,

    /// How windows are weighted [default: gaussian]
    #[arg(
        long,
        value_name = "MODE",
        ignore_case = true,
        requires = "window",
        help_heading = "Windows"
    )]
    blend: Option<BlendFlag>,

    /// How results are stored [default: the model's type, or u8 in PNG and JPEG]
    #[arg(long = "type", value_name = "TYPE", ignore_case = true, help_heading = "Results")]
    encoding: Option<TypeFlag>,

    /// How results are compressed [default: deflate in TIFF, zstd in Zarr]
    #[arg(long, value_name = "NAME", ignore_case = true, help_heading = "Results")]
    compression: Option<CompressionFlag>,
}

#[derive(Clone, Copy, ValueEnum)]
enum PadFlag {
    Zeros,
    Edge,
    Reflect,
}

#[derive(Clone, Copy, ValueEnum)]
enum BlendFlag {
    Gaussian,
    Constant,
}

#[derive(Clone, Copy, ValueEnum)]
enum TypeFlag {
    /// Floats
    #[value(alias = "float32")]
    F32,
    /// From 0 to 1 as levels up to 255
    #[value(alias = "uint8")]
    U8,
    /// From 0 to 1 as levels up to 65535
    #[value(alias = "uint16")]
    U16,
    /// The number of the channel with the highest score
    #[value(alias = "classes")]
    Class,
}

#[derive(Clone, Copy, ValueEnum)]
enum CompressionFlag {
    None,
    #[value(alias = "gzip")]
    Deflate,
    Lzw,
    Zstd,
}

fn parse_bands(text: &str) -> Result<List<usize>, &'static str> {
    parse_list(text).map(List::from).map_err(|_| "expected the numbers of bands, such as 2,1,0")
}

fn parse_numbers(text: &str) -> Result<List<f64>, &'static str> {
    parse_list(text).map(List::from).map_err(|_| "expected numbers, such as 0.485,0.456,0.406")
}

/// `--resize` has the width first, so here a size with an `x` is refused and not read the other way.
fn parse_window(text: &str) -> Result<List<usize>, &'static str> {
    match parse_list(text) {
        _ if text.eq_ignore_ascii_case("auto") => Ok(List::default()),
        Ok(lengths) if !lengths.is_empty() => Ok(lengths.into()),
        _ => Err("expected one length, one for each axis such as 64,128,128, or `auto`"),
    }
}

impl TileFlags {
    pub fn apply(&self, run: TiledRun) -> TiledRun {
        let mut run = run.pixels(self.pixels()).pad_to_multiple(self.pad_to.unwrap_or(1));
        run = run.padding(match self.pad {
            PadFlag::Zeros => Padding::Zeros,
            PadFlag::Edge => Padding::Edge,
            PadFlag::Reflect => Padding::Reflect,
        });
        run = run.encoding(match self.encoding {
            None => Encoding::Model,
            Some(TypeFlag::F32) => Encoding::F32,
            Some(TypeFlag::U8) => Encoding::U8,
            Some(TypeFlag::U16) => Encoding::U16,
            Some(TypeFlag::Class) => Encoding::Classes,
        });
        if let Some(compression) = self.compression {
            run = run.compression(match compression {
                CompressionFlag::None => Compression::None,
                CompressionFlag::Deflate => Compression::Deflate,
                CompressionFlag::Lzw => Compression::Lzw,
                CompressionFlag::Zstd => Compression::Zstd,
            });
        }
        let Some(shape) = self.window.clone() else { return run };
        let windows = Windows::new(shape).blend(match self.blend {
            None | Some(BlendFlag::Gaussian) => Blend::Gaussian,
            Some(BlendFlag::Constant) => Blend::Constant,
        });
        run.windows(self.overlap.into_iter().fold(windows, Windows::overlap))
    }

    fn pixels(&self) -> PixelOptions {
        let options = self.bands.clone().into_iter().fold(PixelOptions::new(), PixelOptions::bands);
        let options = self.max_level.into_iter().fold(options, PixelOptions::max_level);
        match (self.normalize.map(Statistics::values), self.mean.as_deref(), self.std.as_deref()) {
            (Some([mean, deviation]), ..) => options.normalize(mean, deviation),
            (None, None, None) => options,
            (None, mean, std) => options.normalize(mean.unwrap_or(&[0.0]), std.unwrap_or(&[1.0])),
        }
    }
}
