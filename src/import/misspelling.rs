//! Help for a name that the model does not have.

use crate::diagnostic::{Diagnostic, join, near_names};

/// Adds the names that `wanted` may be a misspelling of, if there are any.
pub fn suggesting<'a>(error: Diagnostic, wanted: &str, names: impl IntoIterator<Item = &'a str>) -> Diagnostic {
    // Comparing two names takes the product of their lengths.
    let is_short = |name: &&str| name.len() <= 256;
    match &near_names(wanted, names.into_iter().filter(is_short).take_while(|_| is_short(&wanted)))[..] {
        [] => error,
        near => error.help(format!("did you mean {}?", join(near.iter().map(|name| format!("`{name}`")), " or "))),
    }
}
