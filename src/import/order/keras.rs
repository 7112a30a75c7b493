//! The order of a Keras 2 model's outputs, which are named after the layers that give them.

use std::path::Path;

use anyhow::Result;
use indexmap::IndexSet;
use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::Value as Json;

use crate::import::model::{Function, Model};
use crate::import::objects::Objects;
use crate::import::proto::Fields;
use crate::import::storage::Storage;

/// What a model tells of the layers that give its outputs. Nothing, unless it is a Keras model.
pub struct Layers<'m> {
    described: Option<Vec<String>>,
    /// The model's own function.
    traced: Option<&'m Function>,
}

impl<'m> Layers<'m> {
    pub fn of(model: &'m Model, objects: &Objects, storage: &Storage, folder: &Path) -> Result<Self> {
        let file = folder.join("keras_metadata.pb");
        let described = if storage.has(&file) {
            let metadata = storage.read(&file)?;
            // The model is the first of the objects that it describes.
            Fields(&metadata).numbered(1).next().and_then(|root| described_layers(root.ok()?))
        } else {
            objects.at(&[]).and_then(|root| described_layers(&root.user_object?.metadata))
        };
        let traced = described.is_none().then(|| own_function(model, objects)).flatten();
        Ok(Self { described, traced })
    }

    /// `names` in the model's order, if they are its outputs.
    pub fn outputs<'r>(&self, names: &[&'r str]) -> Option<Vec<&'r str>> {
        let names: FxHashSet<&str> = names.iter().copied().collect();
        let traced = self.traced.and_then(|function| traced_layers(function, names.len()));
        let layers = self.described.as_ref().or(traced.as_ref()).filter(|layers| layers.len() == names.len())?;
        numbered_apart(layers).iter().map(|name| names.get(&**name).copied()).collect()
    }
}

/// The description is JSON with every layer in it. The model's own outputs come after those of any model inside it.
fn described_layers(description: &[u8]) -> Option<Vec<String>> {
    const KEY: &[u8] = b"\"output_layers\":";
    let rest = &description[memchr::memmem::rfind(description, KEY)? + KEY.len()..];
    layers_in(&serde_json::Deserializer::from_slice(rest).into_iter().next()?.ok()?)
}

/// An output is a list that starts with its layer's name. A dictionary of outputs has no order.
fn layers_in(outputs: &Json) -> Option<Vec<String>> {
    let is_tuple = outputs["class_name"] == "__tuple__";
    match &(if is_tuple { &outputs["items"] } else { outputs }).as_array()?[..] {
        [Json::String(layer), ..] => Some(vec![layer.clone()]),
        several => several.iter().map(layers_in).collect::<Option<Vec<_>>>().map(|layers| layers.concat()),
    }
}

fn own_function<'m>(model: &'m Model, objects: &Objects) -> Option<&'m Function> {
    let traces = objects.at(&["call_and_return_all_conditional_losses"])?.function?.concrete_functions;
    model.function(traces.first()?).ok()
}

/// `tf.saved_model.save` writes no description, but in the model's own function each layer is a scope.
fn traced_layers(function: &Function, count: usize) -> Option<Vec<String>> {
    let layer = |at| Some(function.origin_of_result(at)?.node.split_once('/')?.0.to_owned());
    // Names that are sorted as text come from a dictionary.
    (0..count).map(layer).collect::<Option<Vec<_>>>().filter(|layers| !layers.is_sorted())
}

/// Keras names a layer's second output `layer_1`.
fn numbered_apart(layers: &[String]) -> IndexSet<String> {
    let mut names = IndexSet::new();
    let mut counts = FxHashMap::default();
    for layer in layers {
        let mut name = layer.clone();
        while !names.insert(name) {
            let count = counts.entry(layer).or_insert(0);
            *count += 1;
            name = format!("{layer}_{count}");
        }
    }
    names
}
