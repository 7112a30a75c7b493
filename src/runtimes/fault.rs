//! The ways in which a kernel departs from what its operator means, on some values or sizes only.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// It gives NaN for zero.
    NanAtZero,
    /// It gives NaN from about 1e27 on.
    NanWhenHuge,
    /// It is wrong for infinity, and for the greatest floats.
    WrongAtInfinity,
    /// It is inexact from about 1e8 on.
    InexactWhenLarge,
    /// It gives infinity for operands from 88.38 on, where the true result overflows at 88.72.
    OverflowsEarly,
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
    /// It may run as soon as its operands are ready, ahead of earlier operators.
    RunsOutOfOrder,
}
