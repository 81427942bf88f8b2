//! What the tests share.

#![allow(dead_code, reason = "each test file uses part of it")]

use bayplan_tcu::{Architecture, Compiled, DataType};

/// Tensil's `zcu104_uram.tarch`.
pub const URAM: Architecture = Architecture {
    data_type: DataType::Fp16Bp8,
    array_size: 32,
    dram0_depth: 1 << 21,
    dram1_depth: 1 << 21,
    local_depth: 49152,
    accumulator_depth: 20480,
    simd_registers_depth: 1,
    stride0_depth: 8,
    stride1_depth: 8,
    number_of_threads: 1,
    thread_queue_depth: 8,
};

/// Each output for each of `runs`, one after another on one accelerator. None may have a finding.
pub fn run(
    compiled: &Compiled,
    inputs: &[&[f32]],
    runs: usize,
    noise: Option<u64>,
) -> Vec<Vec<f32>> {
    let mut emulator = compiled.program.emulator(noise).unwrap();
    let mut outputs = vec![Vec::new(); compiled.program.outputs.len()];
    for run in 0..runs {
        compiled.write_inputs(&mut emulator, inputs, run).unwrap();
        let report = emulator.run(&compiled.program.instructions).unwrap();
        assert!(report.findings.is_empty(), "{}", report.findings[0]);
        for (index, output) in outputs.iter_mut().enumerate() {
            output.extend(compiled.read_output(&mut emulator, index).unwrap());
        }
    }
    outputs
}
