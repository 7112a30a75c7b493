//! Feeds bytes to the reader that READER names. Any error will do; a panic, a hang or a huge allocation will not.
#![no_main]

use std::path::Path;
use std::sync::LazyLock;

use tf2lite::dump::Dump;
use tf2lite::import::{self, Selection};
use tf2lite::legalize::OpCatalog;

static READER: LazyLock<String> = LazyLock::new(|| std::env::var("READER").expect("set READER"));
static FOLDER: LazyLock<tempfile::TempDir> = LazyLock::new(|| tempfile::tempdir().unwrap());

fn read_model(path: &Path, selection: &Selection) {
    if let Ok(source) = import::load(path, selection, &OpCatalog) {
        drop(tf2lite::legalize::lower_model(&source));
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let path = FOLDER.path().join("weights.index");
    std::fs::write(&path, bytes).unwrap();
    match READER.as_str() {
        // Graphs as text or protobuf, and the MLIR bytecode inside them.
        "graph" => read_model(&path, &Selection::default()),
        "checkpoint" => {
            let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("../testdata/models/graph_and_checkpoint");
            let data = "weights.data-00000-of-00001";
            std::fs::copy(stored.join(data), FOLDER.path().join(data)).unwrap();
            let selection = Selection { outputs: vec!["y".into()], checkpoint: Some(path), ..Selection::default() };
            read_model(&stored.join("weights.meta"), &selection);
        }
        // A .tflite file or a dump.
        "converted" => drop(Dump::load(&path)),
        other => panic!("READER is `{other}`, and not graph, checkpoint or converted"),
    }
});
