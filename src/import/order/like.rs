//! Gives signatures, inputs and outputs the order that they have in another file.

use std::path::PathBuf;

use anyhow::{Result, bail};
use rustc_hash::FxHashMap;

use super::reorder;
use crate::diagnostic::{Diagnostic, quoted_list};
use crate::import::model::Reference;
use crate::import::{Selection, Signature};
use crate::ir::Port;

/// What a caller who goes by position finds in a converted file.
#[derive(Clone, Debug)]
pub struct Layout {
    pub file: PathBuf,
    pub signatures: Vec<SignatureLayout>,
}

/// A file without signatures has one with an empty key, whose names are those of the tensors.
#[derive(Clone, Debug, Default)]
pub struct SignatureLayout {
    pub key: String,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
}

impl Layout {
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.signatures.iter().map(|old| &*old.key)
    }

    /// Signatures that the file lacks go last.
    pub(super) fn impose(&self, signatures: &mut [Signature], selection: &Selection) -> Result<()> {
        let is_whole = selection.signatures.is_empty() && selection.inputs.is_empty() && selection.outputs.is_empty();
        let mut unplaced: FxHashMap<String, usize> = signatures.iter().map(|new| new.key.clone()).zip(0..).collect();
        let mut ranks = FxHashMap::default();
        for old in &self.signatures {
            let key = if old.key.is_empty() { signatures.first().map_or(&old.key, |new| &new.key) } else { &old.key };
            let (key, new) = match unplaced.remove_entry(key) {
                Some((key, at)) => (key, &mut signatures[at]),
                None if is_whole => bail!(self.other_keys(signatures)),
                None => continue,
            };
            let inputs = self.positions(old, "inputs", &old.inputs, &new.inputs)?;
            let outputs = self.positions(old, "outputs", &old.outputs, &new.outputs)?;
            reorder(new, &[inputs, outputs]);
            ranks.insert(key, ranks.len());
        }
        signatures.sort_by_cached_key(|new| ranks.get(&new.key).copied().unwrap_or(usize::MAX));
        if ranks.is_empty() { Err(self.other_keys(signatures).into()) } else { Ok(()) }
    }

    fn mismatch(&self, message: String) -> Diagnostic {
        let error = Diagnostic::new("unlike", message).in_file(&self.file);
        error.help("give --like a file that was converted from this model, with the same inputs and outputs")
    }

    fn other_keys(&self, signatures: &[Signature]) -> Diagnostic {
        let old = quoted_list(self.signatures.iter().map(|old| &old.key));
        let new = quoted_list(signatures.iter().map(|new| &new.key));
        self.mismatch(format!("the signatures of the file that --like names are {old}, but the model's are {new}"))
    }

    fn positions(&self, signature: &SignatureLayout, side: &str, old: &[Port], new: &[Port]) -> Result<Vec<usize>> {
        let has_names = !signature.key.is_empty();
        let found = if has_names { positions_by(old, new, |port| &port.name) } else { positions_of_tensors(old, new) };
        found.ok_or_else(|| {
            let [old, new] = [old, new].map(|ports| quoted_list(ports.iter().map(|port| &port.name)));
            let error =
                self.mismatch(format!("the {side} of the file that --like names are {old}, but the model's are {new}"));
            if has_names { error.note(format!("in the signature `{}`", signature.key)) } else { error }.into()
        })
    }
}

/// Where each tensor of a file without signatures is among a model's `ports`, if the names tell.
pub fn positions_of_tensors(tensors: &[Port], ports: &[Port]) -> Option<Vec<usize>> {
    match (tensors, ports) {
        // TensorFlow's converter gives this name to the result of any function.
        ([only], [_]) if only.name == "Identity" => Some(vec![0]),
        _ => positions_by(tensors, ports, |port| &port.tensor_name)
            .or_else(|| positions_by(tensors, ports, |port| &port.name)),
    }
}

/// `x` and `x:0` are one name.
fn positions_by(old: &[Port], new: &[Port], name: fn(&Port) -> &String) -> Option<Vec<usize>> {
    let mut places: FxHashMap<Reference, Vec<usize>> = FxHashMap::default();
    for (at, port) in new.iter().enumerate().rev() {
        places.entry(Reference::parse(name(port))).or_default().push(at);
    }
    let found = old.iter().map(|port| places.get_mut(&Reference::parse(&port.name))?.pop());
    found.collect::<Option<_>>().filter(|_| old.len() == new.len())
}
