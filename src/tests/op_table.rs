//! Holds the op table against TensorFlow's own definitions, and the docs against the tables.

use std::fmt::Write;
use std::path::Path;

use crate::diagnostic::join;
use crate::import::Attr;
use crate::ir::{Name, Op};
use crate::legalize::{FAMILIES, TfOp};
use crate::runtimes::Target;
use crate::tensor::{DType, MAX_RANK, Tensor};
use serde_json::Value;

fn rows() -> impl Iterator<Item = TfOp> {
    FAMILIES.iter().flat_map(|family| family.1())
}

fn project_file(name: &str) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

fn ops_page() -> String {
    let mut page = String::from(
        "# Supported ops\n\n<!-- Generated from the tables. Update it with `UPDATE_DOCS=1 cargo test --lib op_table`. -->\n\n\
         ## TensorFlow ops\n\nOps marked * convert only where their inputs are constant. Function calls, placeholders, \
         variables that keep their values and debugging ops are resolved while the model is read.\n",
    );
    for (title, rows) in FAMILIES {
        let mut names: Vec<String> =
            rows().iter().map(|row| format!("`{}`{}", row.name, if row.lowers { "" } else { "*" })).collect();
        names.sort();
        write!(page, "\n### {title}\n\n{}\n", join(names.chunks(5).map(|line| line.join(", ")), ",\n")).unwrap();
    }
    page += "\n## TFLite builtins\n\nThese are written, and run by `verify` and `run`. A graph is fitted to the dtypes and ranks \
             here, which both LiteRT 2.3 and TensorFlow 2.21 take.\n\n| Builtin | Unquantized dtypes | Highest rank |\n|---|---|---|\n";
    let mut builtins: Vec<Op> = Op::all().into_iter().filter(|op| op.spec().code.is_some()).collect();
    builtins.sort_by_key(Op::name);
    for op in builtins {
        let (spec, dtypes, rank) = (op.spec(), Target::CPU.dtypes(&op), Target::CPU.max_rank(&op));
        let dtypes = if dtypes == DType::ALL { "any".into() } else { join(dtypes, ", ") };
        let rank = if rank == MAX_RANK { "any".into() } else { rank.to_string() };
        writeln!(page, "| `{}` | {dtypes} | {rank} |", spec.name).unwrap();
    }
    page
}

#[test]
fn the_ops_page_is_current() {
    let path = project_file("docs/ops.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&path, ops_page()).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == ops_page(), "run `UPDATE_DOCS=1 cargo test --lib op_table`");
}

#[test]
fn the_examples_for_contributors_are_real_rows() {
    let text = |name: &str| std::fs::read_to_string(project_file(name)).unwrap().split_whitespace().collect::<String>();
    let files = [
        "legalize/ops/nn/activation",
        "legalize/ops/math/special",
        "ir/builtins/table",
        "ir/builtins/elementwise",
        "runtimes/tensorflow_2_21",
        "optimize/activations",
    ];
    let page = text("CONTRIBUTING.md");
    let examples: Vec<&str> = page.split("```rust").skip(1).filter_map(|rest| rest.split("```").next()).collect();
    assert_eq!(examples.len(), files.len());
    for (example, file) in examples.into_iter().zip(files) {
        assert!(text(&format!("src/{file}.rs")).contains(example), "src/{file}.rs lacks {example}");
    }
}

#[test]
fn each_op_has_one_row() {
    let mut seen = std::collections::HashSet::new();
    let repeated: Vec<&str> = rows().map(|row| row.name).filter(|&name| !seen.insert(name)).collect();
    assert_eq!(repeated, [""; 0]);
}

fn definitions() -> Value {
    serde_json::from_slice(&std::fs::read(project_file("testdata/op_facts.json")).unwrap()).unwrap()
}

#[test]
fn outputs_have_tensorflows_names() {
    let definitions = definitions();
    let wrong = rows().filter(|row| !row.name.starts_with("stablehlo.")).filter(|row| {
        let facts = definitions.get(row.name).unwrap_or_else(|| panic!("run testdata/op_facts.py to add {}", row.name));
        let names = facts["outputs"].as_array().unwrap();
        names.len() > 1 && row.outputs.get(..names.len()).is_none_or(|own| *names != own)
    });
    assert_eq!(wrong.map(|row| row.name).collect::<Vec<_>>(), [""; 0]);
}

/// An attribute from its stored example.
fn attr(kind: &str, example: &Value) -> Attr {
    match (kind, example) {
        (_, Value::Array(items)) => Attr::List(items.iter().map(|item| attr(kind, item)).collect()),
        ("shape", _) => Attr::Shape(Some(Vec::new())),
        ("tensor", _) => Attr::Tensor(Tensor::scalar(0f32)),
        ("func", _) => Attr::Function("function".into()),
        ("type", _) => {
            let code = example.as_i64().unwrap() as i32;
            Attr::Type(
                DType::ALL.iter().copied().find(|dtype| dtype.tensorflow_code() == code).or(Some(DType::U8)),
                code,
            )
        }
        ("float", _) => Attr::Float(example.as_f64().unwrap() as f32),
        ("int", _) => Attr::Int(example.as_i64().unwrap()),
        ("bool", _) => Attr::Bool(example.as_bool().unwrap()),
        _ => Attr::Text(example.as_str().unwrap().to_owned().into()),
    }
}

/// A value for each attribute that an op declares.
fn examples(facts: &Value) -> Vec<(Name, Attr)> {
    let declared = facts["attrs"].as_object().unwrap();
    declared.iter().map(|(name, fact)| (name.as_str().into(), attr(fact[0].as_str().unwrap(), &fact[1]))).collect()
}

#[test]
fn every_declared_attribute_is_read_or_waived() {
    let (definitions, mut faults) = (definitions(), Vec::new());
    // The importer resolves these, and gives them their contents in place of their attributes.
    let is_resource = |name: &str| {
        ["VarHandleOp", "Variable", "VariableV2", "AutoReloadVariable", "HashTable", "HashTableV2"].contains(&name)
    };
    // TensorFlow declares nothing for StableHLO's ops. Their reader refuses the attributes that it does not know.
    // Nor does it for LiteRT's own op, whose kernel ignores them.
    let is_declared = |name: &str| !name.starts_with("stablehlo.") && !name.starts_with("TFLite_");
    for row in rows().filter(|row| !is_resource(row.name) && is_declared(row.name)) {
        match row.bind(&examples(&definitions[row.name])) {
            Ok((_, unread)) => faults.extend(unread.iter().map(|(name, _)| format!("{} ignores `{name}`", row.name))),
            Err(error) => faults.push(format!("{} cannot be read: {error}", row.name)),
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

/// Reading waives type attributes, so one that picks an output's dtype could be ignored unseen.
#[test]
fn every_attribute_that_picks_a_dtype_is_read() {
    let definitions = definitions();
    // TensorFlow allows these one value only: that of the contents, or the real or complex twin of the input's dtype.
    let is_implied = |name: &str| {
        let of_contents = ["Const", "ReadVariableOp", "ResourceGather", "ResourceGatherNd", "Variable", "VariableV2"];
        let of_twins = ["Angle", "Complex", "ComplexAbs", "Imag", "Real"];
        of_contents.contains(&name) || of_twins.contains(&name) || name.contains("RFFT")
    };
    let mut ignored = Vec::new();
    for row in rows().filter(|row| !is_implied(row.name)) {
        let facts = &definitions[row.name];
        for chosen in facts["chosen"].as_array().into_iter().flatten() {
            let mut given = examples(facts);
            let (_, dtype) = given.iter_mut().find(|(name, _)| *chosen == **name).unwrap();
            *dtype = Attr::Text("no dtype".into());
            ignored.extend(row.bind(&given).is_ok().then(|| format!("{} ignores {chosen}", row.name)));
        }
    }
    assert!(ignored.is_empty(), "{ignored:#?}");
}
