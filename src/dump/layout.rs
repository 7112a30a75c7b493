//! The order of the signatures, inputs and outputs that a dump lists.

use super::Dump;
use crate::import::SignatureLayout;
use crate::ir::Port;

impl Dump {
    pub fn layouts(&self) -> Vec<SignatureLayout> {
        let mut layouts = Vec::<SignatureLayout>::new();
        for (kind, rest) in self.entries.iter().filter_map(|entry| entry.text.split_once(' ')) {
            let port = || Port { name: first_word(rest), tensor_name: first_word(rest) };
            match (kind, layouts.last_mut()) {
                ("signature", _) => layouts.push(SignatureLayout { key: first_word(rest), ..Default::default() }),
                ("input", Some(layout)) => layout.inputs.push(port()),
                ("output", Some(layout)) => layout.outputs.push(port()),
                _ => {}
            }
        }
        layouts
    }
}

/// The name that [`super::word`] wrote at the start of `text`.
fn first_word(text: &str) -> String {
    let Some(quoted) = text.strip_prefix('"') else { return text.split(' ').next().unwrap_or_default().into() };
    let mut chars = quoted.chars();
    let next = || match chars.next().filter(|&c| c != '"')? {
        '\\' => match chars.next()? {
            't' => Some('\t'),
            'r' => Some('\r'),
            'n' => Some('\n'),
            'u' => {
                let digits: String = chars.by_ref().skip(1).take_while(|&c| c != '}').collect();
                char::from_u32(u32::from_str_radix(&digits, 16).ok()?)
            }
            other => Some(other),
        },
        other => Some(other),
    };
    std::iter::from_fn(next).collect()
}
