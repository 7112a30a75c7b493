//! Holds a `.tflite` file against the TensorFlow model that it claims to be, by running both.

mod check;
mod compare;
mod constant;
mod custom;
mod deviation;
mod evaluate;
mod exact;
mod excuses;
mod follow;
mod hints;
mod inputs;
mod layers;
mod limits;
mod lossy;
mod noise;
mod pairing;
mod parts;
mod recording;
mod rounding;
mod rows;
mod size;
mod trial;
mod unrounded;

use std::collections::BTreeMap;

use anyhow::Result;
use bytes::Bytes;
pub use check::{Check, Verdict};
pub use evaluate::Evaluator;
use exact::{check_on, check_on_made_inputs};
pub use inputs::InputMaker;
pub use layers::Layer;
use pairing::Pair;
use rustc_hash::FxHashSet;
use trial::Sides;

use crate::engine::{Device, Precision, bind_data, litert};
use crate::import::Source;
use crate::ir::Model;
use crate::tensor::{NamedTensors, Tensor};

/// Every layer rounds to float16 there, and the errors add up.
const FLOAT16_GPU_TOLERANCE: f64 = 3e-2;

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub devices: Vec<Device>,
    /// The file that the model was read from. Only LiteRT needs it.
    pub file: Bytes,
    /// Real inputs, for each signature that they name the inputs of.
    pub data: Option<NamedTensors>,
    /// Calibration samples by signature. They serve where `data` does not.
    pub samples: BTreeMap<String, Vec<Vec<Tensor>>>,
    pub tolerance: Option<f64>,
    /// Whether to compare layer by layer even where the outputs agree.
    pub layers: bool,
    /// The float graphs that a quantized file was made from. They must meet the strict tolerance.
    pub unrounded: Option<Model>,
}

/// The verdict that takes the place of "verified", if agreement shows too little.
fn doubt(pair: &Pair, about_float64: Option<String>) -> Option<Verdict> {
    if constant::ignores_inputs(pair) {
        let remedy = "check that the model was exported whole, and that these are the outputs that you want";
        return Some(Verdict::NotVerified { reason: "no output depends on any input".into(), remedy });
    }
    let remedy = "change the model so that it works in float32";
    about_float64.map(|reason| Verdict::NotVerified { reason, remedy })
}

pub fn verify(source: &Source, model: Model, options: &Options) -> Result<Vec<Check>> {
    let differs = |message| Check::new(Verdict::Differs { message, first: None });
    let pairs = match pairing::pair(source, model) {
        Ok(pairs) => pairs,
        Err(message) => return Ok(vec![differs(message)]),
    };
    let remainders: Vec<_> = pairs.iter().map(custom::set_aside).collect();
    let runnable = pairs.into_iter().zip(&remainders).filter_map(|(pair, remainder)| match remainder {
        Some(rest) => {
            (!rest.graph.outputs.is_empty()).then(|| Pair { source: &rest.source, graph: rest.graph.clone() })
        }
        None => Some(pair),
    });
    let pairs: Vec<Pair> = runnable.collect();
    let named: FxHashSet<&String> = options.data.iter().flatten().map(|(name, _)| name).collect();
    let is_named = |pair: &Pair| pair.source.inputs.iter().all(|port| named.contains(&port.name));
    let data_fits_none = !pairs.iter().any(is_named);
    let mut checks = Vec::new();
    for device in &options.devices {
        // What is left of a signature with custom operators is in no file.
        let is_whole = |pair: &&Pair| !remainders.iter().flatten().any(|rest| rest.source.key == pair.source.key);
        let graphs = pairs.iter().filter(is_whole).map(|pair| (&*pair.source.key, &pair.graph));
        let mut engine = device.engine_for(&options.file, graphs.collect())?;
        let refusal = engine.refusal();
        let tolerance = options.tolerance.or((*device == Device::Gpu(Precision::F16)).then_some(FLOAT16_GPU_TOLERANCE));
        let mut sides = Sides::new(source, &mut *engine, tolerance);
        // In a second round, each signature meets the state that all the others have left.
        let rounds = if sides.is_stateful && pairs.len() > 1 { 2 } else { 1 };
        let first = checks.len();
        for (at, pair) in std::iter::repeat_n(pairs.iter().enumerate(), rounds).flatten() {
            let data = options.data.as_ref().filter(|_| data_fits_none || is_named(pair));
            let mut check = match (pair.input_types(), data) {
                (Err(message), _) => differs(message),
                _ if let Some(message) = &refusal => differs(message.clone()),
                _ if let Some(message) = limits::unrunnable(&pair.graph) => differs(message),
                (Ok(types), data) if lossy::is_lossy(&pair.graph) => {
                    lossy::check(&mut sides, pair, &types, data, options)?
                }
                (Ok(types), Some(data)) => {
                    check_on(&mut sides, pair, &bind_data(data, &pair.source.inputs, &types)?, options)?
                }
                (Ok(types), None) => check_on_made_inputs(&mut sides, pair, &types, options)?,
            };
            if let (Some(doubt), Verdict::Verified { .. }) = (doubt(pair, sides.doubt.take()), &check.verdict) {
                check.verdict = doubt;
            }
            match (sides.inability.take(), &check.verdict) {
                (Some(reason), Verdict::NotVerified { .. }) => {
                    check.verdict = Verdict::NotVerified { reason, remedy: litert::REMEDY };
                }
                (Some(reason), Verdict::Verified { .. }) => {
                    check.notes.push(format!("some calls were left out: {reason}"))
                }
                _ => {}
            }
            if source.narrows_float64 && matches!(check.verdict, Verdict::Differs { .. }) {
                check
                    .notes
                    .push("if float64 lies on the way there, --narrow-float64 may have lost these digits".into());
            }
            check
                .notes
                .extend(pair.narrowed_inputs().chain(limits::notes(&pair.graph)).chain(sides.engine.take_notes()));
            let check = Check { signature: pair.source.key.clone(), device: sides.engine.describe(), ..check };
            match checks.get_mut(first + at) {
                None => checks.push(check),
                Some(earlier) if matches!(check.verdict, Verdict::Differs { .. }) => *earlier = check,
                Some(_) => {}
            }
        }
    }
    if let Some(model) = &options.unrounded {
        unrounded::check(source, model, options, &mut checks)?;
        checks.iter_mut().for_each(|check| check.first_call = None);
    }
    for rest in remainders.iter().flatten() {
        let remedy = "check those outputs in your app";
        checks.push(Check {
            signature: rest.source.key.clone(),
            ..Check::new(Verdict::NotVerified { reason: rest.reason.clone(), remedy })
        });
    }
    Ok(checks)
}
