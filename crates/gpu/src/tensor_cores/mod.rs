//! Tensor cores, through wgpu's cooperative matrices: which there are, and what may use them.

mod attention;
mod check;
mod half_models;

pub(crate) use attention::CooperativeAttention;
pub(crate) use check::check;
pub use half_models::has_half_products;
use wgpu::{CooperativeMatrixProperties, CooperativeScalarType, Features};

use crate::Abilities;
use crate::shader::ShaderBuilder;

/// Shaders multiply *fragments* of this many rows and columns, whatever the adapter's own size is.
pub(crate) const FRAGMENT_SIDE: usize = 16;

/// Set to 0, this hides an adapter's tensor cores.
const SWITCH: &str = "BAYPLAN_TENSOR_CORES";

/// Square matrices of `f16` that a subgroup multiplies, with sums in `f32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TensorCores {
    /// 16 or 8. WGSL has no other shapes.
    pub side: usize,
    /// The threads that a workgroup has for each subgroup that multiplies: 32 or 64. wgpu cannot fix
    /// a subgroup's size, so this is at least the largest. Smaller ones leave subgroups to spare.
    pub threads: usize,
}

impl TensorCores {
    pub(crate) fn of(adapter: &wgpu::Adapter) -> Option<Self> {
        let needed =
            Features::EXPERIMENTAL_COOPERATIVE_MATRIX | Features::SHADER_F16 | Features::SUBGROUP;
        if !adapter.features().contains(needed)
            || std::env::var_os(SWITCH).is_some_and(|it| it == "0")
        {
            return None;
        }
        let info = adapter.get_info();
        // wgpu gives the range of all Metal's GPUs. Apple's own have 32, and others fail the check.
        let largest =
            if info.backend == wgpu::Backend::Metal { 32 } else { info.subgroup_max_size };
        Self::among(&adapter.cooperative_matrix_properties(), largest as usize)
    }

    fn among(offered: &[CooperativeMatrixProperties], largest_subgroup: usize) -> Option<Self> {
        let is_usable = |it: &&CooperativeMatrixProperties| {
            (it.ab_type, it.cr_type) == (CooperativeScalarType::F16, CooperativeScalarType::F32)
                && matches!([it.m_size, it.n_size, it.k_size], [8, 8, 8] | [16, 16, 16])
                && !it.saturating_accumulation
        };
        let side = offered.iter().filter(is_usable).map(|it| it.m_size as usize).max()?;
        let threads = [32, 64].into_iter().find(|&threads| threads >= largest_subgroup)?;
        Some(Self { side, threads })
    }

    /// Adds the types and functions of fragments to a shader that declares `halves` and `floats`.
    pub(crate) fn add_to<'a>(
        self,
        shader: ShaderBuilder<'a>,
        abilities: &Abilities,
    ) -> ShaderBuilder<'a> {
        let shader = shader.with(include_str!("../kernel/wgsl/fragments.wgsl")).with_subgroups();
        let shader = shader.with(match self.side {
            FRAGMENT_SIDE => include_str!("../kernel/wgsl/fragments_whole.wgsl"),
            _ => include_str!("../kernel/wgsl/fragments_quartered.wgsl"),
        });
        // Software makes thousands of instructions of each product, and would compile for minutes.
        shader.constant("PAIR", 2).constant("QUARTERS", 4).keep_loops_if(abilities.is_software)
    }
}

/// A product with less depth than a fragment never takes tensor cores. `None` is a free depth.
pub(crate) fn is_deep_enough(depth: Option<usize>) -> bool {
    depth.is_none_or(|depth| depth >= FRAGMENT_SIDE)
}

#[cfg(test)]
mod tests {
    use CooperativeScalarType::{F16, F32};

    use super::*;

    #[test]
    fn only_square_matrices_with_wide_sums_are_taken() {
        let offer = |[m_size, n_size, k_size]: [u32; 3], cr_type| CooperativeMatrixProperties {
            m_size,
            n_size,
            k_size,
            ab_type: F16,
            cr_type,
            saturating_accumulation: false,
        };
        let found = |offered: &[_], subgroup| {
            TensorCores::among(offered, subgroup).map(|it| (it.side, it.threads))
        };
        let (large, small) = (offer([16; 3], F32), offer([8; 3], F32));
        assert_eq!(found(&[offer([16, 8, 8], F32), small, large], 32), Some((16, 32)));
        assert_eq!(found(&[large], 64), Some((16, 64)));
        assert_eq!(found(&[offer([16; 3], F16), small], 8), Some((8, 32)));
        assert_eq!(found(&[offer([8, 16, 16], F32), offer([8, 8, 16], F32)], 32), None);
        assert_eq!(found(&[large], 128), None);
    }
}
