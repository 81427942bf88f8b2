//! Feeds bayplan mutated models and tensor files. Any answer and any refusal is fine. A panic, a
//! hang or a runaway allocation is a finding.
//!
//! Each trial follows from its number and the corpus, so `--from N --count 1` repeats one.

mod corpus;
mod guards;
mod mutate_bytes;
mod mutate_model;
mod trial;

use std::collections::BTreeMap;
use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Parser;

use crate::corpus::Corpus;
use crate::trial::Trial;

#[derive(Parser)]
struct Arguments {
    /// A folder with cases in ONNX's test layout, and tensor files, at any depth
    corpus: PathBuf,

    /// The number of the first trial
    #[arg(long, default_value_t = 0)]
    from: u64,

    /// How many trials to run
    #[arg(long, default_value_t = 1_000_000)]
    count: u64,

    /// Seconds after which one trial counts as hung
    #[arg(long, value_name = "S", default_value_t = 20)]
    patience: u64,

    /// Write each mutated file here before it is tried
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let corpus = Corpus::read(&arguments.corpus)?;
    guards::install(Duration::from_secs(arguments.patience));

    let (mut outcomes, mut panics) = (BTreeMap::new(), 0);
    for number in arguments.from..arguments.from + arguments.count {
        guards::begin_trial(number);
        let mut trial = Trial::new(&corpus, number);
        if let Some(path) = &arguments.save {
            std::fs::write(path, &trial.bytes)?;
        }
        match panic::catch_unwind(AssertUnwindSafe(|| trial.run())) {
            Ok(outcome) => *outcomes.entry(outcome).or_insert(0_u64) += 1,
            Err(_) => panics += 1,
        }
    }
    outcomes.iter().for_each(|(outcome, count)| println!("{count:>8} {outcome}"));
    ensure!(panics == 0, "{panics} trials panicked");
    Ok(())
}
