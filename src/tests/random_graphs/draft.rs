//! A text GraphDef under construction. Each node is evaluated as it is added, so only well-typed ones get in.

use std::fmt::Write;

use crate::diagnostic::join;
use crate::import::Attr;
use crate::ir::Name;
use crate::legalize;
use crate::tensor::{DType, Tensor};
use fastrand::Rng;

/// A node, by its position.
pub type Id = usize;

pub struct Draft {
    pub rng: Rng,
    pub text: String,
    /// The share of the inputs' sizes that are left open.
    pub open_share: f32,
    /// What each node gives for one set of inputs.
    pub samples: Vec<Tensor>,
    /// The float32 nodes that depend on an input.
    pub live: Vec<Id>,
}

fn shape_text(sizes: impl IntoIterator<Item = i64>) -> String {
    join(sizes.into_iter().map(|size| format!("dim {{ size: {size} }}")), " ")
}

fn attr_text(attr: &Attr) -> String {
    match attr {
        Attr::Text(text) => format!("s: \"{}\"", text.escape_ascii()),
        Attr::Int(value) => format!("i: {value}"),
        Attr::Float(value) => format!("f: {value:?}"),
        Attr::Bool(value) => format!("b: {value}"),
        Attr::Type(_, code) => format!("type: {code}"),
        Attr::Shape(sizes) => format!("shape {{ {} }}", shape_text(sizes.clone().unwrap())),
        Attr::List(items) => format!("list {{ {} }}", join(items.iter().map(attr_text), " ")),
        Attr::Tensor(tensor) => {
            let (code, shape) =
                (tensor.dtype().tensorflow_code(), shape_text(tensor.shape().iter().map(|&size| size as i64)));
            format!(
                "tensor {{ dtype: {code} tensor_shape {{ {shape} }} tensor_content: \"{}\" }}",
                tensor.bytes().escape_ascii()
            )
        }
        other => unreachable!("no motif uses {other:?}"),
    }
}

pub fn dtype_attr(dtype: DType) -> Attr {
    Attr::Type(Some(dtype), dtype.tensorflow_code())
}

pub fn ints_attr(values: impl IntoIterator<Item = usize>) -> Attr {
    Attr::List(values.into_iter().map(|value| Attr::Int(value as i64)).collect())
}

impl Draft {
    pub fn new(seed: u64) -> Self {
        Self { rng: Rng::with_seed(seed), text: String::new(), open_share: 0.0, samples: Vec::new(), live: Vec::new() }
    }

    fn add(&mut self, op: &str, inputs: &[Id], attrs: &[(&str, Attr)], sample: Tensor, output: usize) -> Id {
        let id = self.samples.len();
        let inputs_text = join(inputs.iter().map(|input| format!("input: \"n{input}\"")), " ");
        let attrs = join(
            attrs.iter().map(|(key, attr)| format!("attr {{ key: \"{key}\" value {{ {} }} }}", attr_text(attr))),
            " ",
        );
        let name = if output == 0 { format!("n{id}") } else { format!("all{id}") };
        writeln!(self.text, "node {{ name: \"{name}\" op: \"{op}\" {inputs_text} {attrs} }}").unwrap();
        if output > 0 {
            writeln!(self.text, "node {{ name: \"n{id}\" op: \"Identity\" input: \"{name}:{output}\" }}").unwrap();
        }
        if sample.dtype() == DType::F32 && op != "Const" {
            self.live.push(id);
        }
        self.samples.push(sample);
        id
    }

    fn random(&mut self, shape: &[usize]) -> Tensor {
        Tensor::new(shape, (0..shape.iter().product()).map(|_| 3.0 * self.rng.f32() - 1.5).collect())
    }

    pub fn input(&mut self, shape: &[usize]) -> Id {
        let declared =
            shape.iter().map(|&size| if self.rng.f32() < self.open_share { -1 } else { size as i64 }).collect();
        let sample = self.random(shape);
        self.add(
            "Placeholder",
            &[],
            &[("dtype", dtype_attr(DType::F32)), ("shape", Attr::Shape(Some(declared)))],
            sample,
            0,
        )
    }

    pub fn constant(&mut self, value: Tensor) -> Id {
        self.add("Const", &[], &[("value", Attr::Tensor(value.clone()))], value, 0)
    }

    pub fn weights(&mut self, shape: &[usize]) -> Id {
        let value = self.random(shape);
        self.constant(value)
    }

    pub fn ints(&mut self, shape: &[usize], values: impl IntoIterator<Item = i64>) -> Id {
        self.constant(Tensor::new(shape, values.into_iter().map(|value| value as i32).collect()))
    }

    pub fn sizes(&mut self, values: &[usize]) -> Id {
        self.ints(&[values.len()], values.iter().map(|&value| value as i64))
    }

    /// `None` if TensorFlow would reject the node, or if its result is too large, not finite or subnormal. Runtimes
    /// differ in whether they flush subnormal numbers to zero.
    pub fn output_of(&mut self, op: &str, inputs: &[Id], attrs: &[(&str, Attr)], output: usize) -> Option<Id> {
        let given: Vec<(Name, Attr)> = attrs.iter().map(|(key, attr)| ((*key).into(), attr.clone())).collect();
        let operands: Vec<Tensor> = inputs.iter().map(|&input| self.samples[input].clone()).collect();
        let sample = legalize::find(op).unwrap().bind(&given).unwrap().0.eval(&operands).ok()?.swap_remove(output);
        let is_tame = (1..=1000).contains(&sample.len())
            && sample.rank() <= 5
            && sample.to_floats().ok()?.iter().all(|&value| value.abs() < 1e3 && !(value as f32).is_subnormal());
        is_tame.then(|| self.add(op, inputs, attrs, sample, output))
    }

    pub fn node_with(&mut self, op: &str, inputs: &[Id], attrs: &[(&str, Attr)]) -> Option<Id> {
        self.output_of(op, inputs, attrs, 0)
    }

    pub fn node(&mut self, op: &str, inputs: &[Id]) -> Option<Id> {
        self.node_with(op, inputs, &[])
    }

    pub fn shape(&self, id: Id) -> Vec<usize> {
        self.samples[id].shape().to_vec()
    }

    pub fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.rng.usize(..options.len())]
    }

    /// Mostly `usual`, as a pattern wants it, and otherwise a near miss.
    pub fn mostly<T: Copy>(&mut self, usual: T, misses: &[T]) -> T {
        if self.rng.u8(..8) == 0 { self.pick(misses) } else { usual }
    }

    pub fn any_live(&mut self) -> Id {
        self.live[self.rng.usize(..self.live.len())]
    }
}
