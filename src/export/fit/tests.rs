//! A fitted graph must keep the limits and give the answers of the graph that it came from.

use super::*;
use crate::ir::{Type, tfl};
use crate::kernels;
use crate::tensor::DType::*;
use crate::tensor::Tensor;

fn run(graph: &Graph, arguments: &[Tensor]) -> Vec<Tensor> {
    let mut values: rustc_hash::FxHashMap<Value, Tensor> =
        graph.inputs.iter().copied().zip(arguments.to_vec()).collect();
    for node in graph.nodes() {
        let inputs: Vec<Tensor> =
            node.inputs.iter().map(|v| graph[*v].tensor().unwrap_or_else(|| &values[v]).clone()).collect();
        values.extend(node.outputs.iter().copied().zip(node.op.semantics().run(&inputs).unwrap()));
    }
    graph.outputs.iter().map(|output| values[output].clone()).collect()
}

/// With `open`, every size above 1 is left open.
fn graph_of(arguments: &[Tensor], open: bool, build: &dyn Fn(&mut Builder, &[Value]) -> Result<Value>) -> Graph {
    let mut b = Builder::default();
    let sizes =
        |x: &Tensor| x.shape().iter().map(|&size| if open && size > 1 { -1 } else { size as i64 }).collect::<Vec<_>>();
    let inputs: Vec<Value> = arguments.iter().map(|x| b.input(Type::declared(x.dtype(), &sizes(x)))).collect();
    let output = build(&mut b, &inputs).unwrap();
    b.finish(vec![output])
}

fn assert_fits_exactly(arguments: &[Tensor], build: impl Fn(&mut Builder, &[Value]) -> Result<Value>) {
    for open in [false, true] {
        let graph = graph_of(arguments, open, &build);
        assert!(check(&graph, Target::CPU).is_err(), "nothing to fit in\n{graph}");
        let fitted = fit(graph.clone(), Target::CPU).unwrap();
        check(&fitted, Target::CPU).unwrap();
        assert_eq!(run(&fitted, arguments), run(&graph, arguments), "{fitted}");
    }
}

fn counting(dtype: DType, shape: &[usize]) -> Tensor {
    kernels::from_ints(dtype, shape, (1..=shape.iter().product::<usize>() as i64).map(|n| n * 7 % 251).collect())
        .unwrap()
}

fn names(graph: &Graph) -> Vec<&str> {
    graph.nodes().iter().map(|node| node.op.name()).collect()
}

#[test]
fn broadcasts_of_high_rank_merge_or_stretch_their_axes() {
    for (a, b) in [(&[2, 3, 1, 1, 2, 2][..], &[2, 3, 2, 2][..]), (&[2, 1, 3, 1, 2, 1, 2], &[3, 1, 2, 1, 2, 1])] {
        assert_fits_exactly(&[counting(F32, a), counting(F32, b)], |b, x| b.emit(tfl::Less {}, x));
    }
    let matrices = [counting(F32, &[2, 1, 2, 1, 2, 3]), counting(F32, &[3, 1, 2, 3, 2])];
    assert_fits_exactly(&matrices, |b, x| b.emit(tfl::BatchMatMul::default(), x));
}

#[test]
fn moves_of_high_rank_go_in_steps() {
    let x = [counting(I32, &[2, 3, 2, 1, 2, 2, 3, 2, 2])];
    assert_fits_exactly(&x, |b, x| b.transpose(x[0], &[8, 1, 6, 3, 0, 4, 2, 7, 5]));
    assert_fits_exactly(&x, |b, x| {
        b.pad(x[0], &[[1, 0], [0, 0], [0, 1], [0, 0], [0, 0], [0, 0], [0, 2], [0, 0], [0, 0]])
    });
    assert_fits_exactly(&x, |b, x| b.narrow(x[0], 6, 1, 2));
    assert_fits_exactly(&x, |b, x| b.with_ints(tfl::ReverseV2 {}, x[0], [-1, 1, 2]));
    assert_fits_exactly(&x, |b, x| {
        let operands = [x[0], b.ints([1; 9])?, b.ints([0; 9])?, b.ints([1, -1, 1, 1, 1, 1, -2, 1, 1])?];
        let op =
            tfl::StridedSlice { begin_mask: 0b1001000, end_mask: 0o777, shrink_mask: 0b10000100, ..Default::default() };
        b.emit(op, operands)
    });
}

#[test]
fn narrow_integers_wrap_and_other_types_move_unchanged() {
    assert_fits_exactly(&[counting(U8, &[40]), counting(U8, &[40])], |b, x| b.mul(x[0], x[1]));
    let exact = Tensor::vector(vec![0.1f64, 1e300]);
    assert_fits_exactly(&[exact], |b, x| b.concat(&[x[0], x[0]], 0));
    let words = Tensor::new([2, 2], [b"a", b"b", b"c", b"d"].map(|text| crate::tensor::StringId::new(text)).to_vec());
    assert_fits_exactly(&[words], |b, x| b.transpose(x[0], &[1, 0]));
}

#[test]
fn int64_arithmetic_stays_exact() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut draw = |edges: &[i64]| -> Vec<i64> {
        (0..60).map(|_| rng.i64(..) >> rng.u32(..63) | 1).chain(edges.iter().copied()).collect()
    };
    let (x, y) = (draw(&[i64::MIN + 1, i64::MAX, 0, 6]), draw(&[1, -1, 2, 3, i64::MAX, i64::MIN]));
    let pair = [Tensor::new([x.len(), 1], x), Tensor::vector(y)];
    for op in [tfl::FloorDiv {}.into(), tfl::Div::default().into(), Op::from(tfl::BitwiseXor {})] {
        assert_fits_exactly(&pair, |b, x| b.emit(op.clone(), x));
    }
    assert_fits_exactly(&pair[..1], |b, x| b.with_ints(tfl::ArgMin { output_type: I32 }, x[0], [0]));
    let labelled = [counting(I64, &[4, 2]), Tensor::vector(vec![2i64, -(1 << 32), 0, 2])];
    for op in [tfl::UnsortedSegmentSum {}.into(), Op::from(tfl::UnsortedSegmentMax {})] {
        assert_fits_exactly(&labelled, |b, x| b.int(3).and_then(|count| b.emit(op.clone(), [x[0], x[1], count])));
    }
}

#[test]
fn float16_is_rounded_only_where_the_model_casts() {
    let graph = graph_of(&[counting(F32, &[2, 2])], false, &|b, x| {
        b.formula([x[0]], |[x]| (x.cast(F16).exp().reshape(&[4]) + 1.0).cast(F32))
    });
    assert_eq!(widened_dtypes(&[&graph], Target::CPU), [F16]);
    assert_eq!(names(&fit(graph, Target::CPU).unwrap()), ["CAST", "CAST", "EXP", "RESHAPE", "ADD"]);
}

#[test]
fn what_cannot_fit_names_its_node() {
    let graph = graph_of(&[counting(U64, &[2])], false, &|b, x| {
        b.set_origin("compare".into());
        b.emit(tfl::Less {}, [x[0], x[0]])
    });
    let message = fit(graph, Target::CPU).unwrap_err().to_string();
    assert!(message.contains("compare") && message.contains("uint64"), "{message}");
}

#[test]
fn a_view_of_a_tensor_that_is_read_again_is_copied_before_it_is_overwritten() {
    let fitted = |is_read_again: bool| {
        let graph = graph_of(&[counting(F32, &[2, 3])], false, &|b, x| {
            b.formula([x[0]], |[x]| {
                let in_place = x.exp() * 2.0;
                let result = (in_place.reshape(&[6]) + 1.0).tanh().reshape(&[2, 3]);
                if is_read_again { result.max(in_place) } else { result }
            })
        });
        names(&fit(graph, Target::CPU).unwrap())[..5].join(" ")
    };
    assert_eq!(fitted(true), "EXP MUL RESHAPE MAXIMUM ADD");
    assert_eq!(fitted(false), "EXP MUL RESHAPE ADD TANH");
}

#[test]
fn a_mask_of_lengths_gets_the_one_form_that_the_gpu_compares_rightly() {
    let lengths = [Tensor::new([2, 2, 1], vec![0, 1, 2, 3])];
    let graph = graph_of(&lengths, false, &|b, x| b.ints(0..3).and_then(|places| b.emit(tfl::Less {}, [places, x[0]])));
    let adapted = gpu::adapt(graph.clone(), Target::GPU).unwrap();
    let comparison = adapted.producer(adapted.outputs[0]).unwrap();
    assert_eq!(comparison.op.name(), "GREATER");
    assert_eq!(adapted[comparison.inputs[1]].sizes(), [1, 1, 3]);
    assert_eq!(run(&adapted, &lengths), run(&graph, &lengths));
}
