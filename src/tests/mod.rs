//! Tests that span the modules.

mod op_table;
mod random_graphs;
