// Copies runs of a to the result; b holds, for each run of the result, which one it is.
// params[1]: the length of a run, and the range of runs that a holds.

fn invoke(index: i32) {
    let run = index / params[1].x;
    let source = in_b[run];
    if source >= params[1].y && source < params[1].z {
        out[index] = in_a[(source - params[1].y - run) * params[1].x + index];
    }
}
