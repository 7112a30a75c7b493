use std::io::{Cursor, Write};

use prost::Message;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::*;
use crate::import::checkpoint::tests::Writer;
use crate::import::proto::{Described, GraphDef, MetaGraphDef, SavedModel};
use crate::tensor::Tensor;

const LISTING: &str = "x = Placeholder; y = Neg x -> y";

fn negation() -> String {
    graph("x = Placeholder; y = Neg x", &[])
}

fn binary<M: Described + Message + Default>(text: &str) -> Vec<u8> {
    text::parse::<M>(text.as_bytes(), Path::new("test")).unwrap().encode_to_vec()
}

fn zipped(method: CompressionMethod, entries: &[(String, Vec<u8>)]) -> Vec<u8> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, contents) in entries {
        zip.start_file(name.as_str(), SimpleFileOptions::default().compression_method(method)).unwrap();
        zip.write_all(contents).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

#[test]
fn the_form_is_told_by_content() {
    let meta = format!("meta_info_def {{ tags: 'serve' }} graph_def {{ {} }}", negation());
    let saved = format!("saved_model_schema_version: 1 meta_graphs {{ {meta} }}");
    for contents in [
        binary::<GraphDef>(&negation()),
        binary::<MetaGraphDef>(&meta),
        binary::<SavedModel>(&saved),
        binary::<SavedModel>(&saved_model(&negation(), &[])),
        format!("\u{feff}\n\n{}", negation()).replace('\n', "\r\n").into(),
        meta.into(),
        saved.into(),
    ] {
        assert_eq!(listing(load_contents(contents, &Selection::default())), LISTING);
    }
}

#[test]
fn other_files_are_called_what_they_are() {
    let utf16: Vec<u8> = negation().encode_utf16().flat_map(u16::to_le_bytes).collect();
    let archive = |name: &str| zipped(CompressionMethod::Stored, &[(name.into(), negation().into())]);
    for (contents, expected) in [
        (&b""[..], "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"),
        (b"\x1c\0\0\0TFL3\0\0", ".tflite file"),
        (b"\x08\x07\x12\x02tf\x3a\x02\x12\x00\x42\x02\x10\x0d", "ONNX"),
        (b"\x89HDF\r\n\x1a\n", ".export("),
        (&archive("model.weights.h5"), "Keras .keras file"),
        (&archive("notes.txt"), "no saved_model.pb"),
        (&archive("../saved_model.pb"), "outside itself"),
        (&archive("saved_model.pb")[..100], "cut short"),
        (&binary::<GraphDef>(&negation())[..20], "cut short"),
        (&utf16, "UTF-16"),
        (b"{\"modelTopology\": {}}", "not a TensorFlow graph"),
    ] {
        assert_refused(load_contents(contents, &Selection::default()), expected);
    }
}

#[test]
fn tags_match_as_a_set_and_default_to_serve() {
    let tagged = |tags, op| {
        saved_model(
            &graph(&format!("x = Placeholder; y = {op} x"), &[]),
            &[format!("meta_info_def {{ tags: {tags} }}")],
        )
    };
    let text = tagged("['serve', 'gpu']", "Exp") + &tagged("'serve'", "Neg");
    let with = |tags| load_contents(&text, &Selection { tags: Some(words(tags)), ..Selection::default() });
    assert_eq!(listing(load_contents(&text, &Selection::default())), LISTING);
    assert!(listing(with("gpu serve")).contains("Exp"));
    assert_refused(with("gpu"), "the tags `gpu,serve`, `serve`");
}

#[test]
fn a_folder_and_its_zip_agree_and_list_the_files_read() {
    let folder = tempfile::tempdir().unwrap();
    let (root, value) = (folder.path(), Tensor::vector(vec![1f32, 2.0]));
    Writer::default().add("v", &value).write(&root.join("m/variables/variables"));
    fs::write(root.join("m/saved_model.pbtxt"), saved_model(&graph("v = VariableV2; y = Neg v", &[]), &[])).unwrap();
    let names = ["m/saved_model.pbtxt", "m/variables/variables.index", "m/variables/variables.data-00000-of-00002"];
    let check = |model: &str, read: &[&str]| {
        let source = load_path(&root.join(model), &Selection::default()).unwrap();
        assert_eq!(source.signatures[0].graph.nodes[0].attrs[0].1, Attr::Tensor(value.clone()));
        assert_eq!(source.files, read.iter().map(|name| root.join(name)).collect::<Vec<_>>());
    };
    check("m", &names);
    let entries = names.map(|name| (name.to_owned(), fs::read(root.join(name)).unwrap()));
    for (name, method) in [("a.zip", CompressionMethod::Stored), ("b.zip", CompressionMethod::Deflated)] {
        fs::write(root.join(name), zipped(method, &entries)).unwrap();
        check(name, &[name]);
    }
    assert_refused(load_path(root, &Selection::default()), "the SavedModels inside it are");
}

#[test]
fn an_archive_may_not_expand_without_bound() {
    let archive = zipped(CompressionMethod::Deflated, &[("saved_model.pb".into(), vec![b' '; 10_000])]);
    let stating = |size: u32| {
        let at = memchr::memmem::rfind(&archive, &10_000u32.to_le_bytes()).unwrap();
        load_contents([&archive[..at], &size.to_le_bytes(), &archive[at + 4..]].concat(), &Selection::default())
    };
    assert_refused(stating(1 << 31), "the limit for its size");
    assert_refused(stating(100), "cannot unpack");
}

#[test]
fn damage_anywhere_gives_a_graph_or_a_diagnostic() {
    let functions = [function("f", "a", "k = TopKV2 a; i = Identity k:indices:0", "i:output:0 a")];
    let lines = "x = Placeholder; c = f x; y = If c:1 c then_branch=f else_branch=f";
    let text = saved_model(&graph(lines, &functions), &[signature("serving_default", "x=x:0", "y=y:0")]);
    let (mut random, mut refused) = (fastrand::Rng::with_seed(2), 0);
    for intact in [binary::<SavedModel>(&text), text.into()] {
        for _ in 0..300 {
            let mut damaged = intact.clone();
            damaged[random.usize(..intact.len())] = intact[random.usize(..intact.len())];
            match load_contents(damaged, &Selection::default()) {
                Ok(source) => source
                    .signatures
                    .iter()
                    .flat_map(|s| s.graph.nodes.iter().enumerate())
                    .for_each(|(at, node)| assert!(node.inputs.iter().all(|edge| edge.node < at))),
                Err(error) => refused += usize::from(error.starts_with("error[")),
            }
        }
    }
    assert!(refused > 200);
}
