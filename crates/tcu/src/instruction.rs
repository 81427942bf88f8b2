//! The instructions, and their text form.

use std::fmt;

use crate::Store;

/// Item `i` of a transfer is at `start + (i << shift)`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Address {
    pub start: usize,
    pub shift: u32,
}

impl Address {
    pub fn item(self, index: usize) -> usize {
        self.start + (index << self.shift)
    }
}

impl From<usize> for Address {
    fn from(start: usize) -> Self {
        Self { start, shift: 0 }
    }
}

/// A source of `None` stands for zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Instruction {
    NoOp,
    MatMul {
        source: Option<Address>,
        sums: Address,
        count: usize,
        accumulate: bool,
    },
    DataMove {
        route: Route,
        local: Address,
        other: Address,
        count: usize,
    },
    LoadWeights {
        source: Option<Address>,
        count: usize,
    },
    Simd(Simd),
    /// Only drivers use it.
    Configure {
        register: u8,
        value: u128,
    },
}

/// The numbers are the instruction's flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub enum Route {
    FromDram0 = 0,
    ToDram0 = 1,
    FromDram1 = 2,
    ToDram1 = 3,
    FromAccumulators = 12,
    ToAccumulators = 13,
    OntoAccumulators = 15,
}

impl Route {
    /// The side that is not local memory.
    pub fn other(self) -> Store {
        match self {
            Self::FromDram0 | Self::ToDram0 => Store::Dram0,
            Self::FromDram1 | Self::ToDram1 => Store::Dram1,
            _ => Store::Accumulators,
        }
    }

    pub fn writes_local(self) -> bool {
        matches!(self, Self::FromDram0 | Self::FromDram1 | Self::FromAccumulators)
    }
}

/// Source 0 is the accumulator that is read, and any other a register. A `dest` of 0 is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Simd {
    pub op: SimdOp,
    pub left: u8,
    pub right: u8,
    pub dest: u8,
    pub read: Option<usize>,
    pub write: Option<usize>,
    pub accumulate: bool,
}

/// In the order of their numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub enum SimdOp {
    #[default]
    NoOp,
    Zero,
    Move,
    Not,
    And,
    Or,
    Increment,
    Decrement,
    Add,
    Subtract,
    Multiply,
    Abs,
    GreaterThan,
    GreaterThanEqual,
    Min,
    Max,
}

impl SimdOp {
    pub(crate) fn operands(self) -> usize {
        match self {
            Self::NoOp | Self::Zero => 0,
            Self::Move | Self::Not | Self::Increment | Self::Decrement | Self::Abs => 1,
            _ => 2,
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.shift {
            0 => write!(f, "[{}]", self.start),
            shift => write!(f, "[{}::{}]", self.start, 1_u64 << shift),
        }
    }
}

impl fmt::Display for Instruction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let local =
            |source: Option<Address>| source.map_or("zeroes".into(), |at| format!("local{at}"));
        let (name, operands, count) = match *self {
            Self::NoOp => return f.write_str("NoOp"),
            Self::Simd(simd) => return write!(f, "SIMD         {simd}"),
            Self::Configure { register, value } => {
                return write!(f, "Configure    register {register} = {value}");
            }
            Self::MatMul { source, sums, count, accumulate } => {
                ("MatMul", format!("acc{sums} {} {}", assignment(accumulate), local(source)), count)
            }
            Self::LoadWeights { source, count } => ("LoadWeights", local(source), count),
            Self::DataMove { route, local, other, count } => {
                let (local, other) = (format!("local{local}"), format!("{}{other}", route.other()));
                let (to, from) = if route.writes_local() { (local, other) } else { (other, local) };
                (
                    "DataMove",
                    format!("{to} {} {from}", assignment(route == Route::OntoAccumulators)),
                    count,
                )
            }
        };
        write!(f, "{name:<12} {operands}, {count} vector{}", if count == 1 { "" } else { "s" })
    }
}

impl fmt::Display for Simd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(address) = self.write {
            write!(f, "acc[{address}] {} ", assignment(self.accumulate))?;
        }
        if self.dest > 0 {
            write!(f, "r{} = ", self.dest)?;
        }
        let sources = [self.left, self.right].map(|source| match (source, self.read) {
            (0, Some(address)) => format!("acc[{address}]"),
            (0, None) => "nothing".to_owned(),
            (register, _) => format!("r{register}"),
        });
        match self.op.operands() {
            0 => write!(f, "{:?}", self.op),
            count => write!(f, "{:?}({})", self.op, sources[..count].join(", ")),
        }
    }
}

fn assignment(accumulate: bool) -> &'static str {
    if accumulate { "+=" } else { "=" }
}
