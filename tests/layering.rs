//! Holds the modules to the order in docs/architecture.md.

use std::path::{Path, PathBuf};

fn sources(path: &Path) -> Vec<PathBuf> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

#[test]
fn modules_use_only_those_above_them() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let page = std::fs::read_to_string(root.join("docs/architecture.md")).unwrap();
    let order: Vec<&str> = page.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next()).collect();
    let mut faults = Vec::new();
    for path in sources(&root.join("src")).into_iter().filter(|path| path.extension().is_some_and(|kind| kind == "rs"))
    {
        let inside = path.strip_prefix(root.join("src")).unwrap().with_extension("");
        let module = inside.iter().next().unwrap().to_str().unwrap();
        if ["lib", "main", "bin", "process"].contains(&module) || inside.iter().any(|part| part == "tests") {
            continue;
        }
        let at =
            order.iter().position(|&known| known == module).unwrap_or_else(|| panic!("the table lacks `{module}`"));
        let text = std::fs::read_to_string(&path).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let used = order[at + 1..].iter().filter(|later| code.contains(&format!("crate::{later}")));
        faults.extend(used.map(|later| format!("{} uses `{later}`", inside.display())));
    }
    assert!(faults.is_empty(), "{faults:#?}");
}
