//! The ways in which an integer kernel loses more than the rounding of its result.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shortcut {
    /// It adds the elements in an int32, which wraps.
    Int32Sum,
    /// It keeps the distance between two samples of an image with this many bits after the point.
    FixedStep { bits: u32 },
    /// It draws a curve as this many straight pieces, which span the operand's whole range.
    Table { pieces: usize },
    /// It draws a softmax's exponential as such pieces, down to `-reach`. What lies below counts as much as that.
    ExponentTable { pieces: usize, reach: f32 },
}
