//! Makes seeded inputs for a graph. Each style is another guess at what the model accepts and responds to.

use anyhow::Result;
use fastrand::Rng;

use super::hints::{self, Hint, LEAST_OPEN_SIZE};
use crate::ir::{Graph, Type};
use crate::kernels;
use crate::tensor::{DType, StringId, Tensor, element_count};

#[derive(Clone, Copy)]
struct Style {
    floats: (f64, f64),
    ints: (i64, i64),
    /// The size of an open first axis, and of other open axes.
    open: (i64, i64),
    follows_hints: bool,
}

const fn style(floats: (f64, f64), ints: (i64, i64), open: (i64, i64), follows_hints: bool) -> Style {
    Style { floats, ints, open, follows_hints }
}

const STYLES: &[Style] = &[
    style((-2.0, 2.0), (-9, 9), (LEAST_OPEN_SIZE, 6), true),
    style((0.05, 1.0), (1, 3), (3, 3), true),
    style((0.0, 255.0), (0, 1), (LEAST_OPEN_SIZE, 64), true),
    style((-1.0, 1.0), (1, 1), (4, 4), false),
    style((1.0, 8.0), (0, 0), (12, 12), false),
    style((-8.0, 8.0), (0, 200), (1, 16), true),
    style((0.05, 1.0), (2, 2), (1, 224), true),
    style((-1.0, 1.0), (0, 1), (1, 1), false),
];

/// A first few that between them reach past the bends of the usual activations, and overflow no float16.
pub const VARIED_STYLES: [usize; 6] = [0, 5, 1, 0, 5, 1];
pub const STYLE_COUNT: usize = STYLES.len();

pub struct InputMaker {
    inputs: Vec<(Type, Hint)>,
    /// Strings that the graph holds, which its inputs are likely to be compared with.
    words: Vec<StringId>,
    rng: Rng,
}

impl InputMaker {
    /// `types` are the source model's, in the order of `graph`'s inputs.
    pub fn new(graph: &Graph, types: &[Type]) -> Self {
        let constants = graph
            .with_subgraphs()
            .into_iter()
            .flat_map(|graph| graph.nodes().iter().flat_map(|node| &node.inputs).map(|&input| &graph[input]));
        let strings =
            constants.filter(|facts| facts.dtype == DType::Str).filter_map(|facts| facts.tensor()?.values().ok());
        let mut words: Vec<StringId> = strings.flat_map(|ids| ids.into_owned()).take(64).collect();
        words.extend([&b"a"[..], b"12", b""].map(StringId::new));
        Self { inputs: types.iter().cloned().zip(hints::for_inputs(graph)).collect(), words, rng: Rng::with_seed(0) }
    }

    /// New values on every call, in shapes that depend on the style alone.
    pub fn make(&mut self, style: usize) -> Result<Vec<Tensor>> {
        let style = STYLES[style];
        let make = |(ty, hint): &(Type, Hint)| {
            let open = |axis: usize| {
                if axis == 0 {
                    style.open.0
                } else if axis == 3 && ty.rank() == 4 {
                    3
                } else {
                    style.open.1
                }
            };
            let shape: Vec<usize> =
                ty.shape.iter().enumerate().map(|(axis, dim)| dim.known().unwrap_or(open(axis)) as usize).collect();
            let hint = if style.follows_hints { *hint } else { Hint::Any };
            fill(ty.dtype, &shape, hint, style, &self.words, &mut self.rng)
        };
        self.inputs.iter().map(make).collect()
    }
}

fn fill(dtype: DType, shape: &[usize], hint: Hint, style: Style, words: &[StringId], rng: &mut Rng) -> Result<Tensor> {
    let positions = 0..element_count(shape)? as i64;
    let (low, high) = match hint {
        Hint::Pixels => (0.0, 255.0),
        Hint::Positive => (style.floats.0.max(0.05), style.floats.1),
        _ => style.floats,
    };
    let float = |rng: &mut Rng| low + (high - low) * rng.f64();
    let int = |at: i64, rng: &mut Rng| match hint {
        Hint::Any if dtype == DType::U8 && style.follows_hints => rng.i64(0..=255),
        Hint::Any if dtype.integer_range().is_some_and(|range| range.0 == 0) => {
            rng.i64(style.ints.0.max(0)..=style.ints.1)
        }
        Hint::Any => rng.i64(style.ints.0..=style.ints.1),
        Hint::Pixels => rng.i64(0..=255),
        Hint::Mask => (at == 0 || rng.f32() < 0.8).into(),
        Hint::Positive => rng.i64(1..=style.ints.1.clamp(1, 4)),
        Hint::Below(limit) => rng.i64(0..limit.0),
        Hint::Counting => at,
        Hint::Flattening => {
            if at == 0 {
                -1
            } else {
                1
            }
        }
    };
    match dtype {
        DType::Bool => Ok(Tensor::new(shape, positions.map(|_| rng.bool()).collect())),
        DType::Str => Ok(Tensor::new(shape, positions.map(|_| words[rng.usize(..words.len())]).collect())),
        DType::F32 if hint <= Hint::Positive => Ok(Tensor::new(shape, positions.map(|_| float(rng) as f32).collect())),
        _ if dtype.is_integer() || hint > Hint::Positive => {
            kernels::from_ints(dtype, shape, positions.map(|at| int(at, rng)).collect())
        }
        _ => kernels::from_complexes(
            dtype,
            shape,
            positions.map(|_| num_complex::Complex::new(float(rng), float(rng))).collect(),
        ),
    }
}
