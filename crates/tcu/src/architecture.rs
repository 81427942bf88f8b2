//! The parameters of one design, as a `.tarch` file has them.

use bayplan_graph::{Invalid, ensure};
use serde::{Deserialize, Serialize};

use crate::DataType;
use crate::files::parse_json;

const MAX_LANES: usize = 256;
const MAX_DEPTH: usize = 1 << 32;

/// The fields are in the order in which Tensil writes them. Depths count vectors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Architecture {
    pub data_type: DataType,
    pub array_size: usize,
    pub dram0_depth: usize,
    pub dram1_depth: usize,
    pub local_depth: usize,
    pub accumulator_depth: usize,
    pub simd_registers_depth: usize,
    pub stride0_depth: usize,
    pub stride1_depth: usize,
    pub number_of_threads: usize,
    pub thread_queue_depth: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Store {
    Dram0,
    Dram1,
    Local,
    #[strum(to_string = "acc")]
    Accumulators,
}

impl Architecture {
    pub fn parse(json: &[u8]) -> Result<Self, Invalid> {
        let architecture: Self = parse_json(json)?;
        architecture.check()?;
        Ok(architecture)
    }

    pub fn check(&self) -> Result<(), Invalid> {
        for (key, value, allowed) in [
            ("array_size", self.array_size, 2..=MAX_LANES),
            ("dram0_depth", self.dram0_depth, 2..=MAX_DEPTH),
            ("dram1_depth", self.dram1_depth, 2..=MAX_DEPTH),
            ("local_depth", self.local_depth, 2..=MAX_DEPTH),
            ("accumulator_depth", self.accumulator_depth, 2..=MAX_DEPTH),
            ("simd_registers_depth", self.simd_registers_depth, 1..=255),
            ("stride0_depth", self.stride0_depth, 1..=32),
            ("stride1_depth", self.stride1_depth, 1..=32),
        ] {
            let (low, high) = (allowed.start(), allowed.end());
            ensure!(
                allowed.contains(&value),
                "`{key}` is {value}, but must be from {low} to {high}"
            );
        }
        ensure!(
            self.number_of_threads == 1,
            "`number_of_threads` is {}, but the hardware has only ever had 1",
            self.number_of_threads
        );
        Ok(())
    }

    pub fn depth(&self, store: Store) -> usize {
        match store {
            Store::Dram0 => self.dram0_depth,
            Store::Dram1 => self.dram1_depth,
            Store::Local => self.local_depth,
            Store::Accumulators => self.accumulator_depth,
        }
    }

    pub fn vector_bytes(&self) -> usize {
        self.array_size * self.data_type.bytes()
    }
}
