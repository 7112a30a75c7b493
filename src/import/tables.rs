//! The contents of lookup tables, from constants or from files in the model's own folder.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::FxHashMap;

use super::attr::data_dtype;
use super::model::{Model, Reference};
use super::node_def::NodeDef;
use super::proto::{AssetFileDef, decode};
use super::steps::{Step, origin};
use super::variables::{Variables, address, assignment, constant};
use super::{Edge, VariableId};
use crate::diagnostic::Diagnostic;
use crate::kernels;
use crate::tensor::{DType, StringId, Tensor};

/// Steps that run as the model loads.
struct Loading<'m> {
    steps: Vec<Step<'m>>,
    /// What each variable is given last, by the address of its node.
    assigned: FxHashMap<usize, Edge>,
}

/// Where the tables get their contents. Each search is made once, for all of them.
#[derive(Default)]
pub struct Fillers<'m> {
    /// For each table found so far, some steps and the position of the one that fills it.
    found: FxHashMap<VariableId, (Arc<Loading<'m>>, usize)>,
    has_searched_init_op: bool,
    /// The asset whose path the loader feeds to a node, by the node's address.
    assets: Option<FxHashMap<usize, String>>,
}

fn fills_table(node: &NodeDef) -> bool {
    node.op.starts_with("InitializeTable") && !node.op.contains("Dataset") || node.op.starts_with("LookupTableImport")
}

impl<'m> Variables<'m> {
    fn note_fillers(&mut self, steps: Vec<Step<'m>>) {
        let assignments = steps.iter().filter_map(|step| assignment(&steps, step));
        let assigned = assignments.map(|(_, variable, value)| (address(variable), value)).collect();
        let loading = Arc::new(Loading { steps, assigned });
        let steps = &loading.steps;
        for (at, step) in steps.iter().enumerate().filter(|(_, step)| fills_table(step.node)) {
            let table = step.inputs.first().map(|&handle| VariableId::of(steps[origin(steps, handle).node].node));
            if let Some(Ok(id)) = table {
                self.fillers.found.entry(id).or_insert((loading.clone(), at));
            }
        }
    }

    /// The keys and values that the init op gives a table. A bare graph names none, so there any initializer counts.
    pub fn table(&mut self, table: &NodeDef) -> Result<[Tensor; 2]> {
        let id = VariableId::of(table)?;
        if !self.fillers.has_searched_init_op {
            self.note_fillers(self.init_steps()?);
            self.fillers.has_searched_init_op = true;
        }
        if !self.fillers.found.contains_key(&id) {
            let fillers = self.model.nodes.values().filter(|node| fills_table(node));
            self.note_fillers(self.run(fillers.map(|node| &*node.name))?);
        }
        let Some((loading, at)) = self.fillers.found.get(&id).cloned() else {
            let error = Diagnostic::new("missing-table", "nothing in the model fills this table");
            bail!(error.help("export the model with the table's initializer"));
        };
        let steps = &loading.steps;
        let filler = &steps[at];
        let contents = match filler.inputs[..] {
            [_, file] if filler.op.contains("TextFile") => {
                let path = self.path_of(&loading, file)?;
                let columns = from_text(&self.storage.read_inside(&self.folder, &path)?, filler.node, table);
                columns.map_err(|error| Diagnostic::from_error("bad-table", error).in_file(&self.folder.join(path)))?
            }
            [_, keys, values] => [self.fold(steps, keys)?, self.fold(steps, values)?],
            _ => bail!("`{}` has the wrong number of inputs", filler.name),
        };
        let [keys, values] = &contents;
        ensure!(keys.rank() == 1 && keys.shape() == values.shape(), "the keys {keys} do not suit the values {values}");
        Ok(contents)
    }

    /// The file that a tensor names, relative to the model's folder.
    fn path_of(&mut self, Loading { steps, assigned }: &Loading<'m>, file: Edge) -> Result<PathBuf> {
        let mut edge = origin(steps, file);
        // TensorFlow 2 passes an asset's path through a variable.
        if let ("ReadVariableOp", [handle]) = (steps[edge.node].op, &steps[edge.node].inputs[..]) {
            let variable = steps[origin(steps, *handle).node].node;
            edge = assigned.get(&address(variable)).copied().unwrap_or(edge);
        }
        let assets = match &mut self.fillers.assets {
            Some(known) => known,
            unread => unread.insert(assets(self.model)?),
        };
        if let Some(name) = assets.get(&address(steps[edge.node].node)) {
            return Ok(Path::new("assets").join(name));
        }
        let text = constant(steps, edge).and_then(|path| Some(path.values::<StringId>().ok()?.first()?.text()));
        Ok(String::from_utf8_lossy(&text.context("the name of the table's file is not a constant")?).as_ref().into())
    }
}

fn assets(model: &Model) -> Result<FxHashMap<usize, String>> {
    let collected = model.meta.collection_def.iter().filter(|entry| entry.key == "saved_model_assets");
    let wrapped = collected.filter_map(|entry| entry.value.as_ref()?.any_list.as_ref()).flat_map(|list| &list.value);
    let collected: Vec<AssetFileDef> = wrapped.map(|any| decode(&any.value)).collect::<Result<_>>()?;
    let fed = |asset: &AssetFileDef| {
        let node = model.nodes.get(Reference::parse(&asset.tensor_info.as_ref()?.name).node)?;
        Some((address(node), asset.filename.clone()))
    };
    // Of several for one node, the first counts.
    Ok(model.meta.asset_file_def.iter().chain(&collected).rev().filter_map(fed).collect())
}

fn from_text(text: &[u8], filler: &NodeDef, table: &NodeDef) -> Result<[Tensor; 2]> {
    const WHOLE_LINE: i64 = -2;
    const LINE_NUMBER: i64 = -1;
    let text: Vec<u8> = text.iter().copied().filter(|&byte| byte != b'\r').collect();
    let mut lines: Vec<&[u8]> = text.split(|&byte| byte == b'\n').collect();
    lines.pop_if(|last| last.is_empty());
    if let Some(Ok(size)) = filler.attribute("vocab_size")?.i.map(usize::try_from) {
        ensure!(size <= lines.len(), "the file has {} lines, but the table needs {size}", lines.len());
        lines.truncate(size);
    }
    let delimiter = filler.attribute("delimiter")?.s.and_then(|text| text.first().copied()).unwrap_or(b'\t');
    let offset = filler.attribute("offset")?.i.unwrap_or(0);
    let column = |index: &str, dtype: &str| {
        let index = filler.attribute(index)?.i.with_context(|| format!("the attribute `{index}` is missing"))?;
        let dtype = data_dtype(table.attribute(dtype)?.r#type.unwrap_or(0))?;
        let field = |(number, line): (usize, &&[u8])| {
            let field = match index {
                _ if line.is_empty() => None,
                WHOLE_LINE => Some(line.to_vec()),
                LINE_NUMBER => Some(offset.wrapping_add(number as i64).to_string().into_bytes()),
                _ => line.split(|&byte| byte == delimiter).nth(index as usize).map(<[u8]>::to_vec),
            };
            field.with_context(|| format!("line {} is empty or has too few columns", number + 1))
        };
        let fields: Vec<Vec<u8>> = lines.iter().enumerate().map(field).collect::<Result<_>>()?;
        match dtype {
            DType::Str => Ok(Tensor::vector(fields.iter().map(|field| StringId::new(field)).collect())),
            _ if dtype.is_float() => kernels::from_floats(dtype, &[fields.len()], numbers(&fields)?),
            _ => kernels::from_ints(dtype, &[fields.len()], numbers(&fields)?),
        }
    };
    Ok([column("key_index", "key_dtype")?, column("value_index", "value_dtype")?])
}

fn numbers<T: std::str::FromStr>(fields: &[Vec<u8>]) -> Result<Vec<T>> {
    let parse = |(at, field): (usize, &Vec<u8>)| {
        let number = str::from_utf8(field).ok().and_then(|text| text.trim().parse().ok());
        number.with_context(|| format!("line {} does not hold a number where the table needs one", at + 1))
    };
    fields.iter().enumerate().map(parse).collect()
}
