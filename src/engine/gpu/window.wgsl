// Slides a window over each channel of an NHWC image by itself: pooling and depthwise convolution. The host adds
// `take`, which joins a value to the total, and `finish`. b is the filter and c the bias, where there are any.
//
// params[1]: the input's height, width and channels, and the outputs for each channel. params[2]: the result's
// height and width, and the window's. params[3]: strides and dilations. params[4]: the padding before, and the
// activation's bounds.

fn invoke(index: i32) {
    let size = params[1].xy;
    let outputs = params[1].z * params[1].w;
    let position = index / outputs;
    let output = index - position * outputs;
    let row = position / params[2].y;
    let image = row / params[2].x;
    let corner = vec2i(row - image * params[2].x, position - row * params[2].y) * params[3].xy - params[4].xy;
    let channel = output / params[1].w;
    var total = 0.0;
    var count = 0;
    for (var down = 0; down < params[2].z; down++) {
        for (var across = 0; across < params[2].w; across++) {
            let place = corner + vec2i(down, across) * params[3].zw;
            if all(place >= vec2i()) && all(place < size) {
                let value = in_a[((image * size.x + place.x) * size.y + place.y) * params[1].z + channel];
                total = take(total, value, count, (down * params[2].w + across) * outputs + output);
                count++;
            }
        }
    }
    out[index] = activate(finish(total, count, output), params[4].zw);
}
