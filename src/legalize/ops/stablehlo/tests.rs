//! Damaged modules. The sound ones are held against TensorFlow's answers elsewhere.

use std::path::Path;

use anyhow::Result;

use crate::import::source_of_module;
use crate::ir::Model;
use crate::legalize::lower_model;

/// It normalizes a matrix, and then sums its rows or multiplies it by a vector.
fn stored() -> Vec<u8> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata/models/stablehlo_versions");
    std::fs::read(folder.join("1.13.0.mlirbc")).unwrap()
}

fn lowered(module: Vec<u8>) -> Result<Model> {
    lower_model(&source_of_module(&module.into())?)
}

#[test]
fn an_unknown_region_is_refused() {
    let mut module = stored();
    let at = memchr::memmem::find(&module, b"add_v1").unwrap();
    module[at..][..3].copy_from_slice(b"xor");
    let error = lowered(module).unwrap_err().to_string();
    assert!(error.contains("the region of this `stablehlo.reduce` is not supported"), "{error}");
}

#[test]
fn damaged_bytecode_gives_an_error_or_a_valid_graph() {
    let module = stored();
    lowered(module.clone()).unwrap();
    for at in 0..module.len() {
        for byte in [0, module[at].wrapping_add(2), module[at].wrapping_sub(2)] {
            let mut damaged = module.clone();
            damaged[at] = byte;
            let is_valid = |model: Model| model.graphs().iter().all(|graph| graph.validate().is_ok());
            assert!(lowered(damaged).ok().is_none_or(is_valid), "{byte} at {at}");
        }
    }
}
