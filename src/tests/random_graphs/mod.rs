//! Converts and verifies seeded random graphs. `GRAPHS=first..end` picks the seeds, and `KEEP=folder` leaves the
//! models, their files and their answers there.

mod draft;
mod motifs;

use std::path::Path;

use crate::diagnostic::Diagnostics;
use crate::engine::Device;
use crate::import::{Selection, Source};
use crate::ir::Port;
use crate::legalize;
use crate::progress::Progress;
use crate::runtimes::Target;
use crate::tensor::files::PendingFile;
use crate::tensor::{NamedTensors, Tensor, npz};
use crate::verify::{self, Evaluator, Verdict};
use anyhow::{Result, bail};
use draft::Draft;
use rayon::prelude::*;

/// A graph, and the names of its outputs.
fn random_graph(seed: u64) -> (Draft, Vec<String>) {
    let mut d = Draft::new(seed);
    d.open_share = d.pick(&[0.0, 0.0, 0.3, 0.7]);
    let size = d.rng.usize(2..=4);
    for _ in 0..d.rng.usize(1..=2) {
        // Sizes are mostly alike, so that a wrong axis still fits.
        let shape: Vec<usize> = (0..d.pick(&[4, 4, 4, 3, 2, 1])).map(|_| d.pick(&[size, size, size, 1, 3])).collect();
        d.input(&shape);
    }
    let mut last = d.any_live();
    for _ in 0..d.rng.usize(2..=14) {
        let (motif, other) = (d.pick(motifs::MOTIFS), d.any_live());
        let operand = d.mostly(last, &[other]);
        last = motif(&mut d, operand).unwrap_or(last);
    }
    let mut outputs = vec![last, if d.rng.u8(..3) == 0 { d.any_live() } else { last }];
    outputs.dedup();
    (d, outputs.iter().map(|id| format!("n{id}")).collect())
}

/// For tests/python/test_random_graphs.py: the inputs that the graph was drawn with, on which every tensor is finite,
/// and each output as it is and under rounding noise.
fn save_answers(draft: &Draft, source: &Source, path: &Path) -> Result<()> {
    const NOISY_RUNS: u64 = 32;
    let signature = &source.signatures[0];
    let sample = |port: &Port| Ok(draft.samples[port.name[1..].parse::<usize>()?].clone());
    let inputs: Vec<Tensor> = signature.inputs.iter().map(sample).collect::<Result<_>>()?;
    let evaluators = (0..NOISY_RUNS).map(|seed| Evaluator::noisy(source, seed));
    let run = |mut evaluator: Evaluator| evaluator.call(&signature.graph, &inputs, None);
    let runs: Vec<_> = [Evaluator::new(source)].into_iter().chain(evaluators).map(run).collect::<Result<_>>()?;
    let mut arrays: NamedTensors =
        signature.inputs.iter().map(|port| format!("in/{}", port.name)).zip(inputs).collect();
    for (at, port) in signature.outputs.iter().enumerate() {
        let versions: Vec<Tensor> = runs.iter().map(|answers| answers[at].tensor.clone()).collect();
        arrays.push((format!("out/{}", port.name), crate::kernels::stack(&versions, 0)?));
    }
    let file = PendingFile::create(path)?;
    npz::write_to(&file, &arrays)?;
    file.keep()
}

/// Whether the graph was verified, and not merely converted.
fn check(seed: u64, folder: &Path) -> Result<bool> {
    let ((draft, outputs), path) = (random_graph(seed), folder.join(format!("{seed}.pbtxt")));
    std::fs::write(&path, format!("# --outputs {}\n{}", outputs.join(","), draft.text))?;
    let source = legalize::load(&path, &Selection { outputs, ..Selection::default() })?;
    let file = PendingFile::create(&path.with_extension("tflite"))?;
    let options = verify::Options { devices: vec![Device::Cpu], ..verify::Options::default() };
    let target = if seed % 4 == 3 { Target::GPU } else { Target::CPU };
    let conversion =
        match crate::converter::pipeline::convert(&source, &file, target, None, options, &Progress::default())
            .map_err(|error| Diagnostics::from_error("", error))
        {
            Ok(conversion) => conversion,
            Err(errors) if errors.0.iter().all(|error| error.code == "open-dimension") => return Ok(false),
            Err(errors) => bail!(errors),
        };
    file.keep()?;
    if std::env::var_os("KEEP").is_some() {
        save_answers(&draft, &source, &path.with_extension("npz"))?;
    }
    match &conversion.checks[0].verdict {
        Verdict::Differs { message, first } => bail!("{message}; first at {first:?}"),
        verdict => Ok(matches!(verdict, Verdict::Verified { .. })),
    }
}

#[test]
fn random_graphs_convert_and_verify() {
    let range = std::env::var("GRAPHS").unwrap_or("0..400".into());
    let (first, end) =
        range.split_once("..").map(|(first, end)| (first.parse::<u64>().unwrap(), end.parse().unwrap())).unwrap();
    let outcome = |seed: u64| {
        let scratch = tempfile::tempdir().unwrap();
        let folder = std::env::var_os("KEEP").map_or(scratch.path().to_owned(), Into::into);
        check(seed, &folder).map_err(|error| format!("seed {seed}: {error}"))
    };
    let outcomes: Vec<Result<bool, String>> = (first..end).into_par_iter().map(outcome).collect();
    let verified = outcomes.iter().filter(|outcome| **outcome == Ok(true)).count();
    let failures: Vec<String> = outcomes.into_iter().filter_map(Result::err).collect();
    println!("{verified} of {} were verified", end - first);
    assert!(failures.is_empty(), "{} failed:\n{}", failures.len(), failures.join("\n"));
    // The rest ignore their inputs, or take only the open sizes that they were drawn with.
    assert!(verified as f64 > 0.7 * (end - first) as f64, "only {verified} were verified");
}
