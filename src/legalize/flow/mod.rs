//! Lowers what is more than a function of tensors: branches, loops, lists, variables and tables.

mod branches;
mod frames;
mod lists;
mod loops;
mod regions;
mod resources;
mod scope;
mod tables;

use anyhow::{Context, Result, bail};
pub use frames::recover;
pub use resources::Resources;
pub use scope::{Item, Scope};
use smallvec::smallvec;

use super::Structure;
use super::lower::{Items, Lowering};
use crate::import::Node;
use crate::kernels::Table;
use crate::tensor::Tensor;

pub fn lower(cx: &mut Lowering, scope: &mut Scope, node: &Node, op: &Structure, inputs: &[Item]) -> Result<Items> {
    Ok(match (op, inputs) {
        (Structure::If | Structure::Case, _) => {
            let (selector, arguments) = inputs.split_first().context("the node has no condition")?;
            let selector = cx.resources.value(scope, selector)?;
            match op {
                Structure::If => branches::lower_if(cx, scope, node, selector, arguments)?.into(),
                _ => branches::lower_case(cx, scope, node, selector, arguments)?.into(),
            }
        }
        (Structure::While, _) => loops::lower(cx, scope, node, inputs)?.into(),
        // Recovery leaves only those that have nothing to choose.
        (Structure::Dataflow, [only]) => smallvec![only.clone()],
        (Structure::List(op), _) => lists::lower(&mut cx.resources, scope, op, inputs)?,
        (Structure::Variable(variable), _) => smallvec![Item::Variable(variable.clone())],
        (Structure::Table(table), _) => smallvec![Item::Table(table.clone())],
        (Structure::Find, [Item::Table(table), keys, default]) => {
            let (keys, default) = (cx.resources.value(scope, keys)?, cx.resources.value(scope, default)?);
            smallvec![Item::Tensor(tables::find(&mut cx.resources, scope, table, keys, default)?)]
        }
        (Structure::TableSize, [Item::Table(table)]) => {
            let size = Table::new(&table.keys, &table.values)?.size();
            smallvec![Item::Tensor(scope.builder.constant(Tensor::scalar(size as i64)))]
        }
        _ => bail!("the op's inputs are not of the kinds that it takes"),
    })
}
