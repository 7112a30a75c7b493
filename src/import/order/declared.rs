//! The order in which the author of a TensorFlow 2 model gave a signature's inputs and outputs.
//!
//! A signature is a wrapper that takes and gives its tensors sorted by name, and calls the author's function with
//! them in that function's own order.

use std::cell::OnceCell;
use std::hash::Hash;
use std::path::Path;

use anyhow::Result;
use bytes::Bytes;
use rustc_hash::FxHashMap;

use super::{keras, natural, permuted};
use crate::import::model::{Function, Model, Reference};
use crate::import::node_def::NodeDef;
use crate::import::objects::Objects;
use crate::import::proto::{SavedConcreteFunction, StructuredValue, decode};
use crate::import::request::{End, Request};
use crate::import::storage::Storage;

/// A model that was loaded and saved again has a wrapper for each time.
const MOST_WRAPPERS: usize = 16;

pub struct Declared<'m> {
    model: &'m Model,
    storage: &'m Storage,
    folder: &'m Path,
    objects: OnceCell<Objects>,
    layers: OnceCell<keras::Layers<'m>>,
}

/// A wrapper, and its call of the next function.
type Wrapping<'m> = (&'m Function, &'m NodeDef);

impl<'m> Declared<'m> {
    pub fn new(model: &'m Model, storage: &'m Storage, folder: &'m Path) -> Self {
        Self { model, storage, folder, objects: OnceCell::new(), layers: OnceCell::new() }
    }

    fn objects(&self) -> &Objects {
        self.objects.get_or_init(|| Objects::of(self.model))
    }

    fn layers(&self) -> Result<&keras::Layers<'m>> {
        if let Some(layers) = self.layers.get() {
            return Ok(layers);
        }
        let layers = keras::Layers::of(self.model, self.objects(), self.storage, self.folder)?;
        Ok(self.layers.get_or_init(|| layers))
    }

    pub fn inputs<'r>(&self, signature: &'r Request) -> Vec<&'r str> {
        let traced = self.calls(signature).and_then(|(top, wrappers)| {
            let given = first_positions(top, Some);
            let passed = Vec::from_iter(
                wrappers.iter().map(|(wrapper, call)| first_positions(call, |input| wrapper.argument(input))),
            );
            let place = |end: &End| {
                let first = given.get(&Reference::parse(&end.port.tensor_name))?;
                passed.iter().try_fold(first, |at, positions| positions.get(at)).copied()
            };
            Some((sorted_by(&signature.inputs, place)?, wrappers.last()?.1))
        });
        self.settle(&signature.inputs, traced, |function| &function.canonicalized_input_signature)
    }

    pub fn outputs<'r>(&self, signature: &'r Request) -> Result<Vec<&'r str>> {
        let traced = self.calls(signature).and_then(|(_, wrappers)| {
            let place = |end: &End| {
                wrappers.iter().try_fold(Reference::parse(&end.port.tensor_name).index, |at, (wrapper, call)| {
                    wrapper.origin_of_result(at).filter(|origin| origin.node == &*call.name).map(|origin| origin.index)
                })
            };
            Some((sorted_by(&signature.outputs, place)?, wrappers.last()?.1))
        });
        // Keras 2 makes a dictionary of its list of outputs.
        if traced.as_ref().is_some_and(|(names, _)| names.is_sorted())
            && let names = Vec::from_iter(signature.outputs.iter().map(|end| &*end.port.name))
            && let Some(listed) = self.layers()?.outputs(&names)
        {
            return Ok(listed);
        }
        Ok(self.settle(&signature.outputs, traced, |function| &function.output_signature))
    }

    /// The top-level call of a signature, and the wrappers that it goes through.
    fn calls(&self, signature: &Request) -> Option<(&'m NodeDef, Vec<Wrapping<'m>>)> {
        let named = signature.outputs.first().map(|end| &end.port.tensor_name).or(signature.call.as_ref())?;
        let top = self.model.nodes.get(Reference::parse(named).node)?;
        let wrapping = |call: &NodeDef| {
            let name = call.callee().filter(|name| name.starts_with("__inference_signature_wrapper"))?;
            let wrapper = self.model.function(&name).ok()?;
            Some((wrapper, wrapper.nodes.values().find(|node| node.callee().is_some())?))
        };
        let wrappers = std::iter::successors(wrapping(top), |(_, call)| wrapping(call));
        Some((top, wrappers.take(MOST_WRAPPERS).collect()))
    }

    /// `traced` has the names in the order of the author's function, and the call of that. A dictionary there has
    /// no order of its own, and is sorted as text.
    fn settle<'r>(
        &self,
        ends: &'r [End],
        traced: Option<(Vec<&'r str>, &NodeDef)>,
        structure: fn(&SavedConcreteFunction) -> &Bytes,
    ) -> Vec<&'r str> {
        let mut by_name = Vec::from_iter(ends.iter().map(|end| &*end.port.name));
        by_name.sort_by_cached_key(|name| natural::key(name));
        let Some((names, call)) = traced.filter(|(names, _)| *names != by_name) else { return by_name };
        let saved = call.callee().and_then(|name| decode(structure(self.objects().function(&name)?)).ok());
        match saved.map(|structure| leaves(&structure, &mut (0..))) {
            Some(positions) if positions.len() == names.len() => permuted(&names, &positions),
            _ if names.is_sorted() => by_name,
            _ => names,
        }
    }
}

/// Where each key first occurs among the inputs of `call`.
fn first_positions<'m, K: Hash + Eq>(
    call: &'m NodeDef,
    key: impl Fn(Reference<'m>) -> Option<K>,
) -> FxHashMap<K, usize> {
    let mut positions = FxHashMap::default();
    for (at, input) in call.inputs().enumerate() {
        if let Some(key) = key(Reference::parse(input)) {
            positions.entry(key).or_insert(at);
        }
    }
    positions
}

fn sorted_by(ends: &[End], place: impl Fn(&End) -> Option<usize>) -> Option<Vec<&str>> {
    let mut placed: Vec<_> = ends.iter().map(|end| Some((place(end)?, &*end.port.name))).collect::<Option<_>>()?;
    placed.sort();
    Some(placed.into_iter().map(|(_, name)| name).collect())
}

/// Numbers the tensors of a structure as TensorFlow flattens it, and lists them with each dictionary's keys by value.
fn leaves(value: &StructuredValue, numbers: &mut std::ops::RangeFrom<usize>) -> Vec<usize> {
    if value.tensor_spec_value.is_some() {
        return Vec::from_iter(numbers.next());
    }
    if let Some(dictionary) = &value.dict_value {
        let mut entries =
            Vec::from_iter(dictionary.fields.iter().filter_map(|entry| Some((&entry.key, entry.value.as_ref()?))));
        entries.sort_by_key(|(key, _)| *key);
        let mut entries =
            Vec::from_iter(entries.into_iter().map(|(key, value)| (natural::key(key), leaves(value, numbers))));
        entries.sort();
        return entries.into_iter().flat_map(|(_, leaves)| leaves).collect();
    }
    let items = value.list_value.iter().chain(&value.tuple_value).flat_map(|list| &list.values);
    let fields = value.named_tuple_value.iter().flat_map(|tuple| &tuple.values).flat_map(|field| &field.value);
    items.chain(fields).flat_map(|item| leaves(item, numbers)).collect()
}
