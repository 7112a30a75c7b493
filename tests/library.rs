//! The library as another crate sees it.

use std::fs;

use tf2lite::{Converter, Devices, ErrorKind, Options};

const CONVNET: &str = "testdata/models/convnet/model";
const LOSES_DIGITS: &str = r#"
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_DOUBLE } } attr { key: "shape" value { shape { dim { size: 8 } } } } }
node { name: "epoch" op: "Const" attr { key: "value" value { tensor { dtype: DT_DOUBLE tensor_shape {} double_val: 1.7e9 } } } }
node { name: "time" op: "AddV2" input: ["x", "epoch"] }
node { name: "back" op: "Sub" input: ["time", "epoch"] }
"#;

#[test]
fn a_written_file_has_the_bytes_that_are_returned() {
    let folder = tempfile::tempdir().unwrap();
    let converter = Converter::new(CONVNET, Options::default());
    let report = converter.write(folder.path().join("model.tflite")).unwrap();
    let written = fs::read(folder.path().join("model.tflite")).unwrap();
    assert!(report.is_verified());
    assert_eq!(report.size, written.len() as u64);
    assert_eq!(converter.to_bytes().unwrap().0, written);
}

#[test]
fn a_mismatch_is_an_error_and_leaves_the_earlier_file() {
    let folder = tempfile::tempdir().unwrap();
    let output = folder.path().join("model.tflite");
    fs::write(&output, "earlier").unwrap();
    let mut options = Options::default();
    options.reading.narrow_float64 = true;
    let model = folder.path().join("model.pbtxt");
    fs::write(&model, LOSES_DIGITS).unwrap();
    let error = Converter::new(model, options).write(&output).unwrap_err();
    assert_eq!((error.kind, error.diagnostics[0].code), (ErrorKind::Mismatch, "mismatch"));
    assert!(!error.report.unwrap().is_verified());
    assert_eq!(fs::read_to_string(output).unwrap(), "earlier");
}

#[test]
fn a_check_that_cannot_be_made_is_an_error_only_if_it_was_asked_for() {
    let mut options = Options::default();
    options.reading.allow_custom_ops = true;
    let model = "testdata/fallbacks/model";
    assert!(!Converter::new(model, options.clone()).to_bytes().unwrap().1.is_verified());
    options.verify = Some(Devices::Cpu);
    assert_eq!(Converter::new(model, options).to_bytes().unwrap_err().kind, ErrorKind::NotVerified);
}

#[test]
fn bad_options_are_refused() {
    let changes: [fn(&mut Options); 5] = [
        |options| options.reading.signature.push("missing".into()),
        |options| options.reading.shape.push(("image".into(), vec![-7, 16, 16, 3])),
        |options| options.quantizing.keep_float = Some("conv".into()),
        |options| options.verifying.tolerance = Some(f64::NAN),
        |options| options.reading.checkpoint = Some("missing".into()),
    ];
    for change in changes {
        let mut options = Options::default();
        change(&mut options);
        assert_eq!(Converter::new(CONVNET, options).to_bytes().unwrap_err().kind, ErrorKind::Refused);
    }
}

#[test]
fn the_output_may_not_be_an_input() {
    let folder = tempfile::tempdir().unwrap();
    let model = folder.path().join("model.pbtxt");
    fs::copy("examples/model-repository/classifier.pbtxt", &model).unwrap();
    let error = Converter::new(&model, Options::default()).write(&model).unwrap_err();
    assert_eq!(error.diagnostics[0].code, "output-is-input");
}
