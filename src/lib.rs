//! Converts TensorFlow GraphDefs and SavedModels to `.tflite`, and checks each result by running it.
//!
//! ```
//! use tf2lite::{Converter, Options, Verdict};
//!
//! let mut options = Options::default();
//! options.reading.shape.push(("image".into(), vec![1, 16, 16, 3]));
//! let (file, report) = Converter::new("testdata/models/convnet/model", options).to_bytes()?;
//!
//! assert_eq!(&file[4..8], b"TFL3");
//! assert!(matches!(report.checks[0].verdict, Verdict::Verified { .. }));
//! println!("{report}");
//! # Ok::<(), tf2lite::Error>(())
//! ```
//!
//! A result that differs from the model is an [`Error`], and is neither returned nor written. The library prints nothing,
//! installs no signal handler and never exits. It works on rayon's current thread pool, and maps the model's files, which must
//! not change meanwhile.

#[doc(hidden)]
pub mod cli;
mod converter;
mod diagnostic;
mod dump;
mod engine;
mod export;
mod import;
mod ir;
mod kernels;
mod legalize;
mod optimize;
mod progress;
mod quantize;
mod rewrite;
mod runtimes;
mod tensor;
#[cfg(test)]
mod tests;
mod tflite;
mod verify;

pub use converter::{
    Converter, Devices, Error, ErrorKind, InputType, IoType, Options, Quantizing, Reading, Report, Verifying,
};
pub use diagnostic::Diagnostic;
pub use engine::Precision;
pub use quantize::Mode;
pub use runtimes::Device;
pub use verify::{Check, Layer, Verdict};

/// What the fuzzer and the engines' benchmark reach into. It changes freely.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    pub use crate::converter::pipeline::translate;
    pub use crate::dump::{Difference, Dump, dot};
    pub use crate::engine::Device;
    #[cfg(fuzzing)]
    pub use crate::import::source_of_module;
    pub use crate::import::{Selection, Source, outline};
    pub use crate::ir::{Graph, Type};
    pub use crate::legalize::{OpCatalog, load};
    pub use crate::progress::Progress;
    pub use crate::runtimes::Target;
    pub use crate::tensor::Tensor;
    pub use crate::tensor::npz::Arrays;
    pub use crate::tflite::{load as load_tflite, read_part};
}
