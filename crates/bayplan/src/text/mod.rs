//! Generating text with a language model, from a prompt or in a chat.
//!
//! A [`Generator`] is a model with its tokenizer and its chat template. Like a
//! [`Function`](crate::Function) it never changes, and any number of threads can share it.
//!
//! ```no_run
//! use bayplan::Options;
//! use bayplan::text::{Generator, Settings};
//!
//! let generator = Generator::load("models/smollm2", &Options::new())?;
//! let settings = Settings::new().max_tokens(40);
//! println!("{}", generator.generate("Once upon a time", &settings)?.text);
//!
//! let mut chat = generator.chat();
//! for piece in chat.send("Why is the sky blue?", &settings.temperature(0.7))? {
//!     print!("{}", piece?.text);
//! }
//! # Ok::<(), bayplan::Error>(())
//! ```

mod batch;
mod chat;
mod config;
mod decoder;
mod encoder;
mod feed;
mod generation;
mod generator;
mod jinja_json;
mod model_files;
mod sampling;
mod sandbox;
mod scores;
mod settings;
mod template;
mod transcript;

pub use bayplan_plan::counts::Counts;
pub use chat::Chat;
pub use generation::{Completion, End, Generation, Piece};
pub use generator::{Generator, Prompt};
pub use settings::Settings;
pub use template::Message;

#[cfg(doctest)]
#[doc = include_str!("../../../../docs/generation.md")]
struct Manual;
