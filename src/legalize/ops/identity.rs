//! Constants, and ops that pass their inputs on.

use anyhow::{Context, ensure};

use crate::ir::{Op, Type};
use crate::legalize::{DeclaredShape, TfOp, no_attrs};
use crate::tensor::Tensor;

/// An op whose only output is its first input.
fn pass_on(name: &'static str) -> TfOp {
    const MISSING: &str = "the op needs an input";
    TfOp::variadic(
        name,
        no_attrs,
        |_, inputs| inputs.first().cloned().context(MISSING),
        |_, _, inputs| inputs.first().copied().context(MISSING),
    )
}

pub fn ops() -> Vec<TfOp> {
    vec![
        TfOp::with(
            "Const",
            |attrs| attrs.get::<Tensor>("value"),
            |value, []| Ok(value.clone()),
            |value, b, []| Ok(b.constant(value.clone())),
        ),
        pass_on("Identity"),
        pass_on("RefIdentity"),
        pass_on("Snapshot"),
        pass_on("DeepCopy"),
        pass_on("StopGradient"),
        pass_on("GuaranteeConst"),
        pass_on("DebugGradientIdentity"),
        pass_on("PreventGradient").ignoring(&["message"]),
        pass_on("CheckNumerics").ignoring(&["message"]),
        pass_on("CheckNumericsV2").ignoring(&["message"]),
        pass_on("Print").ignoring(&["message", "first_n", "summarize", "U"]),
        pass_on("XlaSharding").ignoring(&["sharding", "unspecified_dims"]),
        pass_on("PlaceholderWithDefault").ignoring(&["shape"]),
        // A frozen variable's handle is its value.
        pass_on("ReadVariableOp"),
        TfOp::variadic("IdentityN", no_attrs, |_, inputs| Ok(inputs.to_vec()), |_, _, inputs| Ok(inputs.to_vec())),
        TfOp::with(
            "EnsureShape",
            |attrs| attrs.get::<DeclaredShape>("shape"),
            |shape, [x]| {
                let fits = shape.0.as_ref().is_none_or(|sizes| Type::declared(x.dtype(), sizes).admits(x));
                ensure!(fits, "{x} does not have the promised shape");
                Ok(x.clone())
            },
            |shape, b, [x]| {
                let Some(sizes) = &shape.0 else { return Ok(x) };
                let promised = b[x].unify(&Type::declared(b[x].dtype, sizes))?;
                // A promise that settles every size makes a reshape to a computed shape constant.
                let after_reshape = b.producer(x).is_some_and(|node| matches!(node.op, Op::Reshape(_)));
                if after_reshape && promised.fixed_shape().is_some() { b.reshape(x, &promised.sizes()) } else { Ok(x) }
            },
        ),
    ]
}
