//! Hints that bring memory into the cache early. They do nothing on processors other than x86-64.

use std::ops::Range;

const CACHE_LINE: usize = 64;

/// The cache levels, as x86 numbers its hints.
pub(crate) const L1: i32 = 3;
pub(crate) const L2: i32 = 2;

/// Any address will do.
#[inline(always)]
pub(crate) fn prefetch<const LEVEL: i32>(_address: *const impl Sized) {
    #[cfg(target_arch = "x86_64")]
    #[allow(unsafe_code)]
    // SAFETY: a prefetch never faults, and every x86-64 processor has the instruction.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<LEVEL>(_address.cast());
    }
}

/// The index may lie past the end.
#[inline(always)]
pub(crate) fn prefetch_one<T>(values: &[T], index: usize) {
    prefetch::<L2>(values.as_ptr().wrapping_add(index));
}

/// The range may reach past the end.
#[inline(always)]
pub(crate) fn prefetch_range<T>(values: &[T], range: Range<usize>) {
    let mut index = range.start;
    while index < range.end {
        prefetch_one(values, index);
        index += CACHE_LINE.div_ceil(size_of::<T>());
    }
}
