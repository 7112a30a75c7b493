//! Which nodes have an effect outside the model, and so must run even if nothing reads their outputs.
//! Asserts, printing and debugging do not count.

use rustc_hash::FxHashMap;

use super::Catalog;
use super::model::Model;
use super::steps::Step;

/// How the names of TensorFlow's ops start that reach files, Python, other threads or other devices.
const ACTING: &str = "Abort Accumulator AllToAll Barrier CloseSummaryWriter Collective CreateSummary CrossReplicaSum \
    DatasetToTFRecord DistributedSave EagerPyFunc ExperimentalDatasetToTFRecord FlushSummaryWriter ImportEvent Infeed \
    MapClear MapStage MapUnstage MergeV2Checkpoints Nccl OrderedMap Outfeed PyFunc QueueClose QueueDequeue QueueEnqueue \
    Reader RecordInput Recv RemoteCall ResourceAccumulator Rpc Save Send SparseAccumulator Stage Unstage Write \
    XlaHostCompute XlaRecv XlaSend _HostRecv _HostSend _Recv _Send";

/// Parts of the names of ops that TensorFlow calls stateful, or that have no outputs, but that leave nothing behind.
const CONTAINED: &str = "Anonymous CandidateSampler Cudnn Dataset Debug DeviceIndex DisableCopyOnRead Dummy Iterator \
    LookupTable Mutex PyFuncStateless Random SeedGenerator TPU TensorArray TruncatedNormal Variable XlaCallModule";

#[derive(Clone, Copy)]
enum Acts {
    Never,
    /// Nothing describes the op, so only a node that waits for it tells.
    IfAwaited,
    Always,
}

pub struct Marker<'m> {
    model: &'m Model,
    catalog: &'m dyn Catalog,
    by_op: FxHashMap<&'m str, Acts>,
}

impl<'m> Marker<'m> {
    pub fn new(model: &'m Model, catalog: &'m dyn Catalog) -> Self {
        Self { model, catalog, by_op: FxHashMap::default() }
    }

    /// Marks the steps with such an effect, and the branches and loops that hold one. Tells whether there are any.
    pub fn mark(&mut self, steps: &mut [Step<'m>]) -> bool {
        let mut found = false;
        for step in steps.iter_mut().filter(|step| step.runs_node()) {
            let acts = *self.by_op.entry(step.op).or_insert_with(|| classify(self.model, self.catalog, step.op));
            step.acts_outside = match acts {
                Acts::Never => false,
                Acts::IfAwaited => step.is_awaited,
                Acts::Always => true,
            };
            for body in &mut step.bodies {
                step.acts_outside |= self.mark(&mut body.steps);
            }
            found |= step.acts_outside;
        }
        found
    }
}

fn classify(model: &Model, catalog: &dyn Catalog, op: &str) -> Acts {
    if op != "PyFuncStateless" && ACTING.split_ascii_whitespace().any(|family| op.starts_with(family)) {
        return Acts::Always;
    }
    if catalog.is_stock_op(op) || CONTAINED.split_ascii_whitespace().any(|family| op.contains(family)) {
        return Acts::Never;
    }
    match model.ops.get(op) {
        Some(described) if described.is_stateful || described.output_arg.is_empty() => Acts::Always,
        Some(_) => Acts::Never,
        None => Acts::IfAwaited,
    }
}

/// Whether the op is known to give nothing, for a graph that does not describe its ops.
pub fn has_no_outputs(op: &str) -> bool {
    matches!(op, "Save" | "SaveV2" | "SaveSlices" | "MergeV2Checkpoints" | "WriteFile" | "Abort")
}
