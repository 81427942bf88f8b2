// Copies a box between two allocations, one word in each invocation.

struct Axis {
    len: u32,
    source_stride: u32,
    target_stride: u32,
    unused: u32,
}

struct Copy {
    count: u32,
    source_start: u32,
    target_start: u32,
    rank: u32,
    // The innermost comes first. The words of an element are an axis too.
    @align(16) axes: array<Axis, 7>,
}

@group(0) @binding(0) var<uniform> copy: Copy;
@group(0) @binding(1) var<storage, read> source_words: array<u32>;
@group(0) @binding(2) var<storage, read_write> target_words: array<u32>;

@compute @workgroup_size(256)
fn bayplan_entry(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.x >= copy.count {
        return;
    }
    var rest = id.x;
    var at = vec2(copy.source_start, copy.target_start);
    for (var position = 0u; position < copy.rank; position++) {
        let axis = copy.axes[position];
        at += rest % axis.len * vec2(axis.source_stride, axis.target_stride);
        rest /= axis.len;
    }
    target_words[at.y] = source_words[at.x];
}
