//! Reads `.tflite` files, ours or another converter's. Types are taken from the file, and nothing is inferred.

mod envelope;
mod layout;
mod table;
mod tensors;

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
pub use envelope::{Placement, read_part};
pub use layout::layouts;
use rustc_hash::{FxHashMap, FxHashSet};
use table::{File, Table};

use crate::diagnostic::Diagnostic;
use crate::ir::{Field, Graph, Model, Node, Op, Port, Signature, Subgraph, Value, Values, tfl};
use crate::tensor::files;
use crate::tflite::schema::{self, buffer, model, operator, operator_code, port, signature, subgraph, tensor};

const MAX_NESTING: usize = 100;

pub fn is_tflite(file: &[u8]) -> bool {
    file.get(4..8) == Some(schema::FILE_IDENTIFIER.as_bytes())
}

pub fn load(path: &Path) -> Result<Model> {
    read(&files::map(path)?).map_err(|error| blame(error, path))
}

/// Names the file in an error from reading it.
pub fn blame(error: anyhow::Error, path: &Path) -> anyhow::Error {
    let error = Diagnostic::from_error("bad-tflite", error).in_file(path);
    error.help("check that the file was copied whole, or convert the model again").into()
}

/// A file without signatures gets one with an empty key, whose names are those of the tensors.
pub fn read(file: &Bytes) -> Result<Model> {
    ensure!(is_tflite(file), "this is not a .tflite file: it lacks the identifier {}", schema::FILE_IDENTIFIER);
    let tables = File::new(file);
    let root = tables.root()?;
    let version = root.scalar(model::VERSION, 0u32)?;
    ensure!(version == schema::FILE_VERSION, "the file has schema version {version}, not {}", schema::FILE_VERSION);
    let reader = Reader::new(file, &tables)?;
    let signatures = match &root.tables(model::SIGNATURES)?[..] {
        [] => vec![reader.signature(None)?],
        described => described.iter().map(|table| reader.signature(Some(table))).collect::<Result<_>>()?,
    };
    Ok(Model { signatures })
}

struct Reader<'a> {
    file: &'a Bytes,
    tables: &'a File<'a>,
    codes: Vec<Table<'a>>,
    buffers: Vec<Table<'a>>,
    subgraphs: Vec<Table<'a>>,
    /// The subgraphs that operators name. One that is still being read is `None`.
    inner: RefCell<FxHashMap<u32, Option<Subgraph>>>,
    depth: Cell<usize>,
}

fn item<'a, T>(items: &'a [T], index: impl TryInto<usize> + Copy + std::fmt::Display, kind: &str) -> Result<&'a T> {
    let found = index.try_into().ok().and_then(|index| items.get(index));
    found.with_context(|| format!("{kind} {index} is named, but there are only {}", items.len()))
}

fn opcode(described: &Table) -> Result<i32> {
    Ok(described.scalar(operator_code::OPCODE, 0i32)?.max(described.scalar(operator_code::SMALL_OPCODE, 0i8)?.into()))
}

fn builtin(code: i32) -> Option<&'static Op> {
    static BY_CODE: LazyLock<FxHashMap<i32, Op>> =
        LazyLock::new(|| Op::all().into_iter().filter_map(|op| Some((op.spec().code?, op))).collect());
    BY_CODE.get(&code)
}

impl<'a> Reader<'a> {
    fn new(file: &'a Bytes, tables: &'a File<'a>) -> Result<Self> {
        let root = tables.root()?;
        Ok(Self {
            file,
            tables,
            codes: root.tables(model::OPERATOR_CODES)?,
            buffers: root.tables(model::BUFFERS)?,
            subgraphs: root.tables(model::SUBGRAPHS)?,
            inner: RefCell::default(),
            depth: Cell::new(0),
        })
    }

    fn signature(&self, described: Option<&Table>) -> Result<Signature> {
        let index = described.map_or(Ok(0), |table| table.scalar(signature::SUBGRAPH, 0u32))?;
        let (mut graph, values) = self.subgraph(index)?;
        let ports = |slot: u16, ends: &[Value]| -> Result<(Vec<Port>, Vec<Value>)> {
            let tensor_name = |value: Value| {
                let name = graph.name(value).map_or("", |name| name);
                self.tables.spend(name.len()).map(|()| name.to_owned())
            };
            let named = |entry: Table| {
                Ok((entry.text(port::NAME)?, *item(&values, entry.scalar(port::TENSOR, 0u32)?, "tensor")?))
            };
            let named: Vec<(String, Value)> = match described {
                Some(table) => table.tables(slot)?.into_iter().map(named).collect::<Result<_>>()?,
                None => ends.iter().map(|&value| Ok((tensor_name(value)?, value))).collect::<Result<_>>()?,
            };
            let [listed, own] = [named.iter().map(|port| &port.1).collect(), FxHashSet::from_iter(ends)];
            let covered = match slot {
                signature::OUTPUTS => listed.is_subset(&own),
                _ => listed == own && named.len() == ends.len(),
            };
            ensure!(covered, "a signature does not name the inputs and outputs of its subgraph");
            let port = |(name, value)| Ok((Port { name, tensor_name: tensor_name(value)? }, value));
            named.into_iter().map(port).collect()
        };
        let (inputs, outputs);
        ((inputs, graph.inputs), (outputs, graph.outputs)) =
            (ports(signature::INPUTS, &graph.inputs)?, ports(signature::OUTPUTS, &graph.outputs)?);
        let key = described.map_or(Ok(String::new()), |table| table.text(signature::KEY))?;
        Ok(Signature { key, inputs, outputs, graph })
    }

    fn inner(&self, index: u32) -> Result<Subgraph> {
        let too_deep = || format!("subgraphs are nested more than {MAX_NESTING} deep");
        if let Some(known) = self.inner.borrow().get(&index) {
            return known.clone().with_context(|| format!("subgraph {index} is recursive: it runs itself"));
        }
        self.inner.borrow_mut().insert(index, None);
        ensure!(self.depth.replace(self.depth.get() + 1) < MAX_NESTING, too_deep());
        let graph = Subgraph::from(self.subgraph(index)?.0);
        ensure!(graph.nesting() <= MAX_NESTING, too_deep());
        self.depth.set(self.depth.get() - 1);
        self.inner.borrow_mut().insert(index, Some(graph.clone()));
        Ok(graph)
    }

    /// The graph, and its values by tensor number.
    fn subgraph(&self, index: u32) -> Result<(Graph, Vec<Value>)> {
        let (table, mut graph, mut values) = (item(&self.subgraphs, index, "subgraph")?, Graph::default(), Vec::new());
        let mut states = Vec::new();
        let mut written = FxHashSet::default();
        for described in table.tables(subgraph::OPERATORS)? {
            written.extend(described.scalars::<i32>(operator::OUTPUTS)?);
        }
        for (number, described) in (0..).zip(table.tables(subgraph::TENSORS)?) {
            let is_state = described.scalar(tensor::IS_VARIABLE, 0u8)? != 0;
            let name = described.text(tensor::NAME)?;
            let facts = self.tensor(&described, is_state && !written.contains(&number));
            let value = graph.add_value(facts.with_context(|| format!("tensor `{name}`"))?);
            graph.offer_name(value, || name.into());
            values.push(value);
            states.extend(is_state.then_some(value));
        }
        let listed = |table: &Table, slot: u16| -> Result<Values> {
            let value =
                |number: i32| if number == -1 { Ok(Value::ABSENT) } else { item(&values, number, "tensor").copied() };
            table.scalars(slot)?.into_iter().map(value).collect()
        };
        graph.inputs = listed(table, subgraph::INPUTS)?.to_vec();
        graph.outputs = listed(table, subgraph::OUTPUTS)?.to_vec();
        for (at, described) in table.tables(subgraph::OPERATORS)?.iter().enumerate() {
            let mut op = self.op(described).with_context(|| format!("operator {at}"))?;
            let (inputs, outputs) = (listed(described, operator::INPUTS)?, listed(described, operator::OUTPUTS)?);
            if let (Some(dtype), Some(&output)) = (op.output_dtype_mut(), outputs.first()) {
                *dtype = graph[output].dtype;
            }
            let origin = outputs.first().and_then(|&output| graph.name(output)).cloned().unwrap_or_default();
            graph.add_node(Node { op, inputs, outputs, origin });
        }
        check_states(&graph, &states)?;
        graph.validate()?;
        Ok((graph, values))
    }

    fn data(&self, index: u32) -> Result<Bytes> {
        if index == 0 {
            return Ok(Bytes::new());
        }
        let table = item(&self.buffers, index, "buffer")?;
        let bytes = match (table.scalar(buffer::OFFSET, 0u64)? as usize, table.scalar(buffer::SIZE, 0u64)? as usize) {
            (offset @ 2.., size) => {
                self.file.get(offset..).and_then(|rest| rest.get(..size)).context("its data lies outside the file")?
            }
            _ => table.bytes(buffer::DATA)?,
        };
        Ok(self.file.slice_ref(bytes))
    }

    fn op(&self, table: &Table) -> Result<Op> {
        let described = item(&self.codes, table.scalar(operator::CODE_INDEX, 0u32)?, "operator code")?;
        let code = opcode(described)?;
        let op = builtin(code).with_context(|| format!("builtin number {code} is not supported"))?;
        if let Op::Custom(_) = op {
            let (name, options) =
                (described.text(operator_code::CUSTOM_CODE)?, table.scalars(operator::CUSTOM_OPTIONS)?);
            return Ok(tfl::Custom::new(name, options, &[]).into());
        }
        let tag = table.scalar(operator::OPTIONS_TAG, 0u8)?;
        let options = table.table(operator::OPTIONS)?.filter(|_| tag == op.spec().options_tag && tag != 0);
        if let Some(options) = options {
            let settings = op.settings();
            self.tables.spend(options.slot_count().into())?;
            for slot in (0..options.slot_count()).filter(|&slot| settings.iter().all(|setting| setting.slot != slot)) {
                let is_harmless = options.scalar(slot, 0u8)? == 0 || op.kernel_choice_slots().contains(&slot);
                ensure!(is_harmless, "option {slot} of {} is not supported", op.name());
            }
        }
        op.with_fields(&mut |slot, default| self.field(options.as_ref(), slot, default))
    }

    /// The runtime reads a missing options table as zeros, and not as the defaults.
    fn field(&self, options: Option<&Table>, slot: u16, default: Field) -> Result<Field> {
        Ok(match default {
            Field::Byte(default) => Field::Byte(options.map_or(Ok(0), |table| table.scalar(slot, default))?),
            Field::Word(default) => Field::Word(options.map_or(Ok(0), |table| table.scalar(slot, default))?),
            Field::Long(default) => Field::Long(options.map_or(Ok(0), |table| table.scalar(slot, default))?),
            Field::Words(default) => Field::Words(options.map_or(Ok(default), |table| table.scalars(slot))?),
            Field::Text(default) => Field::Text(options.map_or(Ok(default), |table| table.text(slot))?),
            Field::Graph(_) => Field::Graph(self.inner(options.map_or(Ok(0), |table| table.scalar(slot, 0u32))?)?),
        })
    }
}

/// An LSTM overwrites its state tensors, so each must be a variable, and serve it alone.
fn check_states(graph: &Graph, states: &[Value]) -> Result<()> {
    let recurrent = graph.nodes().iter().filter(|node| matches!(node.op, Op::SequenceLstm(_)));
    let mut used: Vec<Value> =
        recurrent.filter_map(|node| node.inputs.get(tfl::SequenceLstm::STATES)).flatten().copied().collect();
    used.sort();
    let readers = graph.use_counts();
    ensure!(
        used == states && states.iter().all(|state| readers[state.index()] == 1),
        "a variable tensor is supported only as the state of one LSTM"
    );
    Ok(())
}
