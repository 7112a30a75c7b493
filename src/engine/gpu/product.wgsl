// Convolutions in up to three dimensions, and matrix products as their simplest case. Each invocation keeps a
// tile of 8 positions by 8 outputs in registers. a is [batch, positions.., depth], b is [sets, outputs, taps..,
// depth], with the depth in fours; c is the bias. Each set of weights serves its own run of positions.
//
// params[1]: positions in a set, outputs, depth in fours, taps. params[2]: the stretches of taps and of depth.
// params[3]: whether to go on from the result, whether to finish it, the activation's bounds. params[4..9]: along
// the three axes, the sizes of the input, result and window, the strides, the dilations and the padding before.

// Where the window of one position starts: its three coordinates, and its image.
fn corner(position: i32) -> vec4i {
    let size = params[5];
    let row = position / size.z;
    let plane = row / size.y;
    let image = plane / size.x;
    let place = vec3i(plane - image * size.x, row - plane * size.y, position - row * size.z);
    return vec4i(place * params[7].xyz - params[9].xyz, image);
}

// Where a's values under one tap start, or -1 in the padding.
fn under(corner: vec4i, shift: vec3i) -> i32 {
    let size = params[4].xyz;
    let place = corner.xyz + shift;
    let start = (((corner.w * size.x + place.x) * size.y + place.y) * size.z + place.z) * params[1].z;
    return select(-1, start, all(place >= vec3i()) && all(place < size));
}

fn value_at(start: i32, depth: i32) -> vec4f {
    return select(vec4f(), in_a[max(start, 0) + depth], start >= 0);
}

fn values(starts: vec4i, depth: i32) -> mat4x4f {
    return mat4x4f(value_at(starts.x, depth), value_at(starts.y, depth), value_at(starts.z, depth), value_at(starts.w, depth));
}

fn weights(at: vec4i) -> mat4x4f {
    return transpose(mat4x4f(in_b[at.x], in_b[at.y], in_b[at.z], in_b[at.w]));
}

fn invoke(index: i32) {
    let positions = params[1].x;
    let outputs = params[1].y;
    let across = (outputs + 7) / 8;
    let down = (positions + 7) / 8;
    let weight_set = index / across / down;
    let first = weight_set * positions + index / across % down * 8;
    let last = weight_set * positions + positions - 1;
    let output = index % across * 8;

    // A tile that hangs over the edge repeats the last position or output, and does not store it.
    var corners: array<vec4i, 8>;
    for (var at = 0; at < 8; at++) {
        corners[at] = corner(min(first + at, last));
    }
    let filter_size = params[1].w * params[1].z;
    let left = (weight_set * outputs + min(output + vec4i(0, 1, 2, 3), vec4i(outputs - 1))) * filter_size;
    let right = (weight_set * outputs + min(output + vec4i(4, 5, 6, 7), vec4i(outputs - 1))) * filter_size;

    var top_left = mat4x4f();
    var top_right = mat4x4f();
    var bottom_left = mat4x4f();
    var bottom_right = mat4x4f();
    let window = params[6];
    for (var tap = params[2].x; tap < params[2].y; tap++) {
        let shift = vec3i(tap / window.z / window.y, tap / window.z % window.y, tap % window.z) * params[8].xyz;
        let top = vec4i(under(corners[0], shift), under(corners[1], shift), under(corners[2], shift), under(corners[3], shift));
        let bottom = vec4i(under(corners[4], shift), under(corners[5], shift), under(corners[6], shift), under(corners[7], shift));
        for (var depth = params[2].z; depth < params[2].w; depth++) {
            let top_values = values(top, depth);
            let bottom_values = values(bottom, depth);
            let left_weights = weights(left + tap * params[1].z + depth);
            let right_weights = weights(right + tap * params[1].z + depth);
            top_left += left_weights * top_values;
            top_right += right_weights * top_values;
            bottom_left += left_weights * bottom_values;
            bottom_right += right_weights * bottom_values;
        }
    }

    var tile = array(top_left, top_right, bottom_left, bottom_right);
    for (var at = 0; at < 16; at++) {
        let position = first + at / 8 * 4 + at % 4;
        let column = output + at / 4 % 2 * 4;
        if position <= last {
            store(position * outputs, column, tile[at / 4][at % 4]);
        }
    }
}

fn store(start: i32, column: i32, sums: vec4f) {
    for (var at = 0; at < min(4, params[1].y - column); at++) {
        var sum = sums[at];
        if params[3].x != 0 {
            sum += out[start + column + at];
        }
        if params[3].y != 0 {
            sum = activate(sum + in_c[column + at], params[3].zw);
        }
        out[start + column + at] = sum;
    }
}
