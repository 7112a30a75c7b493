//! The runtimes that people ship, each as a table.

mod builtin_kernels;
mod fault;
mod tensorflow_2_21;
mod xnnpack;

pub use fault::Fault;

use crate::ir::Op;

/// The faults of every runtime's kernel for `op`.
pub fn faults(op: &Op) -> impl Iterator<Item = Fault> {
    [builtin_kernels::faults(op), xnnpack::faults(op), tensorflow_2_21::faults(op)].into_iter().flatten().copied()
}

pub fn has_fault(op: &Op, fault: Fault) -> bool {
    faults(op).any(|own| own == fault)
}
