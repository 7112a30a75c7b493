//! CPU tensor maths, each routine once. Both sides of the verifier and constant folding call these.
//!
//! Every routine checks its operands. Results do not depend on the thread count or the processor,
//! except for matrix products outside [`portably`].

mod bits;
mod broadcast;
mod cast;
mod conv;
mod depthwise;
mod detection;
mod elementwise;
mod fast_math;
mod float64;
mod fourier;
mod gather;
mod gemm;
mod layout;
mod masks;
mod matmul;
mod patches;
mod pool;
mod quantize;
mod random;
mod range;
mod reduce;
mod resample;
mod resize;
mod scatter;
mod search;
mod slice;
mod suppress;
mod table;
mod view;
mod volume;
mod window;

pub use self::gemm::portably;
pub use bits::*;
pub use broadcast::*;
pub use cast::*;
pub use conv::*;
pub use depthwise::*;
pub use detection::*;
pub use elementwise::*;
pub use fourier::*;
pub use gather::*;
pub use layout::*;
pub use masks::MaskGap;
pub use matmul::*;
pub use patches::*;
pub use pool::*;
pub use quantize::*;
pub use random::*;
pub use range::*;
use rayon::prelude::*;
pub use reduce::*;
pub use resample::*;
pub use resize::*;
pub use scatter::*;
pub use search::*;
pub use slice::*;
pub use suppress::*;
pub use table::*;
pub use view::View;
pub use volume::*;
pub use window::*;

/// About as many elements as make a task worth handing to another thread.
const TASK_SIZE: usize = 1 << 15;

/// Fills `out` in pieces made of whole rows, in parallel if it is large. `fill` gets a piece's first row number.
pub fn fill_rows<T: Send>(out: &mut [T], row_len: usize, fill: &(dyn Fn(usize, &mut [T]) + Sync)) {
    if out.is_empty() {
        return;
    }
    if out.len() <= TASK_SIZE {
        return fill(0, out);
    }
    let rows = TASK_SIZE.div_ceil(row_len);
    out.par_chunks_mut(rows * row_len).enumerate().for_each(|(task, piece)| fill(task * rows, piece));
}

/// Runs `work` compiled for the widest vectors that this processor has. Mark the closure `#[inline(always)]`.
/// Rust never fuses or reorders float operations, so the results are the same on every processor.
#[inline(always)]
pub fn vectorized<R>(work: impl FnOnce() -> R) -> R {
    fearless_simd::dispatch!(fearless_simd::Level::new(), _ => work())
}

/// The element counts before, along and after `axis`.
pub fn split_at_axis(shape: &[usize], axis: usize) -> (usize, usize, usize) {
    (shape[..axis].iter().product(), shape[axis], shape[axis + 1..].iter().product())
}
