//! What stands in for `devices` in a build without GPUs.

use std::io::Write;

use anyhow::{Result, bail};
use bayplan::{Function, Target};

use super::bench::ResidentRun;
use crate::inputs::Inputs;

const REFUSAL: &str = "this program was built without the feature `gpu`";

#[derive(clap::Args)]
pub struct Arguments {}

impl Arguments {
    pub fn execute(self, _: &mut dyn Write) -> Result<()> {
        bail!(REFUSAL)
    }
}

pub fn target(_: Option<&str>) -> Result<Target> {
    bail!(REFUSAL)
}

pub fn resident_run(_: &Function, _: &Inputs) -> Result<Box<ResidentRun>> {
    bail!(REFUSAL)
}
