//! The intermediate representation: graphs of TFLite's builtin operators and a few internal ones.

pub mod analysis;
mod builder;
mod builtins;
mod constant;
mod dim;
mod elements;
mod formula;
mod graph;
pub mod pattern;
mod shorthand;
mod subgraph;
mod types;

pub use builder::Builder;
pub use builtins::*;
pub use constant::Constant;
pub use dim::Dim;
pub use formula::{Operand, Term};
pub use graph::{Graph, Model, Name, Node, Port, Signature, Value, Values};
pub use shorthand::matrix_swap;
pub use subgraph::{Part, Subgraph};
pub use types::{Elements, Facts, Type, broadcast_shapes};
