//! The `.tflite` format: its tables, its reader and its writer.

mod names;
mod read;
mod schema;
mod write;

pub use names::unnumbered;
pub use read::{Placement, blame, is_tflite, layouts, load, read, read_part};
pub use write::write;
