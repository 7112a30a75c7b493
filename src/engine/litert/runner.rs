//! Calls the signatures of a file in a worker, and tells the file's faults from the limits of LiteRT's C API.

use std::path::PathBuf;

use anyhow::{Context, Result};
use bytes::Bytes;

use super::library::{self, MOST_RANK};
use super::rewrites::with_copied_outputs;
use super::wire::{Call, End, Measures, Reply, Request};
use super::worker::Worker;
use super::{MOST_SECONDS, inability, unable};
use crate::diagnostic::Diagnostic;
use crate::ir::{Effect, Model, Op, Port, Signature, Value};
use crate::tensor::{DType, Tensor};
use crate::tflite;

const SIZED_LATE: &str = "LiteRT's C API cannot give an output that is sized only during the call";

pub struct Runner {
    library: PathBuf,
    file: Bytes,
    /// Whether that is no longer the given file, but one that copies its outputs.
    copies_outputs: bool,
    model: Model,
    is_profiled: bool,
    has_lstm: bool,
    pub has_state: bool,
    /// A worker that has loaded the file. One that has failed is not used again.
    worker: Option<Worker>,
    /// One that has yet to.
    spare: Option<Worker>,
    /// The calls that led to the state, which a new worker is given first.
    history: Vec<(Request, Vec<Tensor>)>,
}

/// The error for a reply that is not `Done`.
fn refused(action: &str, reply: Reply, complaints: String) -> anyhow::Error {
    let reason = match reply {
        Reply::Crashed(status) => format!("it crashes ({status}) {complaints}").trim_end().into(),
        Reply::Failed(cause) if complaints.is_empty() => cause,
        _ => complaints,
    };
    if reason.contains("unresolved custom op") || reason.contains("Select TensorFlow op") {
        return unable("the file has custom or Flex operators, which LiteRT's library lacks");
    }
    if reason.contains("Element type") && reason.contains("not currently supported") {
        return unable("LiteRT's C API lacks a dtype of the file, such as complex128");
    }
    let error = Diagnostic::new("litert-failed", format!("LiteRT does not {action} the file: {reason}"));
    error.help("check the inputs, and the file with `tf2lite verify`").into()
}

fn call_of(signature: &Signature, inputs: &[Tensor], is_timed: bool) -> Result<Call> {
    let graph = &signature.graph;
    let end = |(port, &value): (&Port, &Value)| match &graph[value] {
        facts if facts.dtype == DType::Str => Err(unable("tf2lite cannot pass strings through LiteRT's C API")),
        facts if facts.rank() > MOST_RANK => Err(unable(format!("LiteRT's C API takes ranks up to {MOST_RANK}"))),
        facts => Ok(End {
            name: port.name.clone(),
            tensor: value.index(),
            dtype: facts.dtype.tflite_code(),
            is_open: facts.fixed_shape().is_none(),
        }),
    };
    if inputs.iter().any(Tensor::is_empty) {
        return Err(unable("LiteRT's C API takes no empty input"));
    }
    Ok(Call {
        key: signature.key.clone(),
        inputs: signature.inputs.iter().zip(&graph.inputs).map(end).collect::<Result<Vec<End>>>()?,
        outputs: signature.outputs.iter().zip(&graph.outputs).map(end).collect::<Result<Vec<End>>>()?,
        is_timed,
    })
}

impl Runner {
    /// Fails if there is no library.
    pub fn new(file: &Bytes, is_profiled: bool) -> Result<Self> {
        let library = library::find()?;
        let model = tflite::read(file)?;
        let ops = || model.signatures.iter().flat_map(|signature| signature.graph.all_nodes()).map(|node| &node.op);
        let has_lstm = ops().any(|op| matches!(op, Op::SequenceLstm(_)));
        let has_state = has_lstm || ops().any(|op| op.effect() == Effect::Writes);
        let spare = Some(Worker::start(&library)?);
        Ok(Self {
            library,
            file: file.clone(),
            copies_outputs: false,
            model,
            is_profiled,
            has_lstm,
            has_state,
            worker: None,
            spare,
            history: Vec::new(),
        })
    }

    pub fn signature(&self, key: &str) -> Result<&Signature> {
        let found = self.model.signatures.iter().find(|signature| signature.key == key || signature.key.is_empty());
        found.with_context(|| format!("the file has no signature `{key}`"))
    }

    pub fn reset(&mut self) {
        if !std::mem::take(&mut self.history).is_empty() {
            self.worker = None;
        }
    }

    pub fn load(&mut self) -> Result<()> {
        self.worker = Some(self.take_worker()?);
        Ok(())
    }

    fn take_worker(&mut self) -> Result<Worker> {
        if let Some(worker) = self.worker.take() {
            return Ok(worker);
        }
        let mut worker = self.spare.take().map_or_else(|| Worker::start(&self.library), Ok)?;
        let load = Request::Load { is_profiled: self.is_profiled };
        let file = Tensor::from_bytes(DType::U8, &[self.file.len()], self.file.clone())?;
        match worker.ask(&load, &[file])?.0 {
            Reply::Done(_) => {}
            Reply::Failed(cause) if self.has_lstm && cause.contains("CreateModel") => {
                return Err(unable("LiteRT's C API does not load a fused LSTM"));
            }
            reply => return Err(refused("load", reply, worker.complaints()?)),
        }
        for (request, inputs) in &self.history {
            worker.ask(request, inputs)?;
        }
        Ok(worker)
    }

    pub fn note(&self) -> Option<String> {
        self.copies_outputs
            .then(|| "an output is sized during the call, so a copy was added after each to read it".into())
    }

    fn ask(&mut self, call: Call, inputs: &[Tensor]) -> Result<(Measures, Vec<Tensor>)> {
        match self.ask_once(call.clone(), inputs) {
            // Writing would give signatures to a file that has none.
            Err(error)
                if inability(&error).as_deref() == Some(SIZED_LATE) && !self.copies_outputs && !call.key.is_empty() =>
            {
                self.file = with_copied_outputs(&self.model).map_err(|_| error)?;
                self.copies_outputs = true;
                self.ask_once(call, inputs)
            }
            result => result,
        }
    }

    fn ask_once(&mut self, call: Call, inputs: &[Tensor]) -> Result<(Measures, Vec<Tensor>)> {
        // For an open output that LiteRT works out before the call, it reads as much as the roomy buffer holds.
        let may_overrun = !self.copies_outputs && call.outputs.iter().any(|end| end.is_open);
        let mut worker = self.take_worker()?;
        let request = Request::Call(call);
        match worker.ask(&request, inputs)? {
            (Reply::Done(measures), outputs) => {
                self.worker = Some(worker);
                self.history.extend(self.has_state.then(|| (request, inputs.to_vec())));
                Ok((measures, outputs))
            }
            (Reply::TimedOut, _) => Err(unable(format!("a call does not end within {MOST_SECONDS} s"))),
            (Reply::Unwritten, _) => Err(unable(SIZED_LATE)),
            (Reply::Crashed(_), _) if may_overrun => Err(unable(SIZED_LATE)),
            (reply, _) => {
                let complaints = worker.complaints()?;
                let is_about_buffers =
                    complaints.to_lowercase().contains("custom allocation") || complaints.contains("kTfLiteCustom");
                Err(if is_about_buffers { unable(SIZED_LATE) } else { refused("run", reply, complaints) })
            }
        }
    }

    /// The inputs and outputs are in the order of the file.
    pub fn call(&mut self, key: &str, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let call = call_of(self.signature(key)?, inputs, false)?;
        Ok(self.ask(call, inputs)?.1)
    }

    pub fn measure(&mut self, key: &str, inputs: &[Tensor]) -> Result<Measures> {
        let call = call_of(self.signature(key)?, inputs, true)?;
        Ok(self.ask(call, inputs)?.0)
    }
}
