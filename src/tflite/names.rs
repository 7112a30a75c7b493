//! Gives each tensor of a file a name of its own. Other readers tell tensors apart by name, across all subgraphs.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

/// The names taken so far, each with the last number that was tried after it.
#[derive(Default)]
pub struct Names(FxHashMap<String, usize>);

impl Names {
    /// `name`, or else that with `;2`, `;3` and so on. TensorFlow's converter too puts additions after a semicolon.
    pub fn take<'a>(&mut self, name: &'a str) -> Cow<'a, str> {
        let mut own = Cow::from(name);
        while self.0.contains_key(&*own)
            && let Some(last) = self.0.get_mut(name)
        {
            *last += 1;
            own = format!("{name};{last}").into();
        }
        self.0.insert(own.to_string(), 1);
        own
    }
}

/// A name without the number that made it unique.
pub fn unnumbered(name: &str) -> &str {
    name.rsplit_once(';').filter(|(_, number)| number.parse::<usize>().is_ok()).map_or(name, |(name, _)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_that_the_model_uses_is_skipped() {
        let mut names = Names::default();
        let taken = ["a;2", "a", "a", "a", "a;3"].map(|name| names.take(name));
        assert_eq!(taken, ["a;2", "a", "a;3", "a;4", "a;3;2"]);
        assert_eq!(unnumbered(&taken[3]), "a");
    }
}
