//! Reads small graphs from text: `y = EXP(x); DIV(y, SUM{keep_dims=true}(y, [1])), y` has two outputs.
//!
//! Operators and options are spelt as in a dump. `2` and `[1,2]` are int32, `2.0` and `[1.0,2]` are float32, and
//! `f32[2,1]{1,2}` has its type. Without the braces it holds arbitrary numbers, the same for each type.

use std::collections::VecDeque;

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashMap;

use crate::ir::{Builder, Field, Graph, Op, Subgraph, Type, Value};
use crate::kernels;
use crate::tensor::{DType, Tensor};

pub type Inputs<'a> = Vec<(&'a str, Type)>;

/// Numbers from -2 to 2 that follow from `seed`. An open size is 3.
pub fn arbitrary(ty: &Type, seed: u64) -> Result<Tensor> {
    let shape: Vec<usize> = ty.shape.iter().map(|dim| dim.known().unwrap_or(3) as usize).collect();
    let mut random = fastrand::Rng::with_seed(seed);
    let values = (0..shape.iter().product()).map(|_: usize| 4.0 * random.f64() - 2.0);
    kernels::from_floats(ty.dtype, &shape, values.collect())
}

pub struct Reader<'a> {
    tokens: VecDeque<&'a str>,
    builder: Builder,
    names: FxHashMap<&'a str, Value>,
}

impl<'a> Reader<'a> {
    pub fn new(text: &'a str) -> Self {
        let token = regex_lite::Regex::new(r"[\w.?-]+|\S").expect("the expression is valid");
        let tokens = token.find_iter(text).map(|found| found.as_str()).collect();
        Self { tokens, builder: Builder::default(), names: FxHashMap::default() }
    }

    fn next(&mut self) -> Result<&'a str> {
        self.tokens.pop_front().context("the text ends early")
    }

    fn skips(&mut self, token: &str) -> bool {
        self.tokens.pop_front_if(|next| *next == token).is_some()
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        ensure!(self.skips(token), "expected `{token}` before {:?}", self.tokens);
        Ok(())
    }

    /// Items up to `end`, with or without commas.
    fn list<T>(&mut self, end: &str, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.tokens.is_empty() && !self.skips(end) {
            items.push(item(self)?);
            self.skips(",");
        }
        Ok(items)
    }

    fn ty(&mut self, dtype: &str) -> Result<Type> {
        let dtype = dtype.replace('f', "float").replace('i', "int");
        let dtype = DType::ALL.iter().find(|known| known.name() == dtype).with_context(|| format!("no `{dtype}`"))?;
        self.expect("[")?;
        let sizes = self.list("]", |reader| Ok(reader.next()?.replace('?', "-1").parse()?))?;
        Ok(Type::declared(*dtype, &sizes))
    }

    /// `x: f32[?,3], n: i32[]`, up to a semicolon or the end.
    pub fn inputs(&mut self) -> Result<Inputs<'a>> {
        self.list(";", |reader| {
            let name = reader.next()?;
            reader.expect(":")?;
            Ok((name, reader.next().and_then(|dtype| reader.ty(dtype))?))
        })
    }

    /// `subgraphs` are those that options may name.
    pub fn graph(mut self, inputs: &Inputs<'a>, subgraphs: &FxHashMap<&str, Subgraph>) -> Result<Graph> {
        self.names = inputs.iter().map(|(name, ty)| (*name, self.builder.input(ty.clone()))).collect();
        while self.tokens.contains(&";") {
            let names = self.list("=", Self::next)?;
            let values = self.values(subgraphs)?;
            self.names.extend(names.into_iter().zip(values));
            self.expect(";")?;
        }
        let outputs = self.list("", |reader| Ok(reader.values(subgraphs)?[0]))?;
        Ok(self.builder.finish(outputs))
    }

    fn values(&mut self, subgraphs: &FxHashMap<&str, Subgraph>) -> Result<Vec<Value>> {
        let word = self.next()?;
        if let Some(op) = Op::all().into_iter().find(|op| op.name() == word) {
            let op = self.with_options(op, subgraphs)?;
            self.expect("(")?;
            let operands = self.list(")", |reader| Ok(reader.values(subgraphs)?[0]))?;
            return Ok(self.builder.emit_all(op, operands).with_context(|| format!("at {word}"))?.to_vec());
        }
        Ok(vec![match self.names.get(word) {
            Some(&value) => value,
            None if word == "none" => Value::ABSENT,
            None => self.constant(word).map(|constant| self.builder.constant(constant))?,
        }])
    }

    fn constant(&mut self, word: &'a str) -> Result<Tensor> {
        let numbers = |words: &[&str]| words.iter().map(|word| word.parse()).collect::<Result<Vec<f64>, _>>();
        let untyped = |words: &[&str], shape: &[usize]| {
            let dtype = if words.iter().all(|word| word.parse::<i32>().is_ok()) { DType::I32 } else { DType::F32 };
            kernels::from_floats(dtype, shape, numbers(words)?)
        };
        if word == "[" {
            return self.list("]", Self::next).and_then(|words| untyped(&words, &[words.len()]));
        }
        if word.parse::<f64>().is_ok() {
            return untyped(&[word], &[]);
        }
        let filled = arbitrary(&self.ty(word)?, 0)?;
        if !self.skips("{") {
            return Ok(filled);
        }
        kernels::from_floats(filled.dtype(), filled.shape(), numbers(&self.list("}", Self::next)?)?)
    }

    fn with_options(&mut self, mut op: Op, subgraphs: &FxHashMap<&str, Subgraph>) -> Result<Op> {
        if !self.skips("{") {
            return Ok(op);
        }
        while !self.skips("}") {
            let name = self.next()?;
            self.expect("=")?;
            let at = op.settings().iter().position(|own| own.name == name).with_context(|| format!("no `{name}`"))?;
            let slot = op.settings()[at].slot;
            let with = |new: Field| op.with_fields(&mut |own, old| Ok(if own == slot { new.clone() } else { old }));
            op = match self.next()? {
                "[" => with(Field::Words(self.list("]", |reader| Ok(reader.next()?.parse::<i32>()? as u32))?))?,
                text if let Some(graph) = subgraphs.get(text) => with(Field::Graph(graph.clone()))?,
                // Whichever form of field reads back as the text.
                text => {
                    let words = [text.parse::<i32>().ok().map(|int| int as u32), text.parse().ok().map(f32::to_bits)];
                    let fields = words.into_iter().flatten().map(Field::Word).chain((0..32).map(Field::Byte));
                    let mut candidates = fields.filter_map(|field| with(field).ok());
                    candidates
                        .find(|op| op.settings()[at].value.text() == text)
                        .with_context(|| format!("no `{text}`"))?
                }
            };
        }
        Ok(op)
    }
}
