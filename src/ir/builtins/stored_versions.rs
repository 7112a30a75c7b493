//! Holds the table's versions against those that TensorFlow 2.21's converter writes. `testdata/versions.py` stores them.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use serde_json::Value;

use super::{Field, Op, Usage, Version};
use crate::ir::{Facts, Type};
use crate::kernels::Quantization;
use crate::tensor::DType;

/// An operator's name and version, with a reason.
type Exceptions = &'static [(&'static str, i32, &'static str)];

/// Our versions that are higher than TensorFlow's for the same tensors.
const HIGHER: Exceptions = &[
    ("ADD", 3, "we set the option for int16 scales that are not powers of two"),
    ("SUB", 5, "we set the option for int16 scales that are not powers of two"),
    ("DEPTHWISE_CONV_2D", 5, "TensorFlow's rule for int16 also wants int16 weights"),
    ("DEQUANTIZE", 5, "TensorFlow's rule for many scales wants int8, and the probe gets uint8"),
    ("SELECT", 2, "TensorFlow's rule for int8 looks at the condition"),
    ("SUM", 2, "TensorFlow has no rule for int16"),
];

/// TensorFlow's versions for uses that we never write, and so have no rule for.
const ONLY_THEIRS: Exceptions = &[
    ("BATCH_MATMUL", 4, "float data with int8 weights"),
    ("DEPTHWISE_CONV_2D", 6, "float data with int8 weights"),
    ("CONV_2D", 8, "the option that names the bias's dtype"),
    ("FULLY_CONNECTED", 11, "the option that names the bias's dtype"),
    ("EQUAL", 2, "quantized data"),
    ("QUANTIZE", 3, "many scales"),
];

/// Our versions that TensorFlow's converter does not write.
const ONLY_OURS: Exceptions = &[
    ("CONV_2D", 4, "its rule for int16 also wants int16 weights"),
    ("FULLY_CONNECTED", 7, "its rule for int16 also wants int16 weights"),
    ("FULLY_CONNECTED", 6, "it marks a missing bias as absent, and never leaves it off"),
    ("PADV2", 3, "its int16 quantizer leaves the filler in float32, and cannot write that file anew"),
    ("RELU_0_TO_1", 1, "it makes a RELU of the maximum with 0 first"),
];

/// Stands in where TensorFlow names no release, as for a custom operator.
const FIRST_RELEASE: [u8; 3] = [1, 5, 0];

/// One operator in one of TensorFlow's files.
struct Use {
    line: String,
    name: &'static str,
    ours: Version,
    their_number: i32,
    /// The file's `min_runtime_version`.
    their_release: [u8; 3],
    /// Whether the file has no other operator, which might need a later release.
    is_alone: bool,
}

impl Use {
    /// The table names no patch releases, so for one of them it may give the release before or after.
    fn agrees(&self) -> bool {
        let [major, minor, patch] = self.their_release;
        let earliest = if self.is_alone { [major, minor] } else { [0, 0] };
        let latest = [major, minor + patch.min(1)];
        self.ours.number == self.their_number && (earliest..=latest).contains(&self.ours.release)
    }

    fn is_higher(&self) -> bool {
        self.ours.number > self.their_number && listed(HIGHER).contains(&(self.name, self.ours.number))
    }

    fn is_only_theirs(&self) -> bool {
        self.ours.number < self.their_number && listed(ONLY_THEIRS).contains(&(self.name, self.their_number))
    }
}

fn facts(tensor: &Value) -> Result<Facts> {
    if tensor.is_null() {
        return Ok(Type::fixed(DType::F32, &[0]).into());
    }
    let dtype = DType::ALL.iter().find(|dtype| tensor[0] == dtype.name()).unwrap_or_else(|| panic!("{tensor}"));
    let shape: Vec<usize> = serde_json::from_value(tensor[1].clone())?;
    let plain = Facts::from(Type::fixed(*dtype, &shape));
    Ok(match tensor[2].as_u64().zip(tensor[3].as_f64()) {
        Some((count, scale)) => plain.quantized(Quantization::symmetric(vec![scale as f32; count as usize], 0)),
        None => plain,
    })
}

fn with_options(op: &Op, options: &Value) -> Result<Op> {
    let settings = op.settings();
    op.with_fields(&mut |slot, default| {
        let given = settings.iter().find(|setting| setting.slot == slot).and_then(|own| options[own.name].as_i64());
        Ok(match (given, default) {
            (Some(value), Field::Byte(_)) => Field::Byte(value as u8),
            (Some(value), Field::Word(_)) => Field::Word(value as u32),
            (_, default) => default,
        })
    })
}

/// `None` for an operator that the table lacks.
fn read_use(line: &str, ops: &[Op]) -> Result<Option<Use>> {
    let stored: Value = serde_json::from_str(line)?;
    let Some(op) = ops.iter().find(|op| stored["name"] == op.spec().name) else { return Ok(None) };
    let tensors = |side: &str| stored[side].as_array().unwrap().iter().map(facts).collect::<Result<Vec<_>>>();
    let inputs = tensors("inputs")?;
    let outputs = tensors("outputs")?;
    let usage = Usage { inputs: &Vec::from_iter(&inputs), outputs: &Vec::from_iter(&outputs) };
    let release: Vec<u8> = serde_json::from_value(stored["release"].clone())?;
    Ok(Some(Use {
        line: line.into(),
        name: op.spec().name,
        ours: with_options(op, &stored["options"])?.version(&usage).unwrap(),
        their_number: serde_json::from_value(stored["version"].clone())?,
        their_release: release.try_into().unwrap_or(FIRST_RELEASE),
        is_alone: stored["alone"] == true,
    }))
}

fn stored_uses() -> Result<Vec<Use>> {
    let text = std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata/versions.jsonl"))?;
    let ops = Op::all();
    text.lines().filter_map(|line| read_use(line, &ops).transpose()).collect()
}

fn listed(exceptions: Exceptions) -> BTreeSet<(&'static str, i32)> {
    exceptions.iter().map(|&(name, number, _)| (name, number)).collect()
}

#[test]
fn versions_and_releases_are_tensorflows() -> Result<()> {
    let uses = stored_uses()?;
    let wrong = uses.iter().filter(|own| !own.agrees() && !own.is_higher() && !own.is_only_theirs());
    let wrong: Vec<String> = wrong.map(|own| format!("the table gives {:?} for {}", own.ours, own.line)).collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));

    let higher = uses.iter().filter(|own| own.is_higher()).map(|own| (own.name, own.ours.number));
    assert_eq!(listed(HIGHER), higher.collect(), "HIGHER has a needless entry");
    let only_theirs = uses.iter().filter(|own| own.is_only_theirs()).map(|own| (own.name, own.their_number));
    assert_eq!(listed(ONLY_THEIRS), only_theirs.collect(), "ONLY_THEIRS has a needless entry");
    Ok(())
}

#[test]
fn every_version_has_a_stored_use() -> Result<()> {
    let uses = stored_uses()?;
    let checked = uses.iter().filter(|own| own.agrees() || own.is_higher());
    let met: BTreeSet<_> = checked.map(|own| (own.name, own.ours.number)).collect();
    let ops = Op::all();
    let versions = ops.iter().flat_map(|op| op.version_numbers().iter().map(|&number| (op.spec().name, number)));
    let unmet: BTreeSet<_> = versions.filter(|version| !met.contains(version)).collect();
    let named = listed(ONLY_OURS);
    assert!(unmet.is_subset(&named), "add a probe to testdata/versions.py for {:?}", &unmet - &named);
    assert!(named.is_subset(&unmet), "take {:?} out of ONLY_OURS", &named - &unmet);
    Ok(())
}
