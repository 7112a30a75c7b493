//! Runs the float graph on the samples, one on each core, and watches its tensors.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use rayon::ThreadPoolBuilder;
use rustc_hash::FxHashMap;

use super::statistics::Seen;
use super::{Outcome, Samples};
use crate::diagnostic::{Diagnostic, counted};
use crate::engine::{Device, Engine};
use crate::ir::{Effect, Graph, Node, Op, Signature, Value, tfl};
use crate::kernels::portably;
use crate::progress::Progress;
use crate::tensor::Tensor;

/// How many samples are kept for the verifier.
const KEPT: usize = 16;

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What each value of the signature's graph holds on all the samples.
pub fn observe(
    signature: &Signature,
    samples: &Samples,
    outcome: &mut Outcome,
    progress: &Progress,
) -> Result<Vec<Seen>> {
    let kept = outcome.samples.entry(signature.key.clone()).or_default();
    let calls = samples.calls(signature).enumerate().inspect(|(at, call)| {
        kept.extend(call.as_ref().ok().filter(|_| *at < KEPT).cloned());
        outcome.sample_count = outcome.sample_count.max(at + 1);
        progress.show(format!("calibrating: {}", counted(at + 1, "sample")));
    });
    watch_calls(&signature.graph, calls, false)
}

/// The same on the first few, in arithmetic that is slower, but alike on every processor.
pub fn observe_portably(signature: &Signature, samples: &Samples) -> Result<Vec<Seen>> {
    const ELEMENTS_AFFORDED: i64 = 1 << 28;
    let graph = &signature.graph;
    let operands = graph.nodes().iter().flat_map(|node| &node.inputs);
    let cost: i64 = operands.map(|&operand| graph[operand].element_count().known().unwrap_or(1 << 20)).sum();
    watch_calls(
        graph,
        samples.calls(signature).take((ELEMENTS_AFFORDED / cost.max(1)).clamp(4, 256) as usize).enumerate(),
        true,
    )
}

fn watch_calls(
    graph: &Graph,
    calls: impl Iterator<Item = (usize, Result<Vec<Tensor>>)> + Send,
    is_portable: bool,
) -> Result<Vec<Seen>> {
    let seen: Vec<Mutex<Seen>> = (0..graph.value_count()).map(|_| Mutex::default()).collect();
    let (calls, failed) = (Mutex::new(calls), AtomicBool::new(false));
    let next = || if failed.load(Ordering::Relaxed) { None } else { locked(&calls).next() };
    let work = || {
        let mut engine = Device::Cpu.engine()?;
        while let Some((at, inputs)) = next() {
            watch_call(&mut *engine, graph, &inputs?, &seen).map_err(|error| {
                let error = Diagnostic::from_error("bad-calibration", error);
                error.note(format!("on calibration sample {at}")).help("give samples that the model accepts")
            })?;
        }
        anyhow::Ok(())
    };
    // A pool of one keeps the order of every sum the same, however many cores there are.
    let work_alone = || {
        let done = ThreadPoolBuilder::new()
            .num_threads(1)
            .build()?
            .install(|| if is_portable { portably(work) } else { work() });
        failed.fetch_or(done.is_err(), Ordering::Relaxed);
        done
    };
    let is_stateful = graph.nodes().iter().any(|node| node.op.effect() != Effect::Pure);
    std::thread::scope(|scope| {
        let count = if is_stateful { 1 } else { rayon::current_num_threads() };
        let workers: Vec<_> = (0..count).map(|_| scope.spawn(work_alone)).collect();
        workers
            .into_iter()
            .try_for_each(|worker| worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })?;
    Ok(seen.into_iter().map(|seen| seen.into_inner().unwrap_or_else(PoisonError::into_inner)).collect())
}

fn watch_call(engine: &mut dyn Engine, graph: &Graph, inputs: &[Tensor], seen: &[Mutex<Seen>]) -> Result<()> {
    let record = |value: Value, tensor: &Tensor| {
        if let Ok(values) = tensor.values::<f32>() {
            locked(&seen[value.index()]).add(&values, tensor.shape().last().copied().unwrap_or(1));
        }
    };
    let recurrent: Vec<&Node> = graph.nodes().iter().filter(|node| matches!(node.op, Op::SequenceLstm(_))).collect();
    let mut operands: FxHashMap<Value, Option<Tensor>> =
        recurrent.iter().flat_map(|node| &node.inputs).map(|&input| (input, graph[input].tensor().cloned())).collect();
    let mut watch = |value: Value, tensor: &Tensor| {
        record(value, tensor);
        operands.entry(value).and_modify(|slot| *slot = Some(tensor.clone()));
    };
    graph.inputs.iter().zip(inputs).for_each(|(&value, tensor)| watch(value, tensor));
    engine.call(graph, inputs, Some(&mut |_, value, tensor| watch(value, tensor)))?;
    // An LSTM gives out no cells, so it is run again for them.
    for node in recurrent {
        let operands: Option<Vec<Tensor>> = node.inputs.iter().map(|input| operands[input].clone()).collect();
        if let (Op::SequenceLstm(op), Some(operands)) = (&node.op, operands) {
            op.run_with(&operands, &mut |output, cell| {
                record(node.inputs[tfl::SequenceLstm::STATES.end - 1], cell);
                Ok(output.clone())
            })?;
        }
    }
    Ok(())
}
