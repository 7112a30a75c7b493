//! Variables, and the ops that write them. Such an op takes the values of its variables, which are its first inputs,
//! and gives their new values.

use std::sync::Arc;

use anyhow::{Result, bail};

use crate::ir::{Builder, Effect, Value, Values};
use crate::kernels::{self, Binary, Unary};
use crate::legalize::registry::require;
use crate::legalize::{Attrs, DeclaredShape, Op, Structure, TfOp, Variable, no_attrs, operands};
use crate::tensor::Tensor;

fn variable(op: &'static str) -> TfOp {
    TfOp::of(op, move |attrs| {
        let (name, start) = (attrs.get::<String>("shared_name")?.into(), attrs.get("value")?);
        let sizes = attrs.get::<DeclaredShape>("shape")?.0;
        let has_fixed_shape = sizes.is_some_and(|sizes| sizes.iter().all(|&size| size >= 0));
        let is_reference = op != "VarHandleOp";
        Ok(Structure::Variable(Arc::new(Variable { name, start, is_reference, has_fixed_shape })))
    })
}

/// Writes what the stateless `op` gives.
fn writing(name: &'static str, op: &'static str) -> TfOp {
    TfOp::variadic(
        name,
        move |attrs| (require(op)?.read)(attrs),
        |op, inputs| op.eval(inputs),
        |op, b, inputs| op.lower(b, inputs),
    )
}

/// A scatter whose indices pick along the first axis, as one whose indices are coordinates.
struct RowScatter(Box<dyn Op>);

impl Op for RowScatter {
    fn eval(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let [x, indices, updates] = operands(inputs)?;
        let shape = [indices.shape(), x.shape().get(1..).unwrap_or_default()].concat();
        self.0.eval(&[x.clone(), kernels::expand_dims(indices, -1)?, kernels::broadcast_to(updates, &shape)?])
    }

    fn lower(&self, b: &mut Builder, inputs: &[Value]) -> Result<Values> {
        let &[x, indices, mut updates] = operands(inputs)?;
        if b[updates].rank() == 0 {
            let picked = b.emit(crate::ir::tfl::Gather::default(), [x, indices])?;
            updates = b.broadcast_like(updates, picked)?;
        }
        let coordinates = b.expand_dims(indices, -1)?;
        self.0.lower(b, &[x, coordinates, updates])
    }
}

/// The arithmetic that optimizers need, on tensors and on the values of a graph.
trait Arithmetic<T> {
    fn binary(&mut self, op: Binary, a: &T, b: &T) -> Result<T>;
    fn root(&mut self, x: &T) -> Result<T>;
    fn one(&mut self, like: &T) -> Result<T>;

    /// `x + scale * y`, or with [`Binary::Sub`] `x - scale * y`.
    fn step(&mut self, x: &T, op: Binary, scale: &T, y: &T) -> Result<T> {
        let scaled = self.binary(Binary::Mul, y, scale)?;
        self.binary(op, x, &scaled)
    }
}

impl Arithmetic<Tensor> for () {
    fn binary(&mut self, op: Binary, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        kernels::binary(op, a, b)
    }

    fn root(&mut self, x: &Tensor) -> Result<Tensor> {
        kernels::unary(Unary::Sqrt, x)
    }

    fn one(&mut self, like: &Tensor) -> Result<Tensor> {
        kernels::number(like.dtype(), 1.0)
    }
}

impl Arithmetic<Value> for Builder {
    fn binary(&mut self, op: Binary, &a: &Value, &b: &Value) -> Result<Value> {
        match op {
            Binary::Add => self.add(a, b),
            Binary::Sub => self.sub(a, b),
            Binary::Mul => self.mul(a, b),
            _ => self.div(a, b),
        }
    }

    fn root(&mut self, &x: &Value) -> Result<Value> {
        self.emit(crate::ir::tfl::Sqrt {}, [x])
    }

    fn one(&mut self, &like: &Value) -> Result<Value> {
        self.number(like, 1.0)
    }
}

#[derive(Clone, Copy)]
enum Optimizer {
    Descent,
    Momentum,
    KerasMomentum,
    Adam,
}

fn optimize<T>(&(optimizer, nesterov): &(Optimizer, bool), a: &mut impl Arithmetic<T>, inputs: &[T]) -> Result<Vec<T>> {
    use Binary::{Add, Div, Mul, Sub};
    Ok(match (optimizer, inputs) {
        (Optimizer::Descent, [x, rate, gradient]) => vec![a.step(x, Sub, rate, gradient)?],
        (Optimizer::Momentum, [x, sum, rate, gradient, momentum]) => {
            let sum = a.step(gradient, Add, momentum, sum)?;
            let ahead = nesterov.then(|| a.step(gradient, Add, momentum, &sum)).transpose()?;
            vec![a.step(x, Sub, rate, ahead.as_ref().unwrap_or(&sum))?, sum]
        }
        (Optimizer::KerasMomentum, [x, speed, rate, gradient, momentum]) => {
            let mut advance =
                |speed: &T| a.binary(Mul, speed, momentum).and_then(|kept| a.step(&kept, Sub, rate, gradient));
            let speed = advance(speed)?;
            let ahead = nesterov.then(|| advance(&speed)).transpose()?;
            vec![a.binary(Add, x, ahead.as_ref().unwrap_or(&speed))?, speed]
        }
        (Optimizer::Adam, [x, mean, square, power1, power2, rate, beta1, beta2, epsilon, gradient]) => {
            let one = a.one(x)?;
            let mut rest = |part: &T| a.binary(Sub, &one, part);
            let (share1, share2, bias1, bias2) = (rest(beta1)?, rest(beta2)?, rest(power1)?, rest(power2)?);
            let mut toward =
                |from: &T, share: &T, to: &T| a.binary(Sub, to, from).and_then(|gap| a.step(from, Add, share, &gap));
            let mean = toward(mean, &share1, gradient)?;
            let ahead = nesterov.then(|| toward(&mean, &share1, gradient)).transpose()?;
            let gap = a.binary(Mul, gradient, gradient).and_then(|next| a.binary(Sub, &next, square))?;
            let square = a.step(square, Add, &share2, &gap)?;
            let rate = a
                .root(&bias2)
                .and_then(|root| a.binary(Mul, rate, &root))
                .and_then(|rate| a.binary(Div, &rate, &bias1))?;
            let spread = a.root(&square).and_then(|root| a.binary(Add, &root, epsilon))?;
            let direction = a.binary(Div, ahead.as_ref().unwrap_or(&mean), &spread)?;
            vec![a.step(x, Sub, &rate, &direction)?, mean, square]
        }
        _ => bail!("the optimizer has the wrong number of inputs"),
    })
}

pub fn ops() -> Vec<TfOp> {
    let mut writers: Vec<TfOp> = ["Assign", "AssignVariableOp"]
        .map(|name| TfOp::with(name, no_attrs, |_, [_, value]| Ok(value.clone()), |_, _, [_, value]| Ok(value)))
        .into();
    let stateless = [
        (["AssignAdd", "AssignAddVariableOp"], "AddV2"),
        (["AssignSub", "AssignSubVariableOp"], "Sub"),
        (["StridedSliceAssign", "ResourceStridedSliceAssign"], "TensorStridedSliceUpdate"),
    ];
    writers.extend(stateless.into_iter().flat_map(|(names, op)| names.map(|name| writing(name, op))));
    let scatters = [
        (
            ["ScatterUpdate", "ResourceScatterUpdate"],
            ["ScatterNdUpdate", "ResourceScatterNdUpdate"],
            "TensorScatterUpdate",
        ),
        (["ScatterAdd", "ResourceScatterAdd"], ["ScatterNdAdd", "ResourceScatterNdAdd"], "TensorScatterAdd"),
        (["ScatterSub", "ResourceScatterSub"], ["ScatterNdSub", "ResourceScatterNdSub"], "TensorScatterSub"),
        (["ScatterMax", "ResourceScatterMax"], ["ScatterNdMax", "ResourceScatterNdMax"], "TensorScatterMax"),
        (["ScatterMin", "ResourceScatterMin"], ["ScatterNdMin", "ResourceScatterNdMin"], "TensorScatterMin"),
    ];
    for (by_row, by_coordinates, op) in scatters {
        writers.extend(by_row.map(|name| TfOp::of(name, move |attrs| (require(op)?.read)(attrs).map(RowScatter))));
        writers.extend(by_coordinates.map(|name| writing(name, op)));
    }
    let optimizers = [
        (&["ApplyGradientDescent", "ResourceApplyGradientDescent"][..], Optimizer::Descent),
        (&["ApplyMomentum", "ResourceApplyMomentum"], Optimizer::Momentum),
        (&["ResourceApplyKerasMomentum"], Optimizer::KerasMomentum),
        (&["ApplyAdam", "ResourceApplyAdam"], Optimizer::Adam),
    ];
    for (names, optimizer) in optimizers {
        let read = move |attrs: &mut Attrs| Ok((optimizer, attrs.or("use_nesterov", false)?));
        let eval = |how: &_, inputs: &[Tensor]| optimize(how, &mut (), inputs);
        writers.extend(names.iter().map(|name| TfOp::variadic(name, read, eval, optimize)));
    }
    let writers = writers.into_iter().map(|op| op.effect(Effect::Writes).ignoring(&["use_locking", "validate_shape"]));
    ["VarHandleOp", "VariableV2", "Variable", "AutoReloadVariable"].map(variable).into_iter().chain(writers).collect()
}
