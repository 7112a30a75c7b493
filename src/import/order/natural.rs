//! Sorts names with their numbers by value, so that `output_2` comes before `output_10`.

/// A run of digits is keyed by its length without leading zeros, where a digit would stand among other characters.
pub fn key(name: &str) -> impl Ord {
    let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
    let keyed = runs.map(|run| {
        if !run[0].is_ascii_digit() {
            return (run[0], 0, run);
        }
        let digits = &run[run.iter().take_while(|&&digit| digit == b'0').count()..];
        (b'0', digits.len(), digits)
    });
    (Vec::from_iter(keyed), name)
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbers_count_by_value() {
        let sorted = ["B", "a", "a-1", "a02", "a2", "a2b9", "a2b10", "a10", "a99999999999999999999999", "a_1", "é"];
        let mut names = sorted;
        names.reverse();
        names.sort_by_key(|name| super::key(name));
        assert_eq!(names, sorted);
    }
}
