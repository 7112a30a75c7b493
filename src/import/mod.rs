//! Files to graphs.

mod graph;

pub use graph::{Attr, Catalog, Edge, Graph, Node, Selection, Signature, Source};
