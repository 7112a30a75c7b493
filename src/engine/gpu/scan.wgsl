// Running sums along the middle axis of a, over one stretch of steps, going on from the stretch before.
// params[1]: the axis's size, the elements after it and the stretch. params[2]: exclusive, reverse.

fn invoke(index: i32) {
    let size = params[1].x;
    let inner = params[1].y;
    let step = select(inner, -inner, params[2].y != 0);
    let start = (index / inner * size + (size - 1) * params[2].y) * inner + index % inner;
    var total = Out();
    if params[1].z > 0 {
        total = out[start + (params[1].z - 1) * step];
    }
    for (var at = params[1].z; at < params[1].w; at++) {
        if at >= params[2].x {
            total += in_a[start + (at - params[2].x) * step];
        }
        out[start + at * step] = total;
    }
}
