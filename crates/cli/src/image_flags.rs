//! The flags that resize and normalise images.

use bayplan::files::ImageOptions;
use clap::{Args, ValueEnum};

#[derive(Args)]
#[command(next_help_heading = "Images")]
pub struct ImageFlags {
    /// Resize images: to WIDTHxHEIGHT, to a square of side N, or with `auto` to the input's size
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    resize: Option<ImageSize>,

    /// When resizing, keep the proportions and take the centre
    #[arg(long, requires = "resize")]
    crop: bool,

    /// Subtract this from levels of 0 to 1: one number, or three for red, green and blue
    #[arg(long, value_name = "M", value_parser = parse_colour, allow_hyphen_values = true)]
    mean: Option<[f64; 3]>,

    /// Then divide by this
    #[arg(long, value_name = "S", value_parser = parse_colour)]
    std: Option<[f64; 3]>,

    /// A well-known mean and deviation
    #[arg(long, alias = "normalise", value_name = "NAME", ignore_case = true)]
    #[arg(conflicts_with_all = ["mean", "std"])]
    normalize: Option<Statistics>,
}

#[derive(Clone, Copy)]
enum ImageSize {
    OfInput,
    Exactly { width: usize, height: usize },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Statistics {
    /// --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225
    Imagenet,
}

impl Statistics {
    /// The mean and the deviation.
    pub fn values(self) -> [[f64; 3]; 2] {
        match self {
            Self::Imagenet => [[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]],
        }
    }
}

/// The numbers of a list, however it is punctuated.
pub fn parse_list<T: std::str::FromStr>(text: &str) -> Result<Vec<T>, T::Err> {
    let words = text.split([',', ';', ' ', '[', ']', '(', ')']).filter(|word| !word.is_empty());
    words.map(str::parse).collect()
}

fn parse_size(text: &str) -> Result<ImageSize, &'static str> {
    let text = text.trim().to_lowercase();
    let (width, height) = text.split_once(['x', '×', ',']).unwrap_or((&text, &text));
    match (width.trim().parse(), height.trim().parse()) {
        (Ok(width), Ok(height)) => Ok(ImageSize::Exactly { width, height }),
        _ if text == "auto" => Ok(ImageSize::OfInput),
        _ => Err("expected a size such as 640x480 or 224, or `auto`"),
    }
}

fn parse_colour(text: &str) -> Result<[f64; 3], &'static str> {
    match parse_list::<f64>(text).as_deref() {
        Ok(&[grey]) => Ok([grey; 3]),
        Ok(&[red, green, blue]) => Ok([red, green, blue]),
        _ => Err("expected one number or three, such as 0.485,0.456,0.406"),
    }
}

impl ImageFlags {
    pub fn are_given(&self) -> bool {
        self.resize.is_some() || self.statistics().is_some()
    }

    pub fn options(&self) -> ImageOptions {
        let options = ImageOptions::new().crop(self.crop);
        let options = match self.resize {
            None => options,
            Some(ImageSize::OfInput) => options.resize_to_input(),
            Some(ImageSize::Exactly { width, height }) => options.resize(width, height),
        };
        match self.statistics() {
            Some([mean, deviation]) => options.normalize(mean, deviation),
            None => options,
        }
    }

    fn statistics(&self) -> Option<[[f64; 3]; 2]> {
        match (self.normalize, self.mean, self.std) {
            (Some(known), ..) => Some(known.values()),
            (None, None, None) => None,
            (None, mean, std) => Some([mean.unwrap_or([0.0; 3]), std.unwrap_or([1.0; 3])]),
        }
    }
}
