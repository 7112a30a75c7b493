//! Holds lowerings against `eval` where examples are too few: across whole domains, and on random slices.

use anyhow::Result;
use num_complex::Complex32;

use crate::import::Attr;
use crate::ir::{Builder, Name, Type, Value};
use crate::kernels;
use crate::legalize::find;
use crate::tensor::Tensor;

/// The first output by `eval`, and by the lowering. Input 0 is lowered with the type `ty`, and the others as constants.
fn both_ways(name: &str, attrs: &[(Name, Attr)], inputs: &[Tensor], ty: Type) -> Result<[Tensor; 2]> {
    let (op, _) = find(name).expect("the op is in the table").bind(attrs)?;
    let mut b = Builder::default();
    let mut operands: Vec<Value> = inputs.iter().map(|input| b.constant(input.clone())).collect();
    operands[0] = b.input(ty);
    let outputs = op.lower(&mut b, &operands)?;
    let graph = b.finish(outputs.to_vec());

    // Emitting the graph again on a constant folds it.
    let mut b = Builder::default();
    let argument = b.constant(inputs[0].clone());
    let folded = b.replay(&graph, &[argument], &mut |b, node, inputs| b.emit_all(node.op.clone(), inputs))?[0];
    let lowered = b.required_constant(folded, "result")?;
    assert!(graph[graph.outputs[0]].admits(&lowered), "{lowered} does not have the type that was inferred");
    Ok([op.eval(inputs)?.remove(0), lowered])
}

/// Every magnitude, the neighbourhood of 1, and the values that are not numbers, with both signs.
fn whole_domain() -> Tensor {
    let magnitudes = (-1800..=1900).map(|at| 10f32.powf(at as f32 / 50.0));
    let near_one = (1..24).flat_map(|bits| [1.0 - 0.5f32.powi(bits), 1.0 + 0.5f32.powi(bits)]);
    let all = magnitudes.chain(near_one).chain([0.0, 2.0, 89.0, f32::MAX, f32::INFINITY, f32::NAN]);
    Tensor::vector(all.flat_map(|x| [x, -x]).collect())
}

#[test]
fn special_functions_are_near_float32_rounding() -> Result<()> {
    let x = whole_domain();
    // The gamma functions cross zero between the floats, so small results are held to an absolute error.
    let relative = "Expm1 Log1p Tan Atan Asin Acos Sinh Cosh Asinh Acosh Atanh Erfinv Softplus Softsign Selu";
    for (name, floor) in relative.split(' ').map(|name| (name, 1e-36)).chain([("Lgamma", 2.0), ("Digamma", 2.0)]) {
        let [exact, lowered] = both_ways(name, &[], std::slice::from_ref(&x), Type::fixed(x.dtype(), x.shape()))?;
        for (x, (want, got)) in x.to_floats()?.iter().zip(exact.to_floats()?.into_iter().zip(lowered.to_floats()?)) {
            let close = want.is_finite() && (got - want).abs() <= 8e-7 * want.abs().max(floor);
            assert!(close || got == want || got.is_nan() && want.is_nan(), "{name}({x:e}) is {want:e}, not {got:e}");
        }
    }
    Ok(())
}

#[test]
fn strided_slices_pick_the_same_elements() -> Result<()> {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let shape: Vec<usize> = (0..random.usize(2..5)).map(|_| random.usize(2..5)).collect();
        let x = Tensor::new(&shape[..], (0..shape.iter().product()).map(|at: usize| at as f32).collect());
        let sizes: Vec<i64> = shape.iter().map(|&size| if random.u8(..3) == 0 { -1 } else { size as i64 }).collect();
        let entries = random.usize(1..=shape.len());
        let mut draw =
            |choices: &[i64]| Tensor::vector((0..entries).map(|_| choices[random.usize(..choices.len())]).collect());
        let bounds = [draw(&[-2, -1, 0, 1]), draw(&[i64::MIN, -3, -1, 0, 2, i64::MAX]), draw(&[1, 1, 1, 1, 2, -1, -3])];
        let mut attrs: Vec<(Name, Attr)> = ["begin_mask", "end_mask", "new_axis_mask", "shrink_axis_mask"]
            .map(|mask| (mask.into(), Attr::Int(random.i64(0..16) & random.i64(0..16))))
            .into();
        attrs.push(("ellipsis_mask".into(), Attr::Int(1 << random.u32(..8))));
        let ty = Type::declared(x.dtype(), &sizes);
        let [exact, lowered] = both_ways("StridedSlice", &attrs, &[&[x], &bounds[..]].concat(), ty)?;
        assert_eq!(exact, lowered, "{sizes:?} {bounds:?} {attrs:?}");
    }
    Ok(())
}

#[test]
fn einstein_sums_agree_in_every_order_of_labels() -> Result<()> {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..500 {
        let terms: [String; 2] =
            std::array::from_fn(|_| (0..random.usize(..4)).map(|_| random.char('a'..='d')).collect());
        let mut output: Vec<char> =
            ('a'..='d').filter(|&label| terms.concat().contains(label) && random.bool()).collect();
        random.shuffle(&mut output);
        let equation = format!("{}->{}", terms.join(","), String::from_iter(output));
        let inputs = terms.map(|term| {
            let shape: Vec<usize> = term.bytes().map(|label| usize::from(label - b'a') + 2).collect();
            Tensor::new(&shape[..], (0..shape.iter().product()).map(|_: usize| f32::from(random.i8(-9..9))).collect())
        });
        let ty = Type::declared(inputs[0].dtype(), &vec![-1; inputs[0].rank()]);
        let [exact, lowered] =
            both_ways("Einsum", &[("equation".into(), Attr::Text(equation.clone().into()))], &inputs, ty)?;
        assert_eq!((exact.shape(), exact.to_floats()?), (lowered.shape(), lowered.to_floats()?), "{equation}");
    }
    Ok(())
}

#[test]
fn fourier_transforms_agree_by_builtin_by_table_and_by_convolution() -> Result<()> {
    let mut random = fastrand::Rng::with_seed(3);
    for length in [1, 2, 12, 16, 25, 1100] {
        let mut draw = || random.f32() - 0.5;
        let reals = Tensor::new([2, length], (0..2 * length).map(|_| draw()).collect());
        let complexes = Tensor::new([2, length], (0..2 * length).map(|_| Complex32::new(draw(), draw())).collect());
        let lengths = Tensor::vector(vec![length as i32]);
        let cases = [
            ("RFFT", vec![reals, lengths.clone()]),
            ("IRFFT", vec![complexes.clone(), lengths]),
            ("IFFT2D", vec![complexes]),
        ];
        for (name, inputs) in cases {
            let [exact, lowered] = both_ways(name, &[], &inputs, Type::fixed(inputs[0].dtype(), &[2, length]))?;
            let (exact, lowered) = (kernels::to_complexes(&exact)?, kernels::to_complexes(&lowered)?);
            let largest = exact.iter().map(|z| z.norm_sqr()).fold(0.0, f64::max);
            let close = exact.iter().zip(&lowered).all(|(want, got)| (want - got).norm_sqr() <= 1e-11 * largest);
            assert!(close && exact.len() == lowered.len(), "{name} of length {length}");
        }
    }
    Ok(())
}

#[test]
fn suppression_keeps_the_same_boxes_among_ties_repeats_and_exact_limits() -> Result<()> {
    let mut random = fastrand::Rng::with_seed(4);
    for limit in [0.0, 0.25, 0.5, 1.0f32] {
        let mut draw = |count: usize| (0..count).map(|_| f32::from(random.u8(..4))).collect::<Vec<f32>>();
        let inputs =
            [Tensor::new([60, 4], draw(240)), Tensor::vector(draw(60)), Tensor::scalar(50), Tensor::scalar(limit)];
        let [exact, lowered] =
            both_ways("NonMaxSuppressionV2", &[], &inputs, Type::declared(inputs[0].dtype(), &[-1, 4]))?;
        assert_eq!(exact, lowered, "at a limit of {limit}");
    }
    Ok(())
}

#[test]
fn bands_of_diagonals_are_packed_alike_in_every_alignment() -> Result<()> {
    let x = Tensor::new([2, 4, 5], (0..40).collect());
    for align in ["LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT"] {
        for band in [[-2, 3], [1, 3], [-3, -1], [2, 2]] {
            let attrs = [("align".into(), Attr::Text(align.into()))];
            let (band, open) = (Tensor::vector(band.to_vec()), Type::declared(x.dtype(), &[-1; 3]));
            let [packed, lowered] =
                both_ways("MatrixDiagPartV3", &attrs, &[x.clone(), band.clone(), Tensor::scalar(-1)], open.clone())?;
            assert_eq!(packed, lowered, "{align} {band:?}");
            let blank = Tensor::zeros(x.dtype(), x.shape())?;
            let [exact, lowered] = both_ways("MatrixSetDiagV3", &attrs, &[blank, packed, band.clone()], open)?;
            assert_eq!(exact, lowered, "{align} {band:?}");
        }
    }
    Ok(())
}
