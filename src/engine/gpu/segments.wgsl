// Combines into each row of the result the rows of a that b assigns to it, with `combine`, which the host adds.
// params[1]: the length of a row, and the stretch of a's rows to go through.

fn invoke(index: i32) {
    let width = params[1].x;
    var total = out[index];
    for (var row = params[1].y; row < params[1].z; row++) {
        if in_b[row] == index / width {
            total = combine(total, in_a[row * width + index % width]);
        }
    }
    out[index] = total;
}
