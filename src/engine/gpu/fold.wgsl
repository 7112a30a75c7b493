// Combines elements along the middle axis of a, with `combine`, which the host adds.
// params[1]: the axis's size, the elements after it, the length of a stretch and the number of stretches.

fn invoke(index: i32) {
    let size = params[1].x;
    let inner = params[1].y;
    let line = index / inner;
    let first = line % params[1].w * params[1].z;
    let start = line / params[1].w * size * inner + index % inner;
    var total = in_a[start + first * inner];
    for (var at = first + 1; at < min(first + params[1].z, size); at++) {
        total = combine(total, in_a[start + at * inner]);
    }
    out[index] = total;
}
