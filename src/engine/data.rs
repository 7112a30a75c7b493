//! Turns a user's arrays into the inputs of a call.

use anyhow::{Result, bail};
use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use crate::diagnostic::{Diagnostic, quoted_list};
use crate::ir::{Port, Type};
use crate::kernels;
use crate::tensor::npz::Arrays;
use crate::tensor::{DType, NamedTensors, Tensor};

/// The arrays that `ports` name, in order.
pub fn bind_data<'a>(
    data: &NamedTensors,
    ports: &[Port],
    types: impl IntoIterator<Item = &'a Type>,
) -> Result<Vec<Tensor>> {
    let arrays: FxHashMap<&String, &Tensor> = data.iter().rev().map(|(name, array)| (name, array)).collect();
    let bind = |(port, ty): (&Port, &Type)| match arrays.get(&port.name) {
        Some(array) => as_input(array, port, ty),
        None => bail!(missing(port, ty, &format!("there are {}", quoted_list(data.iter().map(|(name, _)| name))))),
    };
    ports.iter().zip(types).map(bind).collect()
}

/// NumPy's default float64 and int64 are narrowed where that loses no meaning.
fn as_input(array: &Tensor, port: &Port, ty: &Type) -> Result<Tensor> {
    let exact = |cast: &Tensor| cast.to_ints().ok() == array.to_ints().ok();
    let converted = match array.dtype() {
        from if from.is_float() && ty.dtype.is_float() || from.is_complex() && ty.dtype.is_complex() => {
            kernels::cast(array, ty.dtype).ok()
        }
        DType::I64 if ty.dtype.is_integer() => kernels::cast(array, ty.dtype).ok().filter(exact),
        _ => Some(array.clone()),
    };
    let wrong = || bad_data(format!("the input `{}` is {ty}, but its array is {array}", port.name), port, ty);
    Ok(converted.filter(|array| ty.admits(array)).ok_or_else(wrong)?)
}

fn missing(port: &Port, ty: &Type, listing: &str) -> Diagnostic {
    bad_data(format!("there is no array for the input `{}`; {listing}", port.name), port, ty)
}

fn bad_data(message: String, port: &Port, ty: &Type) -> Diagnostic {
    Diagnostic::new("bad-data", message).help(format!("save an array of type {ty} under the key `{}`", port.name))
}

impl Arrays {
    /// The inputs of one call, in order.
    pub fn for_call<'a>(&self, ports: &[Port], types: impl IntoIterator<Item = &'a Type>) -> Result<Vec<Tensor>> {
        let bind = |(port, ty): (&Port, &Type)| match self.key_for(&[&port.name], ports.len() == 1) {
            Some(key) => as_input(&self.get(key)?, port, ty),
            None => bail!(missing(port, ty, &self.listing())),
        };
        ports.iter().zip(types).map(bind).collect()
    }

    /// The arrays for each signature that the file can serve, under the inputs' names. There must be such a signature.
    pub fn for_signatures<'a>(
        &self,
        signatures: impl IntoIterator<Item = (&'a [Port], &'a [Type])>,
    ) -> Result<NamedTensors> {
        let mut data = IndexMap::new();
        let mut first_fault = None;
        for (ports, types) in signatures {
            // An array that has an input's name is meant for it, and must suit it.
            if ports.iter().all(|port| self.key_for(&[&port.name], false).is_some()) {
                for port in ports {
                    data.insert(port.name.clone(), self.get(&port.name)?);
                }
                continue;
            }
            match self.for_call(ports, types) {
                Ok(inputs) => data.extend(ports.iter().map(|port| port.name.clone()).zip(inputs)),
                Err(fault) => first_fault = first_fault.or(Some(fault)),
            }
        }
        if data.is_empty() {
            let no_inputs = Diagnostic::new("bad-data", "--data has no effect: the model has no inputs");
            return Err(first_fault.unwrap_or_else(|| no_inputs.help("leave it out").into()));
        }
        Ok(data.into_iter().collect())
    }
}
