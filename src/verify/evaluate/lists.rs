//! TensorLists and TensorArrays.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rpds::RedBlackTreeMapSync;

use super::{Datum, Evaluator, Held};
use crate::kernels;
use crate::legalize::{ListAction, ListOp, Role};
use crate::tensor::{DType, Tensor, shape_from};

const MAX_LENGTH: i64 = 1 << 22;

#[derive(Clone)]
pub struct List {
    len: usize,
    /// Each change makes a new list, which shares nearly all of this with the old.
    written: RedBlackTreeMapSync<usize, Tensor>,
    dtype: DType,
    /// As far as it was stated. An open size is -1.
    shape: Option<Vec<i64>>,
    grows: bool,
}

impl List {
    fn resize(&mut self, length: i64) -> Result<()> {
        ensure!((0..=MAX_LENGTH).contains(&length), "a list cannot have {length} elements");
        self.len = length as usize;
        while let Some((&last, _)) = self.written.last().filter(|(last, _)| **last >= self.len) {
            self.written.remove_mut(&last);
        }
        Ok(())
    }

    /// Adds to what is known of the elements' shape.
    fn learn(&mut self, stated: Option<Vec<i64>>) {
        let more = stated.iter().flatten();
        self.shape.iter_mut().flatten().zip(more).filter(|(size, _)| **size < 0).for_each(|(size, more)| *size = *more);
        self.shape = self.shape.take().or(stated);
    }

    fn element_shape(&self) -> Result<Vec<usize>> {
        let stated = self.shape.as_ref().and_then(|sizes| shape_from(sizes).ok());
        let written = || self.written.values().next().map(|element| element.shape().to_vec());
        stated.or_else(written).context("the shape of the list's elements is not known")
    }

    fn place(&self, index: i64) -> Result<usize> {
        let length = self.len;
        usize::try_from(index)
            .ok()
            .filter(|&at| at < length)
            .with_context(|| format!("index {index} is outside a list of {length} elements"))
    }

    /// An element that was never written is zeros.
    fn get(&self, index: i64) -> Result<Tensor> {
        self.written
            .get(&self.place(index)?)
            .cloned()
            .map_or_else(|| Tensor::zeros(self.dtype, &self.element_shape()?), Ok)
    }

    fn set(&mut self, index: i64, element: Tensor, grows: bool) -> Result<()> {
        if (grows || self.grows) && index >= self.len as i64 {
            self.resize(index.saturating_add(1))?;
        }
        self.written.insert_mut(self.place(index)?, element);
        Ok(())
    }

    fn all(&self) -> Vec<i64> {
        (0..self.len as i64).collect()
    }

    fn pick(&self, indices: &[i64]) -> Result<Vec<Tensor>> {
        indices.iter().map(|&index| self.get(index)).collect()
    }

    fn stack(&self, indices: &[i64]) -> Result<Tensor> {
        match indices {
            [] => Tensor::zeros(self.dtype, &[&[0], &self.element_shape()?[..]].concat()),
            _ => kernels::stack(&self.pick(indices)?, 0),
        }
    }

    /// The tensors that the action gives. `tensor` finds an operand.
    fn apply(&mut self, op: &ListOp, tensor: &dyn Fn(Role) -> Result<Tensor>) -> Result<Vec<Tensor>> {
        let end = self.len as i64;
        match op.action {
            ListAction::New => {}
            ListAction::FromTensor | ListAction::Scatter => {
                let rows = tensor(Role::Value)?;
                self.learn(rows.shape().get(1..).map(|sizes| sizes.iter().map(|&size| size as i64).collect()));
                let rows = kernels::unstack(&rows, 0)?;
                let is_whole = op.action == ListAction::FromTensor;
                let indices =
                    if is_whole { (0..rows.len() as i64).collect() } else { tensor(Role::Index)?.to_ints()? };
                ensure!(indices.len() == rows.len(), "there are {} indices for {} rows", indices.len(), rows.len());
                indices
                    .into_iter()
                    .zip(rows)
                    .try_for_each(|(index, row)| self.set(index, row, op.grows || is_whole))?;
            }
            ListAction::Resize => self.resize(tensor(Role::Length)?.to_int()?)?,
            ListAction::Set => self.set(tensor(Role::Index)?.to_int()?, tensor(Role::Value)?, op.grows)?,
            ListAction::Push => self.set(end, tensor(Role::Value)?, true)?,
            ListAction::Pop => return self.get(end - 1).and_then(|top| self.resize(end - 1).map(|()| vec![top])),
            ListAction::Length => return Ok(vec![Tensor::scalar(end as i32)]),
            ListAction::ElementShape => {
                let sizes = self.shape.clone().map_or(Tensor::scalar(-1i64), Tensor::vector);
                return Ok(vec![kernels::cast(&sizes, op.shape_dtype)?]);
            }
            ListAction::Get => return Ok(vec![self.get(tensor(Role::Index)?.to_int()?)?]),
            ListAction::Gather => return Ok(vec![self.stack(&tensor(Role::Index)?.to_ints()?)?]),
            ListAction::Stack => return Ok(vec![self.stack(&self.all())?]),
            ListAction::Concat => {
                let parts = self.pick(&self.all())?;
                let lengths = parts.iter().map(|part| part.shape().first().map_or(0, |&size| size as i64)).collect();
                return Ok(vec![kernels::concat(&parts, 0)?, Tensor::vector(lengths)]);
            }
        }
        Ok(Vec::new())
    }
}

impl Evaluator<'_> {
    pub(super) fn list_op(&mut self, op: &ListOp, inputs: &[Held]) -> Result<Vec<Datum>> {
        let tensor = |role| Ok(self.read(op.operand(role, inputs)?)?.tensor);
        let stated = match op.optional(Role::ElementShape, inputs) {
            Some(_) => Some(tensor(Role::ElementShape)?)
                .filter(|shape| shape.rank() == 1)
                .map(|shape| shape.to_ints())
                .transpose()?,
            None => op.element_shape.clone(),
        };
        let holder = op.optional(if op.is_array { Role::Handle } else { Role::List }, inputs);
        let (array, mut list) = match holder.map(|held| &held.datum) {
            Some(Datum::List(list)) => (None, List::clone(list)),
            Some(&Datum::Array(at)) => (Some(at), self.arrays[at].clone()),
            Some(_) => bail!("the input is not a list"),
            None => {
                let dtype = op.dtype.context("the list has no dtype")?;
                let mut list =
                    List { len: 0, written: Default::default(), dtype, shape: None, grows: op.grows && op.is_array };
                let length = op.optional(Role::Length, inputs).map_or(Ok(0), |_| tensor(Role::Length)?.to_int())?;
                list.resize(if op.action == ListAction::Scatter { length.max(0) } else { length })?;
                (None, list)
            }
        };
        list.learn(stated);
        let tensors: Vec<Datum> = list.apply(op, &tensor)?.into_iter().map(Datum::Tensor).collect();
        let flow = Datum::Tensor(Tensor::scalar(0f32));
        Ok(match array {
            _ if op.action == ListAction::Pop => [Datum::List(Arc::new(list))].into_iter().chain(tensors).collect(),
            _ if !tensors.is_empty() => tensors,
            Some(at) => {
                self.arrays[at] = list;
                vec![flow]
            }
            None if op.is_array => {
                self.arrays.push(list);
                vec![Datum::Array(self.arrays.len() - 1), flow]
            }
            None => vec![Datum::List(Arc::new(list))],
        })
    }
}
