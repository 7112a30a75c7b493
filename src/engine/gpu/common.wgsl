// Precedes every kernel. The host adds the aliases A, B, C and Out for the buffers' element types.

@group(0) @binding(0) var<uniform> params: array<vec4i, 40>;
@group(0) @binding(1) var<storage, read> in_a: array<A>;
@group(0) @binding(2) var<storage, read> in_b: array<B>;
@group(0) @binding(3) var<storage, read> in_c: array<C>;
@group(0) @binding(4) var<storage, read_write> out: array<Out>;

// The host puts the number of invocations first; a kernel's own parameters start at params[1].
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) groups: vec3u) {
    let index = i32(id.y * groups.x * 64u + id.x);
    if index < params[0].x {
        invoke(index);
    }
}

// Compilers may assume that floats are finite, so NaN is made and told by its bits.
fn nan() -> f32 {
    return bitcast<f32>(params[0].y);
}

fn is_nan(x: f32) -> bool {
    return (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u;
}

fn greater_of(a: f32, b: f32) -> f32 {
    return select(b, a, a > b || is_nan(a));
}

fn lesser_of(a: f32, b: f32) -> f32 {
    return select(b, a, a < b || is_nan(a));
}

fn activate(x: f32, bounds: vec2i) -> f32 {
    return lesser_of(greater_of(x, bitcast<f32>(bounds.x)), bitcast<f32>(bounds.y));
}
