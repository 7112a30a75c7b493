// Adds to each element's count those of its line that come before it in descending order, earlier ones winning ties.
// params[1]: the length of a line, and the stretch of it to go through.

fn invoke(index: i32) {
    let own = index % params[1].x;
    let value = in_a[index];
    var count = out[index];
    for (var at = params[1].y; at < params[1].z; at++) {
        let other = in_a[index - own + at];
        count += i32(other > value || (other == value && at < own));
    }
    out[index] = count;
}
