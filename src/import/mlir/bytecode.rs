//! Reads MLIR bytecode into a tree of operations. Attributes and types stay encoded until they are asked for.

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;

use super::cursor::{Cursor, entry};
use crate::diagnostic::Diagnostic;

const MAGIC: &[u8] = b"ML\xefR";
const MAX_REGION_DEPTH: usize = 32;

/// The versions of the format, by what each one added.
mod since {
    pub const DIALECT_VERSIONS: u64 = 1;
    pub const REGION_SECTIONS: u64 = 2;
    pub const USE_ORDERS: u64 = 3;
    pub const OPTIONAL_LOCATIONS: u64 = 4;
    pub const PROPERTIES: u64 = 5;
    pub const NEWEST: u64 = 6;
}

mod section {
    pub const STRINGS: usize = 0;
    pub const DIALECTS: usize = 1;
    pub const ENTRIES: usize = 2;
    pub const ENTRY_SIZES: usize = 3;
    pub const OPERATIONS: usize = 4;
    pub const PROPERTIES: usize = 8;
}

/// The parts that an operation may have.
mod has {
    pub const ATTRIBUTES: u8 = 1;
    pub const RESULTS: u8 = 2;
    pub const OPERANDS: u8 = 4;
    pub const REGIONS: u8 = 16;
    pub const USE_ORDERS: u8 = 32;
    pub const PROPERTIES: u8 = 64;
    pub const ANY: u8 = ATTRIBUTES | RESULTS | OPERANDS | REGIONS | USE_ORDERS | PROPERTIES;
}

/// Values are numbered through the whole module, in the order of their definitions.
pub type ValueId = usize;

/// An attribute or a type. One that the file holds as text has no dialect here.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub dialect: &'a str,
    pub encoding: Cursor<'a>,
}

pub struct Tables<'a> {
    pub bytes: &'a Bytes,
    pub strings: Vec<&'a [u8]>,
    pub attributes: Vec<Entry<'a>>,
    pub types: Vec<Entry<'a>>,
    /// The type of each value.
    pub value_types: Vec<usize>,
}

pub struct Operation<'a> {
    pub dialect: &'a str,
    pub name: &'a str,
    pub location: usize,
    pub dictionary: Option<usize>,
    /// The attributes that the op declares, in the order of their names.
    pub properties: Option<Cursor<'a>>,
    pub operands: Vec<ValueId>,
    pub results: Vec<ValueId>,
    pub regions: Vec<Region<'a>>,
}

#[derive(Default)]
pub struct Region<'a> {
    /// The values before this one are defined outside.
    pub first_value: ValueId,
    pub arguments: Vec<ValueId>,
    pub operations: Vec<Operation<'a>>,
}

impl Region<'_> {
    /// The values from outside that it uses, with repeats.
    pub fn captures(&self) -> Vec<ValueId> {
        let used =
            |op: &Operation| [op.operands.clone(), op.regions.iter().flat_map(Region::captures).collect()].concat();
        self.operations.iter().flat_map(used).filter(|&value| value < self.first_value).collect()
    }
}

/// Gives the tables, and the operations in the module.
pub fn read(bytes: &Bytes) -> Result<(Tables<'_>, Vec<Operation<'_>>)> {
    let mut file = Cursor::new(bytes);
    ensure!(file.take(MAGIC.len()).is_ok_and(|start| start.rest() == MAGIC), "it is not MLIR bytecode");
    let version = file.unsigned()?;
    if version > since::NEWEST {
        bail!(too_new(format!("MLIR bytecode version {version} is not supported; the newest is {}", since::NEWEST)));
    }
    // The producer's name.
    while file.byte()? != 0 {}
    let mut sections = [Cursor::default(); section::PROPERTIES + 1];
    while !file.rest().is_empty() {
        let (id, contents) = file.section()?;
        *sections.get_mut(usize::from(id)).with_context(|| format!("section {id} is not known"))? = contents;
    }
    let strings = strings(sections[section::STRINGS])?;
    let (dialects, names) = dialects(sections[section::DIALECTS], &strings, version)?;
    let [attributes, types] = entries(sections[section::ENTRY_SIZES], sections[section::ENTRIES], &dialects)?;
    let properties = match &mut sections[section::PROPERTIES] {
        empty if empty.rest().is_empty() => Vec::new(),
        listed => listed.list(Cursor::blob)?,
    };
    let mut reader = Reader { version, names, properties, value_types: Vec::new() };
    let top = reader.block(&mut sections[section::OPERATIONS], &mut Scope::default(), 0, 0)?;
    let module = top.operations.into_iter().next().and_then(|module| module.regions.into_iter().next());
    let tables = Tables { bytes, strings, attributes, types, value_types: reader.value_types };
    Ok((tables, module.context("the bytecode holds no module")?.operations))
}

pub fn too_new(message: String) -> Diagnostic {
    Diagnostic::new("unsupported-version", message).help("export the model with an older JAX, or use a newer tf2lite")
}

/// The lengths come first, in reverse, and each string ends in a zero.
fn strings(mut section: Cursor<'_>) -> Result<Vec<&[u8]>> {
    let lengths = section.list(Cursor::index)?;
    let string = |&length: &usize| Ok(section.take(length)?.rest().split_last().context("a string has no end")?.1);
    lengths.iter().rev().map(string).collect()
}

/// The dialect of an op, and its name there.
type OpName<'a> = (&'a str, &'a str);

fn dialects<'a>(mut section: Cursor, strings: &[&'a [u8]], version: u64) -> Result<(Vec<&'a str>, Vec<OpName<'a>>)> {
    const MAX_NAME: usize = 256;
    let name = |index: usize| {
        let bytes = Some(*entry(strings, index, "string")?).filter(|bytes| bytes.len() <= MAX_NAME);
        bytes.and_then(|bytes| str::from_utf8(bytes).ok()).context("the name of an op or a dialect is damaged")
    };
    let dialects = section.list(|section| {
        let (index, has_version) = section.flagged_if(version >= since::DIALECT_VERSIONS, false)?;
        has_version.then(|| section.section()).transpose()?;
        name(index)
    })?;
    if version >= since::OPTIONAL_LOCATIONS {
        // The number of names.
        section.index()?;
    }
    let mut names = Vec::new();
    while !section.rest().is_empty() {
        let dialect = *entry(&dialects, section.index()?, "dialect")?;
        names.extend(section.list(|it| Ok((dialect, name(it.flagged_if(version >= since::PROPERTIES, true)?.0)?)))?);
    }
    Ok((dialects, names))
}

/// The attributes, and the types.
fn entries<'a>(mut sizes: Cursor, mut data: Cursor<'a>, dialects: &[&'a str]) -> Result<[Vec<Entry<'a>>; 2]> {
    let (attribute_count, type_count, mut all) = (sizes.index()?, sizes.index()?, Vec::new());
    while !sizes.rest().is_empty() {
        let dialect = *entry(dialects, sizes.index()?, "dialect")?;
        all.extend(sizes.list(|sizes| {
            let (size, is_binary) = sizes.flagged()?;
            Ok(Entry { dialect: if is_binary { dialect } else { "" }, encoding: data.take(size)? })
        })?);
    }
    ensure!(attribute_count.checked_add(type_count) == Some(all.len()), "the attributes and types are miscounted");
    let types = all.split_off(attribute_count);
    Ok([all, types])
}

/// The values in reach. The file numbers a region's own after all those of the regions around it, even the later ones.
#[derive(Default)]
struct Scope {
    /// For each open region, its first number and its values so far.
    regions: Vec<(usize, Vec<ValueId>)>,
}

impl Scope {
    fn find(&self, number: usize) -> Result<ValueId> {
        let found = self.regions.iter().rev().find_map(|(first, values)| values.get(number.checked_sub(*first)?));
        found.copied().context("an op uses a value that is not defined before it")
    }
}

struct Reader<'a> {
    version: u64,
    names: Vec<OpName<'a>>,
    properties: Vec<Cursor<'a>>,
    value_types: Vec<usize>,
}

impl<'a> Reader<'a> {
    fn define(&mut self, types: Vec<usize>, scope: &mut Scope) -> Vec<ValueId> {
        let values = self.value_types.len()..self.value_types.len() + types.len();
        self.value_types.extend(types);
        if let Some((_, defined)) = scope.regions.last_mut() {
            defined.extend(values.clone());
        }
        values.collect()
    }

    /// `first` is the number that the file gives to the region's first value.
    fn region(&mut self, at: &mut Cursor, scope: &mut Scope, first: usize, depth: usize) -> Result<Region<'a>> {
        ensure!(depth <= MAX_REGION_DEPTH, "regions are nested more than {MAX_REGION_DEPTH} deep");
        match at.index()? {
            0 => return Ok(Region::default()),
            blocks => ensure!(blocks == 1, "a region has {blocks} blocks, but StableHLO allows one"),
        }
        let next = first.saturating_add(at.index()?);
        scope.regions.push((first, Vec::new()));
        let region = self.block(at, scope, next, depth);
        scope.regions.pop();
        region
    }

    /// `next` is the first number for the regions within.
    fn block(&mut self, at: &mut Cursor, scope: &mut Scope, next: usize, depth: usize) -> Result<Region<'a>> {
        let (count, has_arguments) = at.flagged()?;
        let mut region = Region { first_value: self.value_types.len(), ..Region::default() };
        if has_arguments {
            let types = at.list(|at| {
                let (ty, has_location) = at.flagged_if(self.version >= since::OPTIONAL_LOCATIONS, true)?;
                has_location.then(|| at.index()).transpose().map(|_| ty)
            })?;
            region.arguments = self.define(types, scope);
            if self.version >= since::USE_ORDERS && at.byte()? != 0 {
                skip_use_orders(at, region.arguments.len())?;
            }
        }
        region.operations = (0..count).map(|_| self.operation(at, scope, next, depth)).collect::<Result<_>>()?;
        Ok(region)
    }

    fn operation(&mut self, at: &mut Cursor, scope: &mut Scope, next: usize, depth: usize) -> Result<Operation<'a>> {
        let (dialect, name) = *entry(&self.names, at.index()?, "op name")?;
        let (parts, location) = (at.byte()?, at.index()?);
        ensure!(parts & !has::ANY == 0, "`{name}` has parts that no StableHLO op has");
        let has = |part: u8| parts & part != 0;
        let dictionary = has(has::ATTRIBUTES).then(|| at.index()).transpose()?;
        let properties =
            has(has::PROPERTIES).then(|| entry(&self.properties, at.index()?, "property list").copied()).transpose()?;
        let types = if has(has::RESULTS) { at.list(Cursor::index)? } else { Vec::new() };
        let operands = if has(has::OPERANDS) { at.list(|at| scope.find(at.index()?))? } else { Vec::new() };
        if has(has::USE_ORDERS) {
            skip_use_orders(at, types.len())?;
        }
        let (count, is_isolated) = if has(has::REGIONS) { at.flagged()? } else { (0, false) };
        let mut section = (is_isolated && self.version >= since::REGION_SECTIONS).then(|| at.section()).transpose()?;
        let within = section.as_mut().map_or(at, |(_, contents)| contents);
        let region = |_| match is_isolated {
            true => self.region(within, &mut Scope::default(), 0, depth + 1),
            false => self.region(within, scope, next, depth + 1),
        };
        let regions = (0..count).map(region).collect::<Result<_>>()?;
        let results = self.define(types, scope);
        Ok(Operation { dialect, name, location, dictionary, properties, operands, results, regions })
    }
}

/// The order of each value's uses makes no difference to what a module computes.
fn skip_use_orders(at: &mut Cursor, values: usize) -> Result<()> {
    for _ in 0..if values > 1 { at.index()? } else { 1 } {
        (values > 1).then(|| at.index()).transpose()?;
        (0..at.flagged()?.0).try_for_each(|_| at.index().map(drop))?;
    }
    Ok(())
}
