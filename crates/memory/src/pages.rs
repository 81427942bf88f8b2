//! Addresses that cost memory only where they are touched.

use std::ops::Range;

use memmap2::{MmapOptions, MmapRaw};

use crate::OutOfMemory;

/// Zeroed, page-aligned bytes that several threads may use at once, through their address.
#[derive(Debug)]
pub struct Pages(MmapRaw);

impl Pages {
    /// The bytes in one page.
    pub fn size() -> usize {
        page_size::get()
    }

    /// Pages that will all be used, so the system may refuse them if it could not back them.
    pub fn allocate(bytes: usize) -> Result<Self, OutOfMemory> {
        let pages = Self::map(MmapOptions::new().len(bytes), bytes)?;
        pages.will_fill(0..bytes);
        Ok(pages)
    }

    /// Addresses alone, which may be far more than the machine has memory for.
    pub fn reserve(bytes: usize) -> Result<Self, OutOfMemory> {
        Self::map(MmapOptions::new().len(bytes).no_reserve_swap(), bytes)
    }

    fn map(options: &MmapOptions, bytes: usize) -> Result<Self, OutOfMemory> {
        options.map_anon().map(|map| Self(map.into())).map_err(|cause| OutOfMemory { bytes, cause })
    }

    /// All of the bytes.
    pub fn as_ptr(&self) -> *mut [u8] {
        std::ptr::slice_from_raw_parts_mut(self.0.as_mut_ptr(), self.0.len())
    }

    /// Says that all of `bytes` will be used, so that huge pages waste nothing there.
    pub fn will_fill(&self, bytes: Range<usize>) {
        const HUGE_PAGE: usize = 2 << 20;
        if bytes.len() >= HUGE_PAGE {
            // It is only advice, so a refusal is no error.
            #[cfg(target_os = "linux")]
            let _ = self.0.advise_range(memmap2::Advice::HugePage, bytes.start, bytes.len());
        }
    }

    /// Gives back the pages that lie wholly within `bytes`. Their contents are lost.
    ///
    /// # Safety
    ///
    /// Nothing may refer to those bytes meanwhile.
    #[allow(unsafe_code)]
    pub unsafe fn release(&self, bytes: Range<usize>) {
        let start = bytes.start.next_multiple_of(Self::size());
        let end = (bytes.end - bytes.end % Self::size()).min(self.0.len());
        if start < end {
            // SAFETY: the range is within the mapping, and the caller keeps others away from it.
            #[cfg(unix)]
            let _ = unsafe {
                self.0.unchecked_advise_range(
                    memmap2::UncheckedAdvice::DontNeed,
                    start,
                    end - start,
                )
            };
        }
    }
}
