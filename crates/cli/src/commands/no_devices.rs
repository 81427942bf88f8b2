//! What stands in for `devices` in a build without GPUs.

use std::io::Write;

use anyhow::{Result, bail};
use bayplan::Target;

#[derive(clap::Args)]
pub struct Arguments {}

impl Arguments {
    pub fn execute(self, _: &mut dyn Write) -> Result<()> {
        target(None).map(drop)
    }
}

pub fn target(_: Option<&str>) -> Result<Target> {
    bail!("this program was built without the feature `gpu`")
}
