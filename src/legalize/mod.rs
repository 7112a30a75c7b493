//! TensorFlow's ops: what each one means, and how it becomes TFLite operators.

mod attrs;
mod faults;
mod flow;
mod foreign;
mod gradients;
mod load;
mod lower;
mod op;
mod ops;
mod registry;
mod structure;

pub use attrs::{Attrs, DeclaredShape};
pub use load::{OpCatalog, load};
pub use lower::lower_model;
pub use op::{Op, Repeated, TfOp, no_attrs, operands};
#[cfg(test)]
pub use ops::FAMILIES;
pub use registry::find;
pub use structure::{ListAction, ListOp, Lookup, Role, Structure, Variable};
