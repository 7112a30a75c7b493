//! The ways in which a kernel departs from what its operator means, on some values or sizes only.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// It gives NaN for zero.
    NanAtZero,
    /// It may give NaN for a magnitude above this.
    NanAbove(f64),
    /// It is wrong above this, and for infinity.
    WrongAbove(f64),
    /// It is inexact from this magnitude on.
    InexactFrom(f64),
    /// It gives infinity from the first of these operands on, where the true result overflows at the second.
    OverflowsEarly(f64, f64),
    /// It gives the greatest float in place of an infinity.
    ClampsInfinity,
    /// It turns a NaN into a number, or spreads it to other elements.
    LosesNan,
    /// It gives -0 where TensorFlow gives +0.
    NegativeZeros,
    /// It adds its step over and over, where TensorFlow multiplies.
    Drifts,
    /// It reads only the low 32 bits of an index.
    CutsIndices,
    /// It counts the groups of channels once, when the file is loaded.
    FixesGroups,
    /// It fails, crashes or gives a wrong shape if an operand or the result is empty.
    FailsWhenEmpty,
    /// Where the operand is empty and the result is not, that is wrong or is left unwritten.
    WrongOfNothing,
    /// Python cannot read its result if that is empty, since the kernel allocates it while running.
    UnreadableWhenEmpty,
    /// Likewise, but only if its sizes are computed.
    UnreadableIfSizedLate,
    /// It fails on a carried tensor that grows from nothing, or shrinks to it.
    FailsToCarryEmpty,
    /// It checks the shapes in its subgraphs before it knows whether they will run.
    PreparesEarly,
    /// It crashes if a subgraph gives a tensor that follows from shapes and constants alone.
    CrashesOnEarlyResults,
    /// It leaves its last state in its operands, for the next call.
    KeepsState,
    /// Its result lies in its operand's memory, and the readers of that result are then overlooked.
    SharesMemory,
    /// It may write its result over one of this many first operands.
    Overwrites(usize),
    /// If it can tell that one operand holds a single number, the result has the other's shape.
    DropsBroadcast,
    /// It takes the zero point of this operand for 0.
    IgnoresZeroPoint(usize),
    /// It fails on quantized data that is negative.
    FailsOnNegativeIntegers,
    /// It may run as soon as its operands are ready, ahead of earlier operators.
    RunsOutOfOrder,
}
