//! Turns a user's arrays into the inputs of a call.

use anyhow::{Result, bail};

use crate::diagnostic::{Diagnostic, quoted_list};
use crate::ir::{Port, Type};
use crate::kernels;
use crate::tensor::{DType, NamedTensors, Tensor};

/// The arrays that `ports` name, in order. NumPy's default float64 and int64 are narrowed where that loses no meaning.
pub fn bind_data<'a>(
    data: &NamedTensors,
    ports: &[Port],
    types: impl IntoIterator<Item = &'a Type>,
) -> Result<Vec<Tensor>> {
    let bind = |(port, ty): (&Port, &Type)| {
        let help = format!("save an array of type {ty} under the key `{}`", port.name);
        let Some((_, array)) = data.iter().find(|(name, _)| *name == port.name) else {
            let keys = quoted_list(data.iter().map(|(name, _)| name));
            bail!(
                Diagnostic::new(
                    "bad-data",
                    format!("there is no array for the input `{}`; there are {keys}", port.name)
                )
                .help(help)
            );
        };
        let exact = |cast: &Tensor| cast.to_ints().ok() == array.to_ints().ok();
        let converted = match array.dtype() {
            from if from.is_float() && ty.dtype.is_float() || from.is_complex() && ty.dtype.is_complex() => {
                kernels::cast(array, ty.dtype).ok()
            }
            DType::I64 if ty.dtype.is_integer() => kernels::cast(array, ty.dtype).ok().filter(exact),
            _ => Some(array.clone()),
        };
        let wrong = || {
            Diagnostic::new("bad-data", format!("the input `{}` is {ty}, but its array is {array}", port.name))
                .help(&help)
        };
        Ok(converted.filter(|array| ty.admits(array)).ok_or_else(wrong)?)
    };
    ports.iter().zip(types).map(bind).collect()
}
