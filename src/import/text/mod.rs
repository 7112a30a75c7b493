//! Reads protobuf's text format by translating it to the wire format, so that one decoder serves both.

mod scanner;
#[cfg(test)]
mod tests;
mod unescape;

use std::path::Path;

use anyhow::{Context, Result};
use bytes::Bytes;
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};
use rayon::prelude::*;
use scanner::{Parsed, Scanner, SyntaxError, boolean, integer, line_end, real};

use super::proto::{Described, Field, Kind, Schema};
use crate::diagnostic::Diagnostic;

const MAX_DEPTH: usize = 100;
/// About as much text as makes a task worth handing to another thread.
const PIECE_SIZE: usize = 1 << 19;
/// Lengths are padded to this many bytes, so that they can be filled in afterwards.
const LENGTH_SIZE: usize = 5;

pub fn parse<M: Described + Message + Default>(text: &[u8], file: &Path) -> Result<M> {
    let Kind::Message(schema) = M::KIND else { unreachable!("only messages are decoded") };
    // A cut inside a nested message leaves brackets unmatched, so pieces that all parse were cut between fields.
    let pieces = match &pieces(text)[..] {
        [_] => None,
        several => several.par_iter().with_max_len(1).map(|piece| to_wire(piece, schema()).ok()).collect(),
    };
    let pieces: Vec<Bytes> = match pieces {
        Some(pieces) => pieces,
        None => vec![to_wire(text, schema()).map_err(|error| describe(error, text, file))?],
    };
    let mut message = M::default();
    pieces.into_iter().try_for_each(|piece| message.merge(piece)).context("a name in the file is not UTF-8")?;
    Ok(message)
}

/// Which of `schemas` the text follows, by the first field that one of them has.
pub fn identify(text: &[u8], schemas: &[Schema]) -> Option<usize> {
    let mut parser = Parser { scanner: Scanner::new(text), out: Vec::new() };
    loop {
        let name = parser.field_name().ok()?;
        if let Some(found) = schemas.iter().position(|schema| schema.iter().any(|field| field.name.as_bytes() == name))
        {
            return Some(found);
        }
        parser.field(None, 0).ok()?;
    }
}

/// Cuts a large GraphDef where a line starts a node.
fn pieces(text: &[u8]) -> Vec<&[u8]> {
    if text.len() <= PIECE_SIZE {
        return vec![text];
    }
    let cut = |(at, span)| Some(at * PIECE_SIZE + memchr::memmem::find(span, b"\nnode {")?);
    let cuts: Vec<usize> = text.par_chunks(PIECE_SIZE).enumerate().skip(1).filter_map(cut).collect();
    [&[0], &cuts[..], &[text.len()]].concat().windows(2).map(|ends| &text[ends[0]..ends[1]]).collect()
}

fn to_wire(text: &[u8], schema: Schema) -> Parsed<Bytes> {
    let mut parser = Parser { scanner: Scanner::new(text), out: Vec::with_capacity(text.len() / 2) };
    parser.fields(schema, None, 0)?;
    Ok(parser.out.into())
}

fn describe(error: SyntaxError, text: &[u8], file: &Path) -> Diagnostic {
    const SHOWN: usize = 50;
    let at = error.at.min(text.len());
    let (before, after) = (&text[..at], &text[at..line_end(text, at)]);
    let ends_line = |&end: &usize| !text[end..].starts_with(b"\r\n");
    let line = memchr::memchr2_iter(b'\n', b'\r', before).filter(ends_line).count() + 1;
    let before = &before[memchr::memrchr2(b'\n', b'\r', before).map_or(0, |end| end + 1)..];
    let column = before.iter().filter(|&&byte| byte & 0xc0 != 0x80).count() + 1;
    let after = after.iter().take(SHOWN);
    let shown: Vec<u8> = before[before.len().saturating_sub(SHOWN)..].iter().chain(after).copied().collect();
    let mut diagnostic = Diagnostic::new("bad-syntax", error.message);
    diagnostic.file = Some(format!("{}:{line}:{column}", file.display()));
    diagnostic.excerpt = Some(String::from_utf8_lossy(&shown).trim().to_owned()).filter(|shown| !shown.is_empty());
    diagnostic
}

struct Parser<'a> {
    scanner: Scanner<'a>,
    out: Vec<u8>,
}

impl<'a> Parser<'a> {
    /// Reads fields up to the bracket `closing`, or to the end of the text.
    fn fields(&mut self, schema: Schema, closing: Option<u8>, depth: usize) -> Parsed<()> {
        let mut seen = 0u64;
        while self.scanner.peek() != closing {
            if let (Some(closing), None | Some(b'}' | b'>')) = (closing, self.scanner.peek()) {
                return self.scanner.expected(&format!("`{}`", char::from(closing)));
            }
            let (at, name) = (self.scanner.at, self.field_name()?);
            let field = schema.iter().find(|field| field.name.as_bytes() == name);
            if let Some(Field { name, number, kind: Kind::Message(_), repeated: false, .. }) = field {
                if seen >> number & 1 == 1 {
                    return Err(SyntaxError { at, message: format!("`{name}` is given twice") });
                }
                seen |= 1 << number;
            }
            self.field(field, depth)?;
        }
        self.scanner.at += 1;
        Ok(())
    }

    /// Extensions and `Any` types, whose names are in brackets, get an empty name.
    fn field_name(&mut self) -> Parsed<&'a [u8]> {
        if self.scanner.eat(b'[') {
            while !self.scanner.word().is_empty() || self.scanner.eat(b'/') || self.scanner.eat(b'-') {}
            return if self.scanner.eat(b']') { Ok(&[]) } else { self.scanner.expected("`]`") };
        }
        match self.scanner.word() {
            [] => self.scanner.expected("a field name"),
            name => Ok(name),
        }
    }

    /// Reads all that follows a field's name. An unknown field is checked and left out.
    fn field(&mut self, field: Option<&Field>, depth: usize) -> Parsed<()> {
        let is_scalar = field.is_some_and(|field| !matches!(field.kind, Kind::Message(_)));
        if !self.scanner.eat(b':') && (is_scalar || !matches!(self.scanner.peek(), Some(b'{' | b'<' | b'['))) {
            return self.scanner.expected(if is_scalar { "`:`" } else { "`:` or `{`" });
        }
        if field.is_some_and(|field| !field.repeated) || !self.scanner.eat(b'[') {
            self.value(field, depth)?;
        } else if !self.scanner.eat(b']') {
            self.value(field, depth)?;
            while !self.scanner.eat(b']') {
                if !self.scanner.eat(b',') {
                    return self.scanner.expected("`,` or `]`");
                }
                self.value(field, depth)?;
            }
        }
        let _ = self.scanner.eat(b',') || self.scanner.eat(b';');
        Ok(())
    }

    fn value(&mut self, field: Option<&Field>, depth: usize) -> Parsed<()> {
        let Some(&Field { number, kind, .. }) = field else { return self.skip_value(depth) };
        let scanner = &mut self.scanner;
        let varint = match kind {
            Kind::Text => return self.delimited(number, |parser| parser.scanner.strings(&mut parser.out)),
            Kind::Message(schema) => return self.delimited(number, |parser| parser.message(schema(), depth)),
            Kind::Float | Kind::Double => {
                let value = scanner.literal("a number", real)?;
                match kind {
                    Kind::Float => prost::encoding::float::encode(number, &(value as f32), &mut self.out),
                    _ => prost::encoding::double::encode(number, &value, &mut self.out),
                }
                return Ok(());
            }
            Kind::Bool => scanner.literal("`true` or `false`", boolean)?.into(),
            Kind::Int(least, most) => scanner.literal("an integer that fits the field", |negative, word| {
                integer(negative, word).filter(|value| (least..=most).contains(value))
            })?,
            Kind::Enum(code_of) => scanner.literal("a type such as `DT_FLOAT`", |negative, word| {
                code_of(word).filter(|_| !negative).or_else(|| integer(negative, word)?.try_into().ok()).map(i128::from)
            })?,
        };
        encode_key(number, WireType::Varint, &mut self.out);
        encode_varint(varint as u64, &mut self.out);
        Ok(())
    }

    fn skip_value(&mut self, depth: usize) -> Parsed<()> {
        let kept = self.out.len();
        match self.scanner.peek() {
            Some(b'{' | b'<') => self.message(&[], depth)?,
            Some(b'"' | b'\'') => self.scanner.strings(&mut self.out)?,
            _ => self.scanner.literal("a value", |_, word| (!word.is_empty()).then_some(()))?,
        }
        self.out.truncate(kept);
        Ok(())
    }

    fn message(&mut self, schema: Schema, depth: usize) -> Parsed<()> {
        let closing = match self.scanner.peek() {
            Some(b'{') => b'}',
            Some(b'<') => b'>',
            _ => return self.scanner.expected("`{`"),
        };
        if depth == MAX_DEPTH {
            return self.scanner.error(format!("messages are nested more than {MAX_DEPTH} deep"));
        }
        self.scanner.at += 1;
        self.fields(schema, Some(closing), depth + 1)
    }

    fn delimited(&mut self, number: u32, contents: impl FnOnce(&mut Self) -> Parsed<()>) -> Parsed<()> {
        encode_key(number, WireType::LengthDelimited, &mut self.out);
        self.out.extend([0; LENGTH_SIZE]);
        let start = self.out.len();
        contents(self)?;
        let length = (self.out.len() - start) as u64;
        let group = |at: usize| (length >> (7 * at)) as u8 & 0x7f | if at + 1 < LENGTH_SIZE { 0x80 } else { 0 };
        self.out[start - LENGTH_SIZE..start].copy_from_slice(&std::array::from_fn::<_, LENGTH_SIZE, _>(group));
        Ok(())
    }
}
