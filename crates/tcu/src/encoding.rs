//! Instructions as the bytes of a `.tprog` file.

use bayplan_graph::{Invalid, ensure, invalid};

use crate::{Address, Architecture, Instruction, Route, Simd, SimdOp};

/// The widths of an instruction's fields on one architecture.
#[derive(Clone, Copy, Debug)]
pub struct Encoding {
    /// For operands 0 and 1.
    pub address_bits: [u32; 2],
    pub stride_bits: [u32; 2],
    register_bits: u32,
    pub operand_bytes: [usize; 3],
}

impl Encoding {
    pub fn of(architecture: &Architecture) -> Self {
        Self::with_logarithm(architecture, |depth| depth.next_power_of_two().ilog2())
    }

    /// Whether Tensil's C driver, which rounds logarithms down, arrives at the same operand sizes.
    pub fn suits_c_driver(architecture: &Architecture) -> bool {
        Self::with_logarithm(architecture, usize::ilog2).operand_bytes
            == Self::of(architecture).operand_bytes
    }

    fn with_logarithm(it: &Architecture, bits: fn(usize) -> u32) -> Self {
        let (local, accumulators) = (bits(it.local_depth), bits(it.accumulator_depth));
        let others = accumulators.max(bits(it.dram0_depth)).max(bits(it.dram1_depth));
        let address_bits = [local.max(accumulators), local.max(others)];
        let stride_bits = [it.stride0_depth, it.stride1_depth].map(bits);
        let register_bits = bits(it.simd_registers_depth + 1);
        let operand_bits = [
            address_bits[0] + stride_bits[0],
            address_bits[1] + stride_bits[1],
            local.min(others).max(4 + 3 * register_bits),
        ];
        let operand_bytes = operand_bits.map(|bits| bits.div_ceil(8) as usize);
        Self { address_bits, stride_bits, register_bits, operand_bytes }
    }

    pub fn instruction_bytes(&self) -> usize {
        self.operand_bytes.iter().sum::<usize>() + 1
    }

    /// The most vectors that one MatMul or DataMove can name.
    pub fn max_count(&self) -> usize {
        1 << (8 * self.operand_bytes[2])
    }

    pub fn encode(&self, instructions: &[Instruction]) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(instructions.len() * self.instruction_bytes());
        for instruction in instructions {
            let (opcode, flags, operands) = self.fields(instruction);
            for (operand, len) in operands.into_iter().zip(self.operand_bytes) {
                bytes.extend(&operand.to_le_bytes()[..len]);
            }
            bytes.push(opcode << 4 | flags);
        }
        bytes
    }

    fn fields(&self, instruction: &Instruction) -> (u8, u8, [usize; 3]) {
        let address = |operand: usize, it: Address| {
            it.start | (it.shift as usize) << self.address_bits[operand]
        };
        let source = |source: Option<Address>| address(0, source.unwrap_or_default());
        match *instruction {
            Instruction::NoOp => (0, 0, [0; 3]),
            Instruction::MatMul { source: from, sums, count, accumulate } => {
                let flags = u8::from(accumulate) | u8::from(from.is_none()) << 1;
                (1, flags, [source(from), address(1, sums), count - 1])
            }
            Instruction::DataMove { route, local, other, count } => {
                (2, route as u8, [address(0, local), address(1, other), count - 1])
            }
            Instruction::LoadWeights { source: from, count } => {
                (3, from.is_none().into(), [source(from), count - 1, 0])
            }
            Instruction::Simd(Simd { op, left, right, dest, read, write, accumulate }) => {
                let flags = [accumulate, write.is_some(), read.is_some()];
                let flags = flags.into_iter().fold(0, |flags, flag| flags << 1 | u8::from(flag));
                let fields = [op as u8, left, right, dest].into_iter();
                let fields = fields.fold(0, |all, it| all << self.register_bits | usize::from(it));
                (4, flags, [write.unwrap_or(0), read.unwrap_or(0), fields])
            }
            Instruction::Configure { register, value } => {
                let mut rest = value << 4 | u128::from(register);
                let operands = self.operand_bytes.map(|len| {
                    let operand = rest as usize;
                    rest >>= 8 * len;
                    operand
                });
                (15, 0, operands)
            }
        }
    }

    pub fn decode(&self, bytes: &[u8]) -> Result<Vec<Instruction>, Invalid> {
        let len = self.instruction_bytes();
        ensure!(
            bytes.len().is_multiple_of(len),
            "instruction {} is cut short: on this architecture each takes {len} bytes",
            bytes.len() / len
        );
        let instructions = bytes.chunks_exact(len).enumerate().map(|(index, bytes)| {
            self.decode_one(bytes).map_err(|cause| invalid!("instruction {index}: {cause}"))
        });
        instructions.collect()
    }

    fn decode_one(&self, bytes: &[u8]) -> Result<Instruction, Invalid> {
        let (&last, mut rest) = bytes.split_last().expect("an instruction has an opcode");
        let number =
            |bytes: &[u8]| bytes.iter().rev().fold(0, |all, &it| all << 8 | u128::from(it));
        let whole = number(rest);
        let operands = self
            .operand_bytes
            .map(|len| number(rest.split_off(..len).expect("the length was checked")) as usize);
        let address = |operand: usize| {
            let bits = self.address_bits[operand];
            let (start, shift) = (operands[operand] & ((1 << bits) - 1), operands[operand] >> bits);
            ensure!(
                shift >> self.stride_bits[operand] == 0,
                "operand {operand} has stray bits set"
            );
            Ok::<_, Invalid>(Address { start, shift: shift as u32 })
        };
        let (opcode, flags, count) = (last >> 4, last & 15, operands[2] + 1);
        let source = |zeroes: u8| (flags & zeroes == 0).then(|| address(0)).transpose();
        Ok(match (opcode, flags) {
            (0, 0) => Instruction::NoOp,
            (1, 0..4) => Instruction::MatMul {
                source: source(2)?,
                sums: address(1)?,
                count,
                accumulate: flags & 1 != 0,
            },
            (2, _) if let Some(route) = Route::from_repr(flags) => {
                Instruction::DataMove { route, local: address(0)?, other: address(1)?, count }
            }
            (3, 0..2) => Instruction::LoadWeights { source: source(1)?, count: operands[1] + 1 },
            (4, 0..8) => {
                let bits = self.register_bits;
                let [left, right, dest] =
                    [2, 1, 0].map(|at| (operands[2] >> (at * bits) & ((1 << bits) - 1)) as u8);
                let op = u8::try_from(operands[2] >> (3 * bits)).ok().and_then(SimdOp::from_repr);
                let op = op.ok_or_else(|| invalid!("operand 2 has stray bits set"))?;
                let read = (flags & 1 != 0).then_some(operands[1]);
                let write = (flags & 2 != 0).then_some(operands[0]);
                let accumulate = flags & 4 != 0;
                Instruction::Simd(Simd { op, left, right, dest, read, write, accumulate })
            }
            (15, 0) => Instruction::Configure { register: whole as u8 & 15, value: whole >> 4 },
            _ => return Err(invalid!("the hardware has no opcode {opcode} with flags {flags}")),
        })
    }
}
