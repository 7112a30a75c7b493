//! The flags of TensorFlow's `tflite_convert`, versions 1 and 2, turned into the arguments of `convert`.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Result, bail};
use indexmap::IndexMap;

use crate::diagnostic::{Diagnostic, Diagnostics, near_names, quoted_list};

const NAME: &str = "tflite_convert";

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Text,
    /// It stands alone, or takes `true` or `false`.
    Switch,
}

enum Meaning {
    /// The model to convert.
    Model,
    /// This flag of `convert`, with the same value.
    Flag(&'static str),
    /// The arguments of `convert` that follow from the value and the other flags.
    Computed(fn(&str, &Given) -> Result<Vec<String>, String>),
    /// The values that ask for what tf2lite does anyway, and the remedy for any other.
    Only(&'static [&'static str], &'static str),
}

const QUANTIZATION: &str = "use `tf2lite convert MODEL --quantize MODE`";
const DRAWING: &str = "draw the result with `tf2lite dump FILE.tflite --format dot`";
const KERAS: &str = "export a SavedModel and give it as --saved_model_dir: \
    python -c \"import keras; keras.models.load_model('model.h5').export('saved_model')\"";

const FLAGS: &[(&str, Form, Meaning)] = {
    use {Form::*, Meaning::*};
    &[
        ("saved_model_dir", Text, Model),
        ("graph_def_file", Text, Model),
        ("keras_model_file", Text, Only(&[], KERAS)),
        ("output_file", Text, Flag("output")),
        ("saved_model_tag_set", Text, Flag("tags")),
        ("saved_model_signature_key", Text, Computed(signatures)),
        ("enable_v1_converter", Switch, Computed(version_1)),
        ("input_arrays", Text, Computed(|_, given| Ok(tensors("inputs", "input_arrays", given)))),
        ("input_shapes", Text, Computed(shapes)),
        ("output_arrays", Text, Computed(|_, given| Ok(tensors("outputs", "output_arrays", given)))),
        ("like", Text, Flag("like")),
        ("allow_custom_ops", Switch, Computed(custom_ops)),
        ("target_ops", Text, Computed(target_ops)),
        ("output_format", Text, Only(&["TFLITE"], DRAWING)),
        ("experimental_new_converter", Switch, Only(&["true"], "leave it out; there is one converter")),
        ("drop_control_dependency", Switch, Only(&["true"], "leave it out")),
        ("custom_opdefs", Text, Only(&[], "leave it out, and give --allow_custom_ops")),
        ("experimental_select_user_tf_ops", Text, Only(&[], "leave it out, and give SELECT_TF_OPS in --target_ops")),
        ("dump_graphviz_dir", Text, Only(&[], DRAWING)),
        ("dump_graphviz_video", Switch, Only(&["false"], DRAWING)),
        ("conversion_summary_dir", Text, Only(&[], "use `tf2lite convert MODEL --report FILE.html`")),
        ("inference_type", Text, Computed(inference_type)),
        ("inference_input_type", Text, Computed(input_type)),
        ("mean_values", Text, Computed(input_ranges)),
        ("std_dev_values", Text, Computed(|_, given| paired_with("mean_values", given).map(|_| Vec::new()))),
        ("default_ranges_min", Text, Computed(default_range)),
        ("default_ranges_max", Text, Computed(|_, given| paired_with("default_ranges_min", given).map(|_| Vec::new()))),
        ("post_training_quantize", Switch, Computed(quantize_weights)),
        ("quantize_weights", Switch, Computed(quantize_weights)),
        ("quantize_to_float16", Switch, Computed(float16)),
        ("reorder_across_fake_quant", Switch, Only(&["false"], QUANTIZATION)),
        ("change_concat_input_ranges", Text, Only(&["false"], QUANTIZATION)),
        ("experimental_new_quantizer", Switch, Only(&[], QUANTIZATION)),
    ]
};

/// Values by flag. A switch is `true` or `false`.
type Given = IndexMap<&'static str, String>;

fn signatures(keys: &str, _: &Given) -> Result<Vec<String>, String> {
    Ok(keys.split(',').map(|key| format!("--signature={key}")).collect())
}

/// Version 1 converts one signature, where version 2 converts them all.
fn version_1(on: &str, given: &Given) -> Result<Vec<String>, String> {
    let is_default = on == "true" && !given.contains_key("saved_model_signature_key");
    Ok(Vec::from_iter(is_default.then(|| "--signature=serving_default".into())))
}

/// The names that a flag lists, each with its position there. For a SavedModel TensorFlow sorts them.
fn in_file_order<'a>(flag: &str, given: &'a Given) -> Vec<(&'a str, usize)> {
    let mut names = Vec::from_iter(given.get(flag).into_iter().flat_map(|names| names.split(',')).zip(0..));
    if given.contains_key("saved_model_dir") {
        names.sort();
    }
    names
}

fn tensors(ours: &str, flag: &str, given: &Given) -> Vec<String> {
    in_file_order(flag, given).into_iter().map(|(name, _)| format!("--{ours}={name}")).collect()
}

/// Only version 1 takes the names of tensors.
fn version(given: &Given) -> u8 {
    let names_tensors = given.contains_key("input_arrays") || given.contains_key("output_arrays");
    if names_tensors || is_on("enable_v1_converter", given) { 1 } else { 2 }
}

fn shapes(shapes: &str, given: &Given) -> Result<Vec<String>, String> {
    let names = given.get("input_arrays").ok_or("give --input_arrays too")?.split(',');
    if names.clone().count() != shapes.split(':').count() {
        return Err("give one shape for each of --input_arrays, with colons between them".into());
    }
    let stated = names.zip(shapes.split(':')).filter(|(_, shape)| !shape.is_empty());
    Ok(stated.map(|(name, shape)| format!("--shape={name}={shape}")).collect())
}

fn custom_ops(on: &str, _: &Given) -> Result<Vec<String>, String> {
    Ok(Vec::from_iter((on == "true").then(|| "--allow-custom-ops".into())))
}

fn target_ops(sets: &str, _: &Given) -> Result<Vec<String>, String> {
    match Vec::from_iter(std::collections::BTreeSet::from_iter(sets.split(',')))[..] {
        ["TFLITE_BUILTINS"] => Ok(Vec::new()),
        ["SELECT_TF_OPS", "TFLITE_BUILTINS"] => Ok(vec!["--allow-select-tf-ops".into()]),
        _ => Err("give TFLITE_BUILTINS or TFLITE_BUILTINS,SELECT_TF_OPS".into()),
    }
}

fn paired_with<'a>(other: &str, given: &'a Given) -> Result<&'a String, String> {
    given.get(other).ok_or_else(|| format!("give --{other} too"))
}

fn is_on(switch: &str, given: &Given) -> bool {
    given.get(switch).is_some_and(|value| value == "true")
}

/// Our name for the type that a flag gives, or `float` if it is left out.
fn type_in(flag: &str, given: &Given) -> Result<&'static str, String> {
    match given.get(flag).map(|value| value.to_uppercase()).as_deref() {
        None | Some("FLOAT") => Ok("float"),
        Some("INT8") => Ok("int8"),
        Some("UINT8" | "QUANTIZED_UINT8") => Ok("uint8"),
        Some(_) => Err(format!("give --{flag} as FLOAT, INT8 or UINT8")),
    }
}

fn integer_type(given: &Given) -> Result<&'static str, String> {
    Some(type_in("inference_type", given)?)
        .filter(|&name| name != "float")
        .ok_or("give --inference_type=INT8 or UINT8 too".into())
}

fn inference_type(_: &str, given: &Given) -> Result<Vec<String>, String> {
    Ok(match type_in("inference_type", given)? {
        "float" => Vec::new(),
        name => vec!["--quantize=int8".into(), format!("--io-type={name}")],
    })
}

fn input_type(_: &str, given: &Given) -> Result<Vec<String>, String> {
    match (type_in("inference_input_type", given)?, integer_type(given)) {
        ("float", Err(_)) => Ok(Vec::new()),
        (name, inner) => inner.map(|_| vec![format!("--input-type={name}")]),
    }
}

/// An input's integer `q` stands for `(q - mean) / deviation`.
fn input_ranges(means: &str, given: &Given) -> Result<Vec<String>, String> {
    let numbers =
        |list: &str| list.split(',').map(|number| number.trim().parse::<f64>()).collect::<Result<Vec<_>, _>>();
    let (Ok(means), Ok(deviations)) = (numbers(means), numbers(paired_with("std_dev_values", given)?)) else {
        return Err("give numbers, with commas between them".into());
    };
    let mut places = Vec::from_iter(in_file_order("input_arrays", given).into_iter().map(|(_, at)| at));
    places.extend(places.is_empty().then_some(0));
    if means.len() != places.len() || deviations.len() != places.len() {
        return Err("give one mean and one deviation for each of --input_arrays".into());
    }
    if places.len() > 1 && given.contains_key("like") {
        return Err("leave out --like, which could give an input the range of another".into());
    }
    let name =
        Some(type_in("inference_input_type", given)?).filter(|&name| name != "float").unwrap_or(integer_type(given)?);
    let least = if name == "int8" { -128.0 } else { 0.0 };
    let real = |at: usize, integer: f64| (integer - means[at]) / deviations[at];
    Ok(places.into_iter().map(|at| format!("--input-range={},{}", real(at, least), real(at, least + 255.0))).collect())
}

fn default_range(least: &str, given: &Given) -> Result<Vec<String>, String> {
    integer_type(given)
        .and(paired_with("default_ranges_max", given))
        .map(|most| vec![format!("--default-range={least},{most}")])
}

fn quantize_weights(on: &str, given: &Given) -> Result<Vec<String>, String> {
    if on == "true" && integer_type(given).is_ok() {
        return Err("leave out either it or --inference_type".into());
    }
    let mode = if is_on("quantize_to_float16", given) { "fp16" } else { "dynamic" };
    Ok(Vec::from_iter((on == "true").then(|| format!("--quantize={mode}"))))
}

fn float16(on: &str, given: &Given) -> Result<Vec<String>, String> {
    let has_effect = is_on("post_training_quantize", given) || is_on("quantize_weights", given);
    if on == "true" && !has_effect { Err("give --post_training_quantize too".into()) } else { Ok(Vec::new()) }
}

/// The flags in a command line, if they are meant for `tflite_convert`. Its flags have underscores, and ours have none.
pub fn flags_in(arguments: &[OsString]) -> Option<&[OsString]> {
    let (program, rest) = arguments.split_first()?;
    let first = rest.first().map(|first| first.to_string_lossy()).unwrap_or_default();
    let is_theirs = first.starts_with("--") && first.split('=').next()?.contains('_');
    if is_theirs || Path::new(program).file_stem()? == NAME { Some(rest) } else { (first == NAME).then(|| &rest[1..]) }
}

pub fn help() -> String {
    let honoured = FLAGS.iter().filter(|(_, _, meaning)| !matches!(meaning, Meaning::Only(..)));
    let line =
        |(name, form, _): &(_, Form, _)| format!("  --{name}{}\n", if *form == Form::Text { "=..." } else { "" });
    let flags: String = honoured.map(line).collect();
    format!(
        "tf2lite, with the flags of TensorFlow's tflite_convert\n\nFlags:\n{flags}\nExamples:\n  \
         {NAME} --saved_model_dir=saved_model --output_file=model.tflite\n  \
         {NAME} --graph_def_file=frozen.pb --input_arrays=image --input_shapes=1,224,224,3 \\\n      \
         --output_arrays=scores --output_file=model.tflite\n\nSee `tf2lite --help` for all else.\n"
    )
}

fn bad_flag(message: String) -> Diagnostic {
    Diagnostic::new("bad-flag", message)
}

/// As in Python's argparse, a value follows `=` or a space, and the last of a repeated flag counts.
fn parse(arguments: &[OsString]) -> Result<Given> {
    let words = arguments.iter().map(|word| word.to_str().ok_or(word)).collect::<Result<Vec<_>, _>>();
    let words = words.map_err(|word| bad_flag(format!("{word:?} is not UTF-8")))?;
    let (mut words, mut given) = (words.into_iter().peekable(), Given::new());
    while let Some(word) = words.next() {
        let (flag, value) = word.split_once('=').map_or((word, None), |(flag, value)| (flag, Some(value)));
        let Some(&(name, form, _)) = FLAGS.iter().find(|(name, ..)| flag.strip_prefix("--") == Some(name)) else {
            let near = near_names(flag.trim_start_matches('-'), FLAGS.iter().map(|row| row.0));
            let help = near
                .first()
                .map_or("`tflite_convert --help` lists them".into(), |near| format!("did you mean `--{near}`?"));
            bail!(bad_flag(format!("`{flag}` is not a flag of {NAME}")).help(help));
        };
        let value = match (form, value.or_else(|| words.next_if(|next| !next.starts_with("--")))) {
            (Form::Text, None) => bail!(bad_flag(format!("{flag} needs a value")).help(format!("write {flag}=VALUE"))),
            (Form::Text, Some(value)) => value.to_owned(),
            (Form::Switch, value) => match value.unwrap_or("true").to_lowercase() {
                value if value == "true" || value == "false" => value,
                value => bail!(bad_flag(format!("{flag} cannot be `{value}`")).help("give true, false or nothing")),
            },
        };
        given.insert(name, value);
    }
    // An empty value is a flag left out, but there is an empty set of tags.
    given.retain(|&name, value| !value.is_empty() || name == "saved_model_tag_set");
    Ok(given)
}

/// A whole command line for tf2lite.
pub fn translate(arguments: &[OsString]) -> Result<Vec<OsString>> {
    let given = parse(arguments)?;
    let mut words = vec!["tf2lite".to_owned(), "convert".into(), format!("--as-tflite-convert={}", version(&given))];
    let mut models = Vec::new();
    let mut refusals = Vec::new();
    for (name, form, meaning) in FLAGS {
        let Some(value) = given.get(name) else { continue };
        let shown =
            if *form == Form::Switch && value == "true" { format!("--{name}") } else { format!("--{name}={value}") };
        let refusal = |help: &str| Diagnostic::new("unsupported-flag", format!("cannot honour {shown}")).help(help);
        match meaning {
            Meaning::Model => models.push(value.clone()),
            Meaning::Flag(ours) => words.push(format!("--{ours}={value}")),
            Meaning::Computed(compute) => match compute(value, &given) {
                Ok(more) => words.extend(more),
                Err(help) => refusals.push(refusal(&help)),
            },
            Meaning::Only(values, _) if values.iter().any(|known| known.eq_ignore_ascii_case(value)) => {}
            Meaning::Only(_, help) => refusals.push(refusal(help)),
        }
    }
    Diagnostics(refusals).into_result()?;
    if models.len() != 1 || !given.contains_key("output_file") {
        let error = bad_flag("give --output_file, and one of --saved_model_dir and --graph_def_file".into());
        bail!(
            error
                .note(format!("the flags given are {}", quoted_list(given.keys())))
                .help("see `tflite_convert --help`")
        );
    }
    Ok(words.into_iter().chain(["--".into()]).chain(models).map(OsString::from).collect())
}
