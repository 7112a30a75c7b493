//! Variables and tables that the file keeps, and the subgraph that fills them before the first call.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use indexmap::IndexMap;

use super::{Item, Scope};
use crate::diagnostic::Diagnostic;
use crate::ir::{Builder, Model, Name, Subgraph, Type, Value, tfl};
use crate::legalize::Variable;
use crate::tensor::Tensor;

#[derive(Default)]
pub struct Resources {
    /// The variables that some node writes. The others are constants.
    written: IndexMap<Name, Arc<Variable>>,
    /// The keys and values of each table, whose id is its position.
    tables: IndexMap<Name, [Tensor; 2]>,
}

fn unsupported(message: impl std::fmt::Display) -> Diagnostic {
    Diagnostic::new("unsupported-state", message).help("pass the state in and out of the model as a tensor")
}

fn handle(scope: &mut Scope, variable: &Variable) -> Result<Value> {
    if let Some(&known) = scope.variable_handles.get(&variable.name) {
        return Ok(known);
    }
    let op = tfl::VarHandle { container: String::new(), shared_name: variable.name.to_string() };
    let handle = scope.builder.emit(op, [])?;
    scope.variable_handles.insert(variable.name.clone(), handle);
    Ok(handle)
}

fn table_handle(b: &mut Builder, id: usize, [keys, values]: &[Tensor; 2]) -> Result<Value> {
    b.emit(tfl::Hashtable { id: id as i32, keys: keys.dtype(), values: values.dtype() }, [])
}

impl Resources {
    pub fn written_count(&self) -> usize {
        self.written.len()
    }

    /// The tensor that an item is, or that a variable holds at this point of the program.
    pub fn value(&self, scope: &mut Scope, item: &Item) -> Result<Value> {
        match item {
            Item::Tensor(value) => Ok(*value),
            Item::Variable(variable) if self.written.contains_key(&variable.name) => {
                let shape = variable.start.shape().iter().map(|&size| size as i32).collect();
                let handle = handle(scope, variable)?;
                scope.builder.emit(tfl::ReadVariable { dtype: variable.start.dtype(), shape }, [handle])
            }
            Item::Variable(variable) => Ok(scope.builder.constant(variable.start.clone())),
            _ => bail!("a list or a table stands where TFLite needs a tensor"),
        }
    }

    /// An item in a form that a branch can choose or a loop can change.
    pub(super) fn carried(&self, scope: &mut Scope, item: &Item) -> Result<Item> {
        match item {
            Item::Variable(variable) if variable.is_reference || !self.written.contains_key(&variable.name) => {
                self.value(scope, item).map(Item::Tensor)
            }
            Item::Variable(_) | Item::Table(_) => bail!(unsupported("a variable or table is chosen at run time")),
            _ => Ok(item.clone()),
        }
    }

    pub fn assign(&mut self, scope: &mut Scope, target: &Item, mut value: Value) -> Result<()> {
        let Item::Variable(variable) = target else {
            bail!(unsupported("the variable to write is not one of the model's"))
        };
        // Keras on JAX writes its batch statistics back unchanged on every call. They are constants all the same.
        if !self.written.contains_key(&variable.name) && value == scope.builder.constant(variable.start.clone()) {
            return Ok(());
        }
        self.written.entry(variable.name.clone()).or_insert_with(|| variable.clone());
        let (ty, given) = (Type::fixed(variable.start.dtype(), variable.start.shape()), &scope.builder[value].ty);
        if *given != ty {
            let message =
                format!("TFLite keeps the type of a variable, but `{}` is {ty} and is given {given}", variable.name);
            ensure!(variable.has_fixed_shape && given.unify(&ty).is_ok(), unsupported(message));
            value = scope.builder.reshape(value, &ty.sizes())?;
        }
        let handle = handle(scope, variable)?;
        scope.builder.emit_all(tfl::AssignVariable {}, [handle, value]).map(drop)
    }

    pub(super) fn table(&mut self, b: &mut Builder, name: &Name, contents: [Tensor; 2]) -> Result<Value> {
        let entry = self.tables.entry(name.clone());
        table_handle(b, entry.index(), entry.or_insert(contents))
    }

    /// Starts each signature with a call, made once, that fills the variables and tables.
    pub fn initialize(&self, mut model: Model) -> Result<Model> {
        if self.written.is_empty() && self.tables.is_empty() {
            return Ok(model);
        }
        let mut scope = Scope::default();
        for variable in self.written.values() {
            scope.builder.set_origin(variable.name.clone());
            let operands = [handle(&mut scope, variable)?, scope.builder.constant(variable.start.clone())];
            scope.builder.emit_all(tfl::AssignVariable {}, operands)?;
        }
        let mut b = scope.builder;
        b.set_origin("table".into());
        for (id, contents) in self.tables.values().enumerate() {
            let [keys, values] = contents.clone().map(|tensor| b.constant(tensor));
            let handle = table_handle(&mut b, id, contents)?;
            b.emit_all(tfl::HashtableImport {}, [handle, keys, values])?;
        }
        let initializer = Subgraph::from(b.finish(Vec::new()));
        for graph in model.signatures.iter_mut().map(|signature| &mut signature.graph) {
            let mut b = Builder::default();
            let inputs: Vec<Value> = graph.inputs.iter().map(|&input| b.input_like(&graph[input])).collect();
            b.set_origin("state".into());
            b.emit_all(tfl::CallOnce { initializer: initializer.clone() }, [])?;
            let outputs = b.replay(graph, &inputs, &mut |b, node, inputs| b.emit_all(node.op.clone(), inputs))?;
            *graph = b.finish(outputs);
        }
        Ok(model)
    }
}
