// What shaders for tensor cores share. A subgroup holds *fragments* of 16x16 numbers, which it loads
// from `halves` and stores to `floats`. Those arrays are of scalars, since Metal loads from no others.
// Vulkan wants each place and each pitch in them to be a multiple of 16 bytes.

enable f16;
enable wgpu_cooperative_matrix;
// naga wants a whole workgroup to take a branch with fragments, where a subgroup is enough.
diagnostic(off, derivative_uniformity);

struct Subgroup {
    own: u32,
    count: u32,
    lane: u32,
}

var<private> subgroup: Subgroup;

const SIDE = 16u;

fn set_halves(at: u32, x: vec4h) {
    halves[at] = x.x;
    halves[at + 1u] = x.y;
    halves[at + 2u] = x.z;
    halves[at + 3u] = x.w;
}

fn floats_quad(at: u32) -> vec4f {
    return vec4f(floats[at], floats[at + 1u], floats[at + 2u], floats[at + 3u]);
}
