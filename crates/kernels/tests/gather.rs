//! The limits of a gather's indices.

use std::num::NonZeroUsize;

use bayplan_kernels::gather::{Indices, OutOfRange, Slices, gather};
use bayplan_kernels::{Cpu, Isa, Threads};

#[test]
fn an_index_out_of_range_is_refused() {
    for isa in Isa::available() {
        let cpu = Cpu { isa, threads: Threads::new(NonZeroUsize::MIN).unwrap() };
        let pick = |bytes: &[u8], index: i64| {
            let (from, mut output) = (Slices { bytes, len: bytes.len(), width: 1 }, [0; 2]);
            gather(&cpu, from, Indices::I64(&[0, index]), &mut output).map(|()| output[1])
        };
        assert_eq!([-3, 2].map(|index| pick(&[7, 8, 9], index)), [Ok(7), Ok(9)]);
        for index in [i64::MIN, -4, 3, 1 << 32, i64::MAX] {
            assert_eq!(pick(&[7, 8, 9], index), Err(OutOfRange));
        }
        assert_eq!(pick(&[], 0), Err(OutOfRange));
    }
}
