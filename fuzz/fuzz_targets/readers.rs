//! Feeds bytes to the reader that READER names, and what it reads to the stages after it.
//! Any error will do; a panic, a hang or a huge allocation will not.
#![no_main]

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs};

use bytes::Bytes;
use prost::encoding::decode_varint;
use tf2lite::internals::{
    self, Device, Difference, Dump, Graph, OpCatalog, Progress, Selection, Source, Target, Tensor, Type, dot,
};

static READER: LazyLock<String> = LazyLock::new(|| env::var("READER").expect("set READER"));
static FOLDER: LazyLock<tempfile::TempDir> = LazyLock::new(|| tempfile::tempdir().unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| match READER.as_str() {
    "pbtxt" | "pb" => graph(bytes),
    "checkpoint" => checkpoint(bytes),
    "mlir" => internals::source_of_module(&Bytes::copy_from_slice(bytes)).into_iter().for_each(translate),
    "tflite" => converted(bytes),
    "dump" => dump(bytes),
    other => panic!("READER is `{other}`, and not pbtxt, pb, checkpoint, mlir, tflite or dump"),
});

// Changes to single bytes seldom give an extreme number, or put one name in the place of another.
libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    const EXTREMES: [i64; 14] =
        [0, 1, 2, 3, -1, -2, 33, 1 << 16, 1 << 30, i32::MAX as i64, i32::MIN as i64, 1 << 32, i64::MAX, i64::MIN];
    let mut random = fastrand::Rng::with_seed(seed.into());
    let number = EXTREMES[random.usize(..EXTREMES.len())];
    match READER.as_str() {
        "pbtxt" if random.bool() => {
            let text = with_another_value(&String::from_utf8_lossy(&data[..size]), number, &mut random);
            let size = text.len().min(most);
            data[..size].copy_from_slice(&text.as_bytes()[..size]);
            size
        }
        "tflite" if size >= 4 && random.bool() => {
            data.as_chunks_mut().0[random.usize(..size / 4)] = (number as i32).to_le_bytes();
            size
        }
        _ => libfuzzer_sys::fuzzer_mutate(data, size, most),
    }
});

/// Gives one field `number` if it holds an integer, and else the value of another field of its name.
fn with_another_value(text: &str, number: i64, random: &mut fastrand::Rng) -> String {
    let (mut words, number): (Vec<&str>, _) = (text.split(' ').collect(), number.to_string());
    let values: Vec<usize> = (1..words.len()).filter(|&at| words[at - 1].ends_with(':')).collect();
    if let Some(&at) = random.choice(&values) {
        let alike: Vec<&str> =
            values.iter().filter(|&&it| words[it - 1] == words[at - 1]).map(|&it| words[it]).collect();
        words[at] = if words[at].parse::<i64>().is_ok() { &number } else { alike[random.usize(..alike.len())] };
    }
    words.join(" ")
}

fn stored(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../testdata").join(path)
}

fn written(name: &str, bytes: &[u8]) -> PathBuf {
    let path = FOLDER.path().join(name);
    fs::write(&path, bytes).unwrap();
    path
}

fn translate(source: Source) {
    drop(internals::translate(&source, Target::CPU, None, &Progress::default()));
}

fn graph(bytes: &[u8]) {
    let (path, selection) = (written("model", bytes), Selection::default());
    if internals::outline(&path, &selection, &OpCatalog).is_ok() {
        internals::load(&path, &selection).into_iter().for_each(translate);
    }
}

/// The bytes are an index. Checksums would turn away nearly every change, so they are put right or not checked.
fn checkpoint(bytes: &[u8]) {
    static MODEL: LazyLock<PathBuf> = LazyLock::new(|| {
        let data = "weights.data-00000-of-00001";
        written(data, &fs::read(stored("models/graph_and_checkpoint").join(data)).unwrap());
        stored("models/graph_and_checkpoint/weights.meta")
    });
    let mut index = bytes.to_vec();
    seal_blocks(&mut index);
    let checkpoint = Some(written("weights.index", &index));
    let selection = Selection { outputs: vec!["y".into()], checkpoint, skips_checksums: true, ..Selection::default() };
    internals::load(&MODEL, &selection).into_iter().for_each(translate);
}

fn seal_blocks(index: &mut [u8]) -> Option<()> {
    fn numbers<const N: usize>(bytes: &mut &[u8]) -> [usize; N] {
        [(); N].map(|()| decode_varint(bytes).unwrap_or(0) as u32 as usize)
    }
    let [_, _, offset, size] = numbers(&mut &index.last_chunk::<48>()?[..]);
    let mut blocks = vec![[offset, size]];
    let mut entries = index.get(offset..offset + size)?;
    while let [_, key, value @ (1..)] = numbers(&mut entries) {
        blocks.push(numbers(&mut entries.split_off(..key + value).map_or(&[][..], |entry| &entry[key..])));
    }
    for [offset, size] in blocks.into_iter().rev().take(64) {
        let (block, checksum) = index.get_mut(offset..offset + size + 5)?.split_last_chunk_mut()?;
        *checksum = crc32c::crc32c(block).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes();
    }
    Some(())
}

fn converted(bytes: &[u8]) {
    let file = Bytes::copy_from_slice(bytes);
    let Ok((model, _)) = internals::read_part(&file, &[]) else { return };
    drop(dot(&model));
    let listed = || Dump::of(&file, &[]).unwrap();
    let parsed = Dump::load(&written("dump", listed().into_text().as_bytes())).unwrap();
    assert!(Difference::between(parsed, listed()).is_empty(), "a file differs from its own dump");
    for signature in model.signatures.iter().filter(|signature| is_quick(&signature.graph)) {
        let graph = &signature.graph;
        let zeros = |&input| Tensor::zeros(graph[input].dtype, &sizes(&graph[input]));
        if let Ok(inputs) = graph.inputs.iter().map(zeros).collect::<Result<Vec<_>, _>>() {
            drop(Device::Cpu.engine().unwrap().call(graph, &inputs, None));
        }
    }
}

fn sizes(ty: &Type) -> Vec<usize> {
    ty.sizes().iter().map(|size| size.unsigned_abs() as usize).collect()
}

/// A sound file may take any time to run, if it has a loop or large tensors.
fn is_quick(graph: &Graph) -> bool {
    graph.with_subgraphs().into_iter().all(|graph| {
        let mut values = graph.inputs.iter().chain(graph.nodes().iter().flat_map(|node| &node.outputs));
        values.all(|&value| sizes(&graph[value]).iter().product::<usize>() <= 1 << 14)
            && graph.nodes().iter().all(|node| node.op.name() != "WHILE")
    })
}

fn dump(bytes: &[u8]) {
    let Ok(parsed) = Dump::load(&written("dump", bytes)) else { return };
    let other = Dump::load(&stored("dumps/convnet.v1.golden")).unwrap();
    drop(Difference::between(other, parsed).to_string());
}
