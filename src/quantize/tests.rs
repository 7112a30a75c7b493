//! Quantization is part of a tensor's type, so other passes may follow it.

use std::path::Path;

use super::*;
use crate::engine::Device;
use crate::import::Selection;
use crate::ir::{Builder, Type, tfl};
use crate::kernels::{self, Quantization};

fn quantized_convnet(options: &Options) -> Graph {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata/models/convnet/model");
    let source = crate::legalize::load(&path, &Selection::default()).unwrap();
    let progress = Progress::default();
    let mut model = crate::converter::pipeline::translate(&source, Target::CPU, Some(options), &progress).unwrap().0;
    quantize(&mut model, options, Target::CPU, &progress).unwrap();
    model.signatures.remove(0).graph
}

#[test]
fn passes_keep_the_scales_and_answers_of_a_quantized_graph() {
    let image = kernels::from_floats(DType::F32, &[1, 16, 16, 3], (0..768).map(|at| f64::from(at).sin()).collect());
    let image = [image.unwrap()];
    let answers = |graph: &Graph| Device::Cpu.engine().unwrap().call(graph, &image, None).unwrap();
    let operators = |graph: &Graph| {
        Vec::from_iter(graph.nodes().iter().map(|node| (node.op.name(), graph[node.outputs[0]].quantization.clone())))
    };
    for mode in [Mode::Fp16, Mode::Dynamic, Mode::Int8, Mode::Int16] {
        let default_range = mode.integers().map(|_| [-4.0, 4.0]);
        let graph = quantized_convnet(&Options { default_range, ..Options::new(mode) });
        let optimized = crate::optimize::optimize_graph(graph.clone(), Target::CPU).unwrap();
        let fitted = crate::export::fit::fit(optimized, Target::CPU).unwrap();
        assert_eq!(operators(&fitted), operators(&graph), "{mode:?}");
        assert_eq!(answers(&fitted), answers(&graph), "{mode:?}");
    }
}

#[test]
fn moves_of_integers_are_simplified_and_arithmetic_needs_a_scale() {
    let mut b = Builder::default();
    let quantization = Some(Quantization::uniform(0.5, 3).into());
    let x = b.input(Type { quantization, ..Type::fixed(DType::I8, &[2, 3]) });
    assert!(b.add(x, x).unwrap_err().to_string().contains("must be given its scale"));
    let flat = b.reshape(x, &[6]).unwrap();
    let column = b.reshape(flat, &[6, 1]).unwrap();
    assert_eq!(b[column].quantization, b[x].quantization);
    let reals = b.emit(tfl::Dequantize {}, [column]).unwrap();
    let optimized = crate::optimize::optimize_graph(b.finish(vec![reals]), Target::CPU).unwrap();
    assert_eq!(Vec::from_iter(optimized.nodes().iter().map(|node| node.op.name())), ["RESHAPE", "DEQUANTIZE"]);
}
