//! Calibration samples, read a file at a time.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use crate::diagnostic::Diagnostic;
use crate::engine::bind_data;
use crate::ir::{Port, Signature, Type};
use crate::tensor::npz::Arrays;
use crate::tensor::{DType, Tensor};

/// One `.npz` or `.npy` file, or a folder of them. The first axis of each array counts the samples.
#[derive(Clone, Debug)]
pub struct Samples {
    files: Vec<PathBuf>,
}

fn fault(message: impl std::fmt::Display) -> Diagnostic {
    Diagnostic::new("bad-calibration", message)
}

impl Samples {
    pub fn open(path: &Path) -> Result<Self> {
        if !path.is_dir() {
            return Ok(Self { files: vec![path.into()] });
        }
        let listed = path.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut files: Vec<PathBuf> = listed.map_err(|error| fault(error).in_file(path))?;
        let is = |file: &PathBuf, kind: &str| file.extension().is_some_and(|own| own.eq_ignore_ascii_case(kind));
        // Beside archives of samples, a lone array is something else, such as their labels.
        let kind = if files.iter().any(|file| is(file, "npz")) { "npz" } else { "npy" };
        files.retain(|file| is(file, kind));
        files.sort();
        let error = fault("there are no samples: the folder holds no .npz file and no .npy file").in_file(path);
        ensure!(!files.is_empty(), error.help("save them there, as in `numpy.savez(\"0.npz\", image=samples)`"));
        Ok(Self { files })
    }

    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// The inputs of each call of `signature`, in order.
    pub(super) fn calls<'a>(&'a self, signature: &'a Signature) -> impl Iterator<Item = Result<Vec<Tensor>>> + Send {
        self.files.iter().flat_map(move |file| {
            match Arrays::open(file).and_then(|arrays| calls_in(&arrays, signature)) {
                Ok(calls) => calls.into_iter().map(Ok).collect(),
                Err(error) => {
                    let error = Diagnostic { code: "bad-calibration", ..Diagnostic::from_error("", error) };
                    vec![Err(error.in_file(file).into())]
                }
            }
        })
    }
}

fn calls_in(arrays: &Arrays, signature: &Signature) -> Result<Vec<Vec<Tensor>>> {
    let mut calls: Vec<Vec<Tensor>> = vec![Vec::new()];
    for (at, (port, &value)) in signature.inputs.iter().zip(&signature.graph.inputs).enumerate() {
        let ty = &signature.graph[value].ty;
        let stacked = ty.sizes().into_iter().map(|size| if size < 0 { ",any".into() } else { format!(",{size}") });
        let (name, stacked) = (&port.name, stacked.collect::<String>());
        let help = format!("save N samples as an array of type {}[N{stacked}] under the key `{name}`", ty.dtype);
        let samples =
            samples_for(arrays, signature, port, ty).map_err(|error| Diagnostic::from_error("", error).help(help))?;
        if at == 0 {
            calls.resize(samples.len(), Vec::new());
        }
        let (first, count) = (&signature.inputs[0].name, samples.len());
        let uneven =
            format!("the arrays differ in their numbers of samples: `{first}` has {}, `{name}` {count}", calls.len());
        ensure!(count == calls.len(), fault(uneven).help("give every input as many"));
        calls.iter_mut().zip(samples).for_each(|(call, sample)| call.push(sample));
    }
    Ok(calls)
}

/// An array for one signature alone is named `signature/input`.
fn samples_for(arrays: &Arrays, signature: &Signature, port: &Port, ty: &Type) -> Result<Vec<Tensor>> {
    let name = &port.name;
    let qualified = format!("{}/{name}", signature.key);
    let Some(key) = arrays.key_for(&[&qualified, name], signature.inputs.len() == 1) else {
        bail!("there is no array for the input `{name}` of `{}`; {}", signature.key, arrays.listing());
    };
    let array = arrays.get(key)?;
    let unsuited = || anyhow::anyhow!("the input `{name}` is {ty}, but its array of samples is {array}");
    let (&rows, row) = array.shape().split_first().ok_or_else(unsuited)?;
    ensure!(!array.is_empty(), "there are no samples for the input `{name}`: its array is {array}");
    // Without an axis of its own for the samples, an array is cut into batches.
    let (count, shape) = match ty.shape.first().map(|batch| batch.known().unwrap_or(1) as usize) {
        Some(batch @ 1..) if array.rank() == ty.rank() && rows % batch == 0 => (rows / batch, [&[batch], row].concat()),
        _ => (rows, row.to_vec()),
    };
    let size = array.bytes().len() / count;
    let sample = |at: usize| {
        let sample = Tensor::from_bytes(array.dtype(), &shape, array.bytes().slice(at * size..(at + 1) * size))?;
        let bound = bind_data(&vec![(name.clone(), sample)], std::slice::from_ref(port), [ty]);
        let sample = bound.map_err(|_| unsuited())?.remove(0);
        let has_nan = ty.dtype == DType::F32 && sample.values::<f32>()?.iter().any(|value| value.is_nan());
        ensure!(!has_nan, "sample {at} for the input `{name}` holds NaN, where numbers were expected");
        Ok(sample)
    };
    (0..count).map(sample).collect()
}
