//! The ops that TensorFlow's own optimizer leaves in a graph: a product or convolution, and the steps after it.

use anyhow::{Result, bail, ensure};

use crate::import::Attr;
use crate::ir::{Builder, Value, Values};
use crate::legalize::registry::require;
use crate::legalize::{Attrs, Op, TfOp};
use crate::tensor::Tensor;

/// Each step takes the result so far, and this many of the node's further inputs.
struct Chain(Vec<(Box<dyn Op>, usize)>);

impl Chain {
    fn read(first: &str, attrs: &mut Attrs) -> Result<Self> {
        attrs.choice("filter_format", &[("HWIO", ())])?;
        ensure!(attrs.or("padding_list", Vec::<i64>::new())?.is_empty(), "`padding_list` is not supported");
        let settings = [
            ("data_format".into(), attrs.or("data_format", Attr::Text("NHWC".into()))?),
            ("epsilon".into(), attrs.or("epsilon", Attr::Float(1e-4))?),
            ("alpha".into(), attrs.or("leakyrelu_alpha", Attr::Float(0.2))?),
            ("is_training".into(), Attr::Bool(false)),
        ];
        let mut steps = vec![((require(first)?.read)(attrs)?, 1)];
        for name in attrs.or("fused_ops", Vec::<String>::new())? {
            let operands = match name.as_str() {
                "Relu" | "Relu6" | "Elu" | "LeakyRelu" | "Tanh" | "Sigmoid" => 0,
                "BiasAdd" | "Add" => 1,
                "FusedBatchNorm" => 4,
                _ => bail!("the fused step `{name}` is not supported"),
            };
            steps.push((require(&name)?.bind(&settings)?.0, operands));
        }
        Ok(Self(steps))
    }

    fn run<T: Clone>(&self, inputs: &[T], mut apply: impl FnMut(&dyn Op, &[T]) -> Result<T>) -> Result<T> {
        let count = 1 + self.0.iter().map(|step| step.1).sum::<usize>();
        ensure!(inputs.len() == count, "the fused steps take {count} inputs, but the node has {}", inputs.len());
        let mut rest = inputs[1..].iter().cloned();
        self.0.iter().try_fold(inputs[0].clone(), |result, (op, count)| {
            apply(&**op, &[result].into_iter().chain(rest.by_ref().take(*count)).collect::<Vec<_>>())
        })
    }
}

impl Op for Chain {
    fn eval(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![self.run(inputs, |op, inputs| Ok(op.eval(inputs)?.swap_remove(0)))?])
    }

    fn lower(&self, b: &mut Builder, inputs: &[Value]) -> Result<Values> {
        Ok(Values::from_slice(&[self.run(inputs, |op, inputs| Ok(op.lower(b, inputs)?[0]))?]))
    }
}

pub fn ops() -> Vec<TfOp> {
    let fused = |name: &'static str| {
        let first = name.trim_start_matches("_Fused");
        TfOp::of(name, move |attrs| Chain::read(first, attrs)).ignoring(&[
            "num_args",
            "num_host_args",
            "use_cudnn_on_gpu",
        ])
    };
    ["_FusedMatMul", "_FusedConv2D", "_FusedConv3D", "_FusedDepthwiseConv2dNative"].map(fused).into()
}
