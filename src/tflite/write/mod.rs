//! Builds the flatbuffer: everything in the file but the constants' bytes.

mod buffers;

use std::fs::File;
use std::io;

use flatbuffers::{FlatBufferBuilder, Push, UnionWIPOffset, WIPOffset, field_index_to_field_offset};
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use self::buffers::{Buffers, Head};
use super::names::Names;
use crate::ir::{Facts, Field, Graph, Model, Node, Op, Port, Signature, Subgraph, Type, Usage, Value, tfl};
use crate::kernels::Quantization;
use crate::tensor::{DType, Tensor};
use crate::tflite::schema::{
    self, buffer, metadata, model, operator, operator_code, port, quantization, signature, subgraph, tensor,
};

/// A finished table, vector or string.
type Offset = WIPOffset<UnionWIPOffset>;

enum Slot {
    Byte(u8),
    Word(u32),
    Long(i64),
    To(Offset),
}

#[derive(Default)]
struct Writer<'a> {
    builder: FlatBufferBuilder<'a>,
    buffers: Buffers,
    /// Each opcode with its version, and with its name if it is the custom one.
    codes: IndexSet<(i32, i32, Option<String>), FxBuildHasher>,
    /// The first runtime release that has all the operators so far.
    release: [u8; 2],
    /// The number of the first subgraph that is not a signature's.
    first_inner: usize,
    /// The subgraphs from there on, each with its name.
    inner: Vec<(Subgraph, String)>,
    /// The runtime tells by an initializer's number whether it has run.
    initializers: FxHashMap<Subgraph, u32>,
    names: Names,
}

/// Writes a model that has been fitted to an empty `out`, and returns its size in bytes.
pub fn write(model: &Model, out: &File) -> io::Result<u64> {
    let (head, buffers) = build(model);
    buffers.write_after(head, out)
}

fn build(model: &Model) -> (Head, Buffers) {
    let mut writer = Writer { release: [1, 5], first_inner: model.signatures.len(), ..Writer::default() };
    // Callers know the inputs and outputs by these names, so other tensors give way.
    for port in model.signatures.iter().flat_map(|own| own.inputs.iter().chain(&own.outputs)) {
        writer.names.take(&port.tensor_name);
    }
    let (mut subgraphs, signatures): (Vec<_>, Vec<_>) =
        model.signatures.iter().enumerate().map(|(at, signature)| writer.signature(signature, at)).unzip();
    while let Some((graph, name)) = writer.inner.get(subgraphs.len() - writer.first_inner).cloned() {
        subgraphs.push(writer.subgraph(&graph, &Tensors::of(&graph), &name));
    }
    let metadata = writer.metadata();
    let (buffers, fields_from_end) = writer.buffer_tables();
    let codes = writer.operator_codes();
    let fields = [
        (model::VERSION, Slot::Word(schema::FILE_VERSION)),
        (model::OPERATOR_CODES, writer.vector(&codes)),
        (model::SUBGRAPHS, writer.vector(&subgraphs)),
        (model::DESCRIPTION, writer.text("Converted by tf2lite.")),
        (model::BUFFERS, writer.vector(&buffers)),
        (model::METADATA, writer.vector(&metadata)),
        (model::SIGNATURES, writer.vector(&signatures)),
    ];
    let root = writer.table(fields);
    writer.builder.finish(root, Some(schema::FILE_IDENTIFIER));
    let bytes = writer.builder.finished_data().to_vec();
    let position_fields = fields_from_end.into_iter().map(|distance| bytes.len() - distance).collect();
    (Head { bytes, position_fields }, writer.buffers)
}

impl Writer<'_> {
    fn table(&mut self, fields: impl IntoIterator<Item = (u16, Slot)>) -> Offset {
        let start = self.builder.start_table();
        for (slot, field) in fields {
            let slot = field_index_to_field_offset(slot);
            match field {
                Slot::Byte(value) => self.builder.push_slot_always(slot, value),
                Slot::Word(value) => self.builder.push_slot_always(slot, value),
                Slot::Long(value) => self.builder.push_slot_always(slot, value),
                Slot::To(offset) => self.builder.push_slot_always(slot, offset),
            }
        }
        self.builder.end_table(start).as_union_value()
    }

    fn vector<T: Push + 'static>(&mut self, items: &[T]) -> Slot {
        Slot::To(self.builder.create_vector(items).as_union_value())
    }

    fn text(&mut self, text: &str) -> Slot {
        Slot::To(self.builder.create_string(text).as_union_value())
    }

    /// The subgraph, and the signature that names it.
    fn signature(&mut self, signature: &Signature, index: usize) -> (Offset, Offset) {
        let graph = &signature.graph;
        let mut tensors = Tensors::of(graph);
        let ends = graph.inputs.iter().zip(&signature.inputs).chain(graph.outputs.iter().zip(&signature.outputs));
        for (&value, port) in ends {
            let number = tensors.number(value) as usize;
            tensors.names[number].clone_from(&port.tensor_name);
            tensors.ends.insert(value);
        }
        let mut ports = |ports: &[Port], values: &[Value]| {
            let entry = |(named, &value): (&Port, &Value)| {
                let fields =
                    [(port::NAME, self.text(&named.name)), (port::TENSOR, Slot::Word(tensors.number(value) as u32))];
                self.table(fields)
            };
            let entries: Vec<Offset> = ports.iter().zip(values).map(entry).collect();
            self.vector(&entries)
        };
        let fields = [
            (signature::INPUTS, ports(&signature.inputs, &graph.inputs)),
            (signature::OUTPUTS, ports(&signature.outputs, &graph.outputs)),
            (signature::KEY, self.text(&signature.key)),
            (signature::SUBGRAPH, Slot::Word(index as u32)),
        ];
        let described = self.table(fields);
        (self.subgraph(graph, &tensors, &signature.key), described)
    }

    fn subgraph(&mut self, graph: &Graph, tensors: &Tensors, name: &str) -> Offset {
        let described = tensors.values.iter().zip(&tensors.names).map(|(&value, name)| {
            let name = if tensors.ends.contains(&value) { name.into() } else { self.names.take(name) };
            self.tensor(&graph[value], &name, tensors.states.contains(&value))
        });
        let mut described: Vec<Offset> = described.collect();
        let operators: Vec<Offset> =
            graph.nodes().iter().map(|node| self.operator(graph, node, tensors, &mut described)).collect();
        let fields = [
            (subgraph::TENSORS, self.vector(&described)),
            (subgraph::INPUTS, self.vector(&tensors.numbers(&graph.inputs))),
            (subgraph::OUTPUTS, self.vector(&tensors.numbers(&graph.outputs))),
            (subgraph::OPERATORS, self.vector(&operators)),
            (subgraph::NAME, self.text(name)),
        ];
        self.table(fields)
    }

    fn tensor(&mut self, facts: &Facts, name: &str, is_state: bool) -> Offset {
        let signature: Vec<i32> = facts.sizes().into_iter().map(|size| size as i32).collect();
        let shape: Vec<i32> = signature.iter().map(|size| size.abs()).collect();
        let fields = [
            Some((tensor::SHAPE, self.vector(&shape))),
            (shape != signature).then(|| (tensor::SHAPE_SIGNATURE, self.vector(&signature))),
            facts.constant.as_ref().map(|constant| (tensor::BUFFER, Slot::Word(self.buffers.add(constant)))),
            Some((tensor::NAME, self.text(name))),
            Some((tensor::TYPE, Slot::Byte(facts.dtype.tflite_code()))),
            facts.quantization.as_ref().map(|own| (tensor::QUANTIZATION, Slot::To(self.quantization(own)))),
            is_state.then_some((tensor::IS_VARIABLE, Slot::Byte(1))),
            Some((tensor::HAS_RANK, Slot::Byte(1))),
        ];
        self.table(fields.into_iter().flatten())
    }

    fn quantization(&mut self, own: &Quantization) -> Offset {
        let fields = [
            (quantization::SCALE, self.vector(&own.scales)),
            (quantization::ZERO_POINT, self.vector(&own.zero_points)),
            (quantization::AXIS, Slot::Word(own.axis as u32)),
        ];
        self.table(fields)
    }

    /// An integer LSTM names five empty tensors for their scales: its four gates', and that of its output.
    fn intermediates(&mut self, node: &Node, output: &Facts, described: &mut Vec<Offset>) -> Option<Slot> {
        let own = output.quantization.clone().filter(|_| matches!(node.op, Op::SequenceLstm(_)))?;
        let empty = |dtype| Facts::from(Type::fixed(dtype, &[0]));
        let gate = empty(DType::I16).quantized(Quantization::uniform(1.0 / 4096.0, 0));
        let first = described.len() as i32;
        for (at, facts) in [&gate, &gate, &gate, &gate, &empty(output.dtype).quantized(own)].iter().enumerate() {
            let name = self.names.take(&format!("{}/intermediate_{at}", node.origin)).into_owned();
            described.push(self.tensor(facts, &name, false));
        }
        Some(self.vector(&Vec::from_iter(first..described.len() as i32)))
    }

    fn operator(&mut self, graph: &Graph, node: &Node, tensors: &Tensors, described: &mut Vec<Offset>) -> Offset {
        let (spec, usage) =
            (node.op.spec(), Usage { inputs: &graph.facts(&node.inputs), outputs: &graph.facts(&node.outputs) });
        let (code, version) = spec.code.zip(node.op.version(&usage)).expect("internal operators were refused");
        self.release = self.release.max(version.release);
        // Some readers take an empty ReshapeOptions for the shape.
        let has_options = spec.options_tag != 0 && node.op != tfl::Reshape::default().into();
        let custom = if let Op::Custom(custom) = &node.op { Some(custom) } else { None };
        let name = custom.map(|custom| custom.name.clone());
        let fields = [
            Some((operator::CODE_INDEX, Slot::Word(self.codes.insert_full((code, version.number, name)).0 as u32))),
            Some((operator::INPUTS, self.vector(&tensors.numbers(&node.inputs)))),
            Some((operator::OUTPUTS, self.vector(&tensors.numbers(&node.outputs)))),
            custom.map(|custom| (operator::CUSTOM_OPTIONS, self.vector(&custom.options))),
            has_options.then(|| (operator::OPTIONS, Slot::To(self.options(node, &usage)))),
            has_options.then_some((operator::OPTIONS_TAG, Slot::Byte(spec.options_tag))),
            usage
                .outputs
                .first()
                .and_then(|output| Some((operator::INTERMEDIATES, self.intermediates(node, output, described)?))),
        ];
        self.table(fields.into_iter().flatten())
    }

    /// Each branch and loop gets subgraphs of its own, since the runtime sizes their tensors for one caller.
    fn subgraph_number(&mut self, graph: Subgraph, node: &Node, role: &str) -> u32 {
        let next = (self.first_inner + self.inner.len()) as u32;
        let number = match node.op {
            Op::CallOnce(_) => *self.initializers.entry(graph.clone()).or_insert(next),
            _ => next,
        };
        self.inner.extend((number == next).then(|| (graph, format!("{}/{role}", node.origin))));
        number
    }

    fn options(&mut self, node: &Node, usage: &Usage) -> Offset {
        let mut fields = Vec::from_iter(node.op.kernel_choice(usage).map(|(slot, value)| (slot, Slot::Byte(value))));
        for setting in node.op.settings() {
            let slot = match setting.value.to_field() {
                // A reader may insist on a string, even an empty one.
                Field::Text(text) => self.text(&text),
                Field::Graph(graph) => Slot::Word(self.subgraph_number(graph, node, setting.name)),
                _ if setting.is_default => continue,
                Field::Byte(value) => Slot::Byte(value),
                Field::Word(value) => Slot::Word(value),
                Field::Long(value) => Slot::Long(value),
                Field::Words(values) => self.vector(&values),
            };
            fields.push((setting.slot, slot));
        }
        self.table(fields)
    }

    fn operator_codes(&mut self) -> Vec<Offset> {
        let codes = self.codes.clone();
        let describe = |(code, version, name): (i32, i32, Option<String>)| {
            let name = name.map(|name| (operator_code::CUSTOM_CODE, self.text(&name)));
            self.table(name.into_iter().chain([
                (operator_code::OPCODE, Slot::Word(code as u32)),
                (operator_code::VERSION, Slot::Word(version as u32)),
                (operator_code::SMALL_OPCODE, Slot::Byte(code.min(schema::MOST_SMALL_OPCODE) as u8)),
            ]))
        };
        codes.into_iter().map(describe).collect()
    }

    fn metadata(&mut self) -> Vec<Offset> {
        let [major, minor] = self.release;
        let mut entries = vec![("min_runtime_version", format!("{:\0<16}", format!("{major}.{minor}.0")))];
        if self.buffers.lie_outside() {
            entries.push(("buffer_location", "outside flatbuffers".into()));
        }
        let describe = |(name, text): (&str, String)| {
            let buffer = self.buffers.add(&Tensor::vector(text.into_bytes()).into());
            let fields = [(metadata::NAME, self.text(name)), (metadata::BUFFER, Slot::Word(buffer))];
            self.table(fields)
        };
        entries.into_iter().map(describe).collect()
    }

    /// The tables from buffer 0 on, and how far before the flatbuffer's end each later one awaits its position.
    fn buffer_tables(&mut self) -> (Vec<Offset>, Vec<usize>) {
        let (mut tables, mut fields_from_end) = (vec![self.table([])], Vec::new());
        let outside = self.buffers.lie_outside();
        for size in self.buffers.sizes() {
            let start = self.builder.start_table();
            if outside {
                self.builder.push_slot_always(field_index_to_field_offset(buffer::SIZE), size);
                self.builder.push_slot_always(field_index_to_field_offset(buffer::OFFSET), 0u64);
            } else {
                self.builder.push_slot_always(field_index_to_field_offset(buffer::DATA), 0u32);
            }
            fields_from_end.push(self.builder.unfinished_data().len());
            tables.push(self.builder.end_table(start).as_union_value());
        }
        (tables, fields_from_end)
    }
}

/// A graph's tensors, numbered in order of first use.
struct Tensors {
    values: IndexSet<Value, FxBuildHasher>,
    names: Vec<String>,
    /// A signature's inputs and outputs.
    ends: FxHashSet<Value>,
    /// Those that an operator keeps its state in.
    states: Vec<Value>,
}

impl Tensors {
    fn of(graph: &Graph) -> Self {
        let recurrent = graph.nodes().iter().filter(|node| matches!(node.op, Op::SequenceLstm(_)));
        let states = recurrent.flat_map(|node| &node.inputs[tfl::SequenceLstm::STATES]).copied().collect();
        let mut tensors = Self { values: IndexSet::default(), names: Vec::new(), ends: FxHashSet::default(), states };
        let mut add = |value: Value, fallback: &dyn Fn() -> String| {
            if value != Value::ABSENT && tensors.values.insert(value) {
                tensors.names.push(graph.name(value).map_or_else(fallback, |name| name.to_string()));
            }
        };
        graph.inputs.iter().enumerate().for_each(|(at, &input)| add(input, &|| format!("input_{at}")));
        for node in graph.nodes() {
            let name = |role: &str, at: usize| format!("{}/{}/{role}_{at}", node.origin, node.op.name());
            node.inputs.iter().enumerate().for_each(|(at, &input)| add(input, &|| name("in", at)));
            node.outputs.iter().enumerate().for_each(|(at, &output)| add(output, &|| name("out", at)));
        }
        graph.outputs.iter().enumerate().for_each(|(at, &output)| add(output, &|| format!("output_{at}")));
        tensors
    }

    /// An absent operand is -1.
    fn number(&self, value: Value) -> i32 {
        self.values.get_index_of(&value).map_or(-1, |number| number as i32)
    }

    fn numbers(&self, values: &[Value]) -> Vec<i32> {
        values.iter().map(|&value| self.number(value)).collect()
    }
}
