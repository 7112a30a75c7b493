//! What verifying found.

use anyhow::Result;

use super::Options;
use super::layers::Layer;
use super::pairing::Pair;
use super::rounding::Call;
use super::trial::{Agreement, Mismatch, Sides};
use crate::tensor::Tensor;

pub(super) const GIVE_DATA: &str = "give real inputs with --data FILE.npz";

/// One signature on one device.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Check {
    pub signature: String,
    pub device: String,
    pub verdict: Verdict,
    /// The error that was allowed: that of the output at fault, else the widest.
    pub tolerance: Option<f64>,
    pub notes: Vec<String>,
    pub layers: Vec<Layer>,
    /// Of a quantized file that passed, until its float graph has been checked.
    pub(super) first_call: Option<Call>,
}

/// How a check ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Verdict {
    Verified { largest_error: f64 },
    NotVerified { reason: String, remedy: &'static str },
    Differs { message: String, first: Option<Layer> },
}

impl Check {
    /// The signature, and the device if the check got as far as one.
    pub(crate) fn place(&self) -> String {
        if self.device.is_empty() { self.signature.clone() } else { format!("{} on {}", self.signature, self.device) }
    }

    /// The layers of a quantized file with what each loses, the worst first.
    pub(crate) fn largest_losses(&self) -> Vec<(&Layer, f64)> {
        let mut losses: Vec<_> = self.layers.iter().filter_map(|layer| Some((layer, layer.loss?))).collect();
        losses.sort_by(|a, b| b.1.total_cmp(&a.1));
        losses
    }

    pub(super) fn new(verdict: Verdict) -> Self {
        Self {
            signature: String::new(),
            device: String::new(),
            verdict,
            tolerance: None,
            notes: Vec::new(),
            layers: Vec::new(),
            first_call: None,
        }
    }

    pub(super) fn of_mismatch(sides: &mut Sides, pair: &Pair, inputs: &[Tensor], mismatch: Mismatch) -> Result<Self> {
        let layers = sides.layers(pair, inputs)?;
        let first = layers.iter().find(|layer| layer.error > mismatch.tolerance).cloned();
        Ok(Self {
            layers,
            tolerance: Some(mismatch.tolerance),
            ..Self::new(Verdict::Differs { message: mismatch.message, first })
        })
    }

    pub(super) fn of_agreement(
        sides: &mut Sides,
        pair: &Pair,
        inputs: &[Tensor],
        agreement: &Agreement,
        options: &Options,
    ) -> Result<Self> {
        let mut check = Self::new(Verdict::Verified { largest_error: agreement.largest_error });
        check.tolerance = agreement.answers.iter().map(|answer| sides.tolerance_for(answer)).reduce(f64::max);
        for (port, _) in pair.source.outputs.iter().zip(&agreement.answers).filter(|(_, answer)| answer.history.random)
        {
            check.notes.push(format!("`{}` is random, so only its shape and dtype were checked", port.name));
        }
        if agreement.ties > 0 {
            let ties = crate::diagnostic::counted(agreement.ties, "element");
            check.notes.push(format!("left out: {ties} that rounding alone decides, as in a tie"));
        }
        if options.layers {
            check.layers = sides.layers(pair, inputs)?;
        }
        Ok(check)
    }
}
