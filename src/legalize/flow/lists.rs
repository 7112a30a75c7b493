//! A TensorList or TensorArray becomes one tensor, with a row for each element. An element never written is zeros.

use anyhow::{Context, Result, bail, ensure};
use smallvec::smallvec;

use super::{Item, Resources, Scope};
use crate::diagnostic::Diagnostic;
use crate::ir::{Builder, Dim, Op, Value, tfl};
use crate::legalize::lower::Items;
use crate::legalize::{ListAction, ListOp, Role};
use crate::tensor::{DType, Tensor};

#[derive(Clone, PartialEq)]
pub struct List {
    /// The rows, or for a blank list the number of elements as a vector of one int32.
    pub value: Value,
    /// Whether nothing has told the shape of the elements yet.
    is_blank: bool,
    dtype: DType,
    /// Whether a write past the end lengthens it.
    grows: bool,
    shapes: Shapes,
}

/// How sure it is that the elements of a list have one shape. Stacking them demands that in TensorFlow too.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Shapes {
    Equal,
    /// The open sizes of each are those of a tensor that the graph is given, such as its batch.
    Given,
    MayDiffer,
}

fn unsupported(message: impl std::fmt::Display) -> Diagnostic {
    Diagnostic::new("unsupported-list", message).help("give the TensorArray one `element_shape` for all its elements")
}

/// The only element of an integer tensor, if it follows from shapes.
fn size_in(b: &Builder, x: Value) -> Option<Dim> {
    b[x].elements().ok()?.pop()?
}

fn as_vector(b: &mut Builder, size: Value) -> Result<Value> {
    b.as_int32(size).and_then(|size| b.reshape(size, &[1]))
}

/// All the sizes but the first, each as a vector of one int32.
fn row_sizes(b: &mut Builder, rows: Value) -> Result<Vec<Value>> {
    (1..b[rows].rank()).map(|axis| b.size_of(rows, &[axis])).collect()
}

fn zeros(b: &mut Builder, dtype: DType, length: Value, sizes: &[Value]) -> Result<Value> {
    let (shape, zero) = (b.concat(&[&[length], sizes].concat(), 0)?, b.constant(Tensor::zeros(dtype, &[])?));
    b.emit(tfl::Fill {}, [shape, zero])
}

/// How many indices there are, if they are 0, 1, 2 and so on.
fn counted_indices(b: &Builder, indices: Value) -> Option<Dim> {
    let counts = match (b[indices].ints(), b.producer(indices)) {
        (Some(values), _) => values.iter().zip(0..).all(|(&value, at)| value == at),
        (_, Some(node)) => {
            matches!(node.op, Op::Range(_)) && b[node.inputs[0]].int() == Some(0) && b[node.inputs[2]].int() == Some(1)
        }
        _ => false,
    };
    b[indices].dims().ok().filter(|_| counts).map(|[count]| count.clone())
}

impl List {
    pub fn with_value(&self, value: Value) -> Self {
        Self { value, ..self.clone() }
    }

    fn with_rows(&self, rows: Value) -> Self {
        Self { value: rows, is_blank: false, ..self.clone() }
    }

    fn length(&self, b: &mut Builder) -> Result<Value> {
        if self.is_blank { Ok(self.value) } else { b.size_of(self.value, &[0]) }
    }

    fn rows(&self) -> Result<Value> {
        ensure!(!self.is_blank, unsupported("the list is read before anything tells the shape of its elements"));
        Ok(self.value)
    }

    pub fn element_shape(&self, b: &Builder) -> Option<Vec<Dim>> {
        (!self.is_blank).then(|| b[self.value].shape[1..].to_vec())
    }

    /// Gives a blank list elements of these sizes.
    fn filled(&self, b: &mut Builder, sizes: &[Value]) -> Result<Self> {
        Ok(if self.is_blank { self.with_rows(zeros(b, self.dtype, self.value, sizes)?) } else { self.clone() })
    }

    /// This list in a form that can stand in one place with `other`, whose elements have `shape`. An open size is
    /// read from one of the `known` values, or else starts as 1 and is stretched by the first write.
    pub fn like(&self, b: &mut Builder, other: &List, shape: Option<&[Dim]>, known: &[Value]) -> Result<Self> {
        let list = Self { shapes: self.shapes.max(other.shapes), ..self.clone() };
        let Some(shape) = shape.filter(|_| self.is_blank) else { return Ok(list) };
        let size = |dim: &Dim| {
            let holder = |&value: &Value| Some((value, b[value].shape.iter().position(|own| own == dim)?));
            match (dim.known(), known.iter().find_map(holder)) {
                (None, Some((value, axis))) => b.size_of(value, &[axis]),
                (size, _) => b.ints([size.unwrap_or(1)]),
            }
        };
        let sizes: Vec<Value> = shape.iter().map(size).collect::<Result<_>>()?;
        list.filled(b, &sizes)
    }

    /// Makes the elements as large as those of `rows`.
    fn suited_to(&self, b: &mut Builder, rows: Value) -> Result<Self> {
        ensure!(
            b[rows].rank() > 0 && b[rows].dtype == self.dtype,
            "a list of {} cannot take {}",
            self.dtype,
            b[rows].ty
        );
        let sizes = row_sizes(b, rows)?;
        let list = self.filled(b, &sizes)?;
        let (own, new) = (&b[list.value].shape[1..], &b[rows].shape[1..]);
        if own == new {
            return Ok(list);
        }
        let may_agree = own.len() == new.len() && own.iter().zip(new).all(|(own, new)| own.unify(new).is_ok());
        ensure!(may_agree, unsupported("the elements of the list differ in shape"));
        let is_given = |dim: &Dim| dim.known().is_some() || b.inputs.iter().any(|&x| b[x].shape.contains(dim));
        let shapes = self.shapes.max(if new.iter().all(is_given) { Shapes::Given } else { Shapes::MayDiffer });
        let length = list.length(b)?;
        let shape = b.concat(&[&[length], &sizes[..]].concat(), 0)?;
        Ok(Self { shapes, ..list.with_rows(b.emit(tfl::BroadcastTo {}, [list.value, shape])?) })
    }

    fn shortened(&self, b: &mut Builder, length: Value) -> Result<Self> {
        let rank = b[self.rows()?].rank();
        let (begin, rest) = (b.ints(vec![0; rank])?, b.ints(vec![-1; rank - 1])?);
        let sizes = if rank == 1 { length } else { b.concat(&[length, rest], 0)? };
        Ok(self.with_rows(b.emit(tfl::Slice {}, [self.value, begin, sizes])?))
    }

    fn appended(&self, b: &mut Builder, rows: Value) -> Result<Self> {
        let parts: Vec<Value> =
            [self.value, rows].into_iter().filter(|&part| b[part].shape[0] != Dim::Known(0)).collect();
        Ok(self.with_rows(if parts.is_empty() { rows } else { b.concat(&parts, 0)? }))
    }

    /// The list with at least `least` elements.
    fn lengthened(&self, b: &mut Builder, least: Value) -> Result<Self> {
        let length = self.length(b)?;
        let wanted = b.maximum(length, least)?;
        if self.is_blank {
            return Ok(Self { value: wanted, ..self.clone() });
        }
        let (more, sizes) = (b.sub(wanted, length)?, row_sizes(b, self.value)?);
        let added = zeros(b, self.dtype, more, &sizes)?;
        self.appended(b, added)
    }

    fn set(&self, b: &mut Builder, index: Value, element: Value, grows: bool) -> Result<Self> {
        let (row, index) = (b.expand_dims(element, 0)?, as_vector(b, index)?);
        let end = b.with_number(tfl::Add::default(), index, 1.0)?;
        let list = if grows { self.lengthened(b, end)? } else { self.clone() }.suited_to(b, row)?;
        if let (Some(at), Some(length)) = (b[index].int(), b[list.value].shape[0].known()) {
            ensure!((0..length).contains(&at), "index {at} is outside a list of {length} elements");
        }
        let rest = b.ints(vec![0; b[element].rank()])?;
        let starts = if b[element].rank() == 0 { index } else { b.concat(&[index, rest], 0)? };
        Ok(list.with_rows(b.emit(tfl::DynamicUpdateSlice {}, [list.value, row, starts])?))
    }

    /// Of two rows for one place, the later counts.
    fn scattered(&self, b: &mut Builder, indices: Value, rows: Value, grows: bool) -> Result<Self> {
        let (indices, length) = (b.as_int32(indices)?, self.length(b)?);
        ensure!(b[indices].rank() == 1 && b[rows].rank() > 0, "cannot put {} at {}", b[rows].ty, b[indices].ty);
        if let (Some(count), Some(length)) = (counted_indices(b, indices), size_in(b, length))
            && (count == length || grows && count.is_at_least(&length))
        {
            return Ok(self.with_rows(rows));
        }
        let last = b.with_ints(tfl::ReduceMax { keep_dims: true }, indices, [0])?;
        let end = b.with_number(tfl::Add::default(), last, 1.0)?;
        let list = if grows { self.lengthened(b, end)? } else { self.clone() }.suited_to(b, rows)?;
        let (places, length) =
            (b.positions_along(list.value, 0).and_then(|all| b.expand_dims(all, 1))?, list.length(b)?);
        let sources = b.positions_along(indices, 0).and_then(|all| b.add(all, length))?;
        let candidates = b.emit(tfl::Equal {}, [places, indices]).and_then(|hits| b.select(hits, sources, places))?;
        let picks = b.with_ints(tfl::ReduceMax::default(), candidates, [1])?;
        let pool = b.concat(&[list.value, rows], 0)?;
        Ok(list.with_rows(b.emit(tfl::Gather::default(), [pool, picks])?))
    }

    fn gathered(&self, b: &mut Builder, indices: Value) -> Result<Value> {
        let rows = self.rows()?;
        let takes_all = counted_indices(b, indices).is_some_and(|count| count == b[rows].shape[0]);
        if takes_all { Ok(rows) } else { b.emit(tfl::Gather::default(), [rows, indices]) }
    }

    fn concatenated(&self, b: &mut Builder) -> Result<[Value; 2]> {
        let rows = self.rows()?;
        ensure!(self.shapes == Shapes::Equal, unsupported("the elements to concatenate may differ in shape"));
        ensure!(b[rows].rank() > 1, "scalars cannot be concatenated");
        let groups: Vec<Vec<usize>> =
            [vec![0, 1]].into_iter().chain((2..b[rows].rank()).map(|axis| vec![axis])).collect();
        let (length, each) = (self.length(b)?, b.length(rows, 1)?);
        let each = b.cast(each, DType::I64)?;
        Ok([b.merge_axes(rows, &groups)?, b.emit(tfl::Fill {}, [length, each])?])
    }
}

/// The sizes of an element, if the op states them all.
fn stated_sizes(b: &mut Builder, op: &ListOp, operand: Option<Value>) -> Result<Option<Vec<Value>>> {
    let shape = match (operand, &op.element_shape) {
        (Some(shape), _) if b[shape].rank() == 1 => b.as_int32(shape)?,
        (None, Some(sizes)) => b.ints(sizes.iter().copied())?,
        _ => return Ok(None),
    };
    let sizes =
        b[shape].elements().ok().filter(|all| all.iter().all(|size| size.as_ref().is_some_and(Dim::is_never_negative)));
    sizes.map(|sizes| (0..sizes.len()).map(|at| b.narrow(shape, 0, at as i64, 1)).collect()).transpose()
}

pub fn lower(resources: &mut Resources, scope: &mut Scope, op: &ListOp, inputs: &[Item]) -> Result<Items> {
    let mut tensor = |role| op.optional(role, inputs).map(|item| resources.value(scope, item)).transpose();
    let [index, value, length, shape] =
        [tensor(Role::Index)?, tensor(Role::Value)?, tensor(Role::Length)?, tensor(Role::ElementShape)?];
    let required = |operand: Option<Value>| operand.context("the node lacks an input");
    let b = &mut scope.builder;
    let length = length.map(|length| as_vector(b, length)).transpose()?;
    let mut list = match op.optional(Role::List, inputs) {
        Some(Item::List(list)) => list.clone(),
        Some(_) => bail!("the input is not a list that the graph makes"),
        None => {
            // A scatter takes -1 for "as many as it needs".
            let none = b.ints([0])?;
            let value = match (length, op.action) {
                (Some(length), ListAction::Scatter) => b.maximum(length, none)?,
                _ => length.unwrap_or(none),
            };
            let dtype = op.dtype.context("the list has no dtype")?;
            List { value, is_blank: true, dtype, grows: op.grows && op.is_array, shapes: Shapes::Equal }
        }
    };
    if list.is_blank
        && value.is_none()
        && let Some(sizes) = stated_sizes(b, op, shape)?
    {
        list = list.filled(b, &sizes)?;
    }
    let grows = op.grows || list.grows;
    let one = |value: Value| Ok(smallvec![Item::Tensor(value)]);
    let changed = match op.action {
        ListAction::New if op.is_array => return Ok(smallvec![Item::Tensor(b.int(0)?), Item::List(list)]),
        ListAction::New => list,
        ListAction::FromTensor => {
            ensure!(b[required(value)?].rank() > 0, "a scalar cannot be made into a list");
            list.with_rows(required(value)?)
        }
        ListAction::Length => return one(list.length(b).and_then(|length| b.reshape(length, &[]))?),
        ListAction::ElementShape => {
            let sizes = b.shape_of(list.rows()?).and_then(|shape| b.narrow(shape, 0, 1, -1))?;
            return one(b.cast(sizes, op.shape_dtype)?);
        }
        ListAction::Resize if list.is_blank => List { value: required(length)?, ..list },
        ListAction::Resize => list.lengthened(b, required(length)?)?.shortened(b, required(length)?)?,
        ListAction::Get | ListAction::Pop if list.shapes == Shapes::MayDiffer => {
            bail!(unsupported("the elements of the list may differ in shape"));
        }
        ListAction::Get | ListAction::Gather => return one(list.gathered(b, required(index)?)?),
        ListAction::Set => list.set(b, required(index)?, required(value)?, grows)?,
        ListAction::Push => {
            let row = b.expand_dims(required(value)?, 0)?;
            list.suited_to(b, row)?.appended(b, row)?
        }
        ListAction::Pop => {
            let last = list.length(b).and_then(|length| b.with_number(tfl::Sub::default(), length, 1.0))?;
            let top = b.reshape(last, &[]).and_then(|index| list.gathered(b, index))?;
            return Ok(smallvec![Item::List(list.shortened(b, last)?), Item::Tensor(top)]);
        }
        ListAction::Scatter => list.scattered(b, required(index)?, required(value)?, grows)?,
        ListAction::Stack => return one(list.rows()?),
        ListAction::Concat => return Ok(list.concatenated(b)?.map(Item::Tensor).into_iter().collect()),
    };
    Ok(smallvec![Item::List(changed)])
}
