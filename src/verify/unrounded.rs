//! Checks the float graph that a quantized file was made from. Rounding would hide a fault that is no greater than it.

use anyhow::Result;

use super::compare::Difference;
use super::pairing::{self, Pair};
use super::rounding::Call;
use super::size::is_small;
use super::trial::FLOAT32_TOLERANCE;
use super::{Check, Options, Verdict, verify};
use crate::engine::Device;
use crate::import::Source;
use crate::ir::{Effect, Model, Op};

/// A tolerance that was given for a quantized file loosens the check of its float graph up to this.
const MOST_TOLERANCE: f64 = 0.01;

/// Gives the `checks` of the quantized file what is found about its float graph.
pub fn check(source: &Source, model: &Model, options: &Options, checks: &mut [Check]) -> Result<()> {
    let pairs = pairing::pair(source, model.clone()).unwrap_or_default();
    let quick = |pair: &Pair| {
        let call = checks.iter().find(|check| check.signature == pair.source.key)?.first_call.as_ref()?;
        let verdict = Verdict::Verified { largest_error: error_on(pair, call)? };
        Some(Check { signature: pair.source.key.clone(), ..Check::new(verdict) })
    };
    let unrounded = match pairs.iter().map(quick).collect::<Option<Vec<Check>>>() {
        Some(agreed) if !agreed.is_empty() => agreed,
        _ => check_in_full(source, model, options)?,
    };
    for check in checks {
        let Some(own) = unrounded.iter().find(|own| own.signature == check.signature) else { continue };
        match &own.verdict {
            Verdict::Differs { message, first } => {
                let verdict =
                    Verdict::Differs { message: format!("before quantizing, {message}"), first: first.clone() };
                *check = Check { verdict, ..own.clone() };
            }
            Verdict::Verified { largest_error } => {
                check.notes.push(format!("before quantizing: largest error {largest_error:.1e}"));
            }
            Verdict::NotVerified { reason, .. } => {
                check.notes.push(format!("before quantizing, not checked: {reason}"))
            }
        }
    }
    Ok(())
}

/// A large graph without state gets one call as a float file too, so the answers that are at hand serve.
/// `None` unless it plainly agrees with them.
fn error_on(pair: &Pair, call: &Call) -> Option<f64> {
    let has_state =
        pair.graph.all_nodes().any(|node| node.op.effect() != Effect::Pure || matches!(node.op, Op::SequenceLstm(_)));
    if has_state || is_small(&pair.graph) || call.answers.len() != pair.graph.outputs.len() {
        return None;
    }
    let results = Device::Cpu.engine().ok()?.call(&pair.graph, &call.inputs, None).ok()?;
    call.answers.iter().zip(&results).try_fold(0f64, |largest, (want, got)| {
        let error = Difference::between(want, got).ok()?.error;
        (error <= FLOAT32_TOLERANCE).then_some(largest.max(error))
    })
}

fn check_in_full(source: &Source, model: &Model, options: &Options) -> Result<Vec<Check>> {
    let strict = Options { devices: vec![Device::Cpu], data: options.data.clone(), ..Options::default() };
    let checks = verify(source, model.clone(), &strict)?;
    match options.tolerance {
        Some(given) if checks.iter().any(|check| matches!(check.verdict, Verdict::Differs { .. })) => {
            verify(source, model.clone(), &Options { tolerance: Some(given.min(MOST_TOLERANCE)), ..strict })
        }
        _ => Ok(checks),
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::converter::pipeline::translate;
    use crate::import::Selection;
    use crate::ir::tfl;
    use crate::progress::Progress;
    use crate::quantize::{self, Mode};
    use crate::runtimes::Target;

    #[test]
    fn a_fault_that_rounding_would_hide_is_found() {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata/models/convnet/model");
        let source = crate::legalize::load(&path, &Selection::default()).unwrap();
        let verdict = |factor: f64| {
            let mut model = translate(&source, Target::CPU, None, &Progress::default()).unwrap().0;
            let graph = &mut model.signatures[0].graph;
            let mut outputs = graph.outputs.clone();
            let mut b = crate::ir::Builder::resume(graph.clone());
            outputs[0] = b.with_number(tfl::Mul::default(), outputs[0], factor).unwrap();
            *graph = b.finish(outputs);
            let options = Options { devices: vec![Device::Cpu], unrounded: Some(model.clone()), ..Options::default() };
            quantize::quantize(&mut model, &quantize::Options::new(Mode::Fp16), Target::CPU, &Progress::default())
                .unwrap();
            verify(&source, model, &options).unwrap().remove(0).verdict
        };
        assert!(matches!(verdict(1.0), Verdict::Verified { .. }));
        assert!(matches!(verdict(1.002), Verdict::Differs { message, .. } if message.starts_with("before quantizing")));
    }
}
