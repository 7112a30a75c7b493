use super::*;
use crate::import::proto::{AttrValue, GraphDef, ListValue, TensorProto, WholeNodeDef, decode};

fn read<M: Described + Message + Default>(text: &str) -> M {
    parse(text.as_bytes(), Path::new("m.pbtxt")).unwrap()
}

fn nodes(text: &str) -> Vec<WholeNodeDef> {
    read::<GraphDef>(text).node.iter().map(|node| decode(node).unwrap()).collect()
}

/// The place and message of the error in a GraphDef.
fn error(text: &str) -> String {
    let error: Diagnostic = parse::<GraphDef>(text.as_bytes(), Path::new("m")).unwrap_err().downcast().unwrap();
    format!("{} {}", error.file.unwrap(), error.message)
}

#[test]
fn all_spellings_of_a_message_agree() {
    let plain = nodes(r#"node { name: "ab" input: "x" input: "y" } node { op: "Add" }"#);
    assert_eq!((&*plain[0].name, plain[0].input.len(), &*plain[1].op), ("ab", 2, "Add"));
    for text in [
        "node: < name: 'a' \"b\"; input: ['x', 'y'], >,\r\nnode{op:'Add'};",
        "node [{ name: 'ab' # it's a comment {\n input: [] input: ['x'] input: 'y' }, < op: 'Add' >] # end",
        "# A comment ends at any line end.\rnode { name: 'ab' # CR\r input: ['x', 'y'] }\rnode { op: 'Add' }",
        "new: [1, -inf, 'a', {}] node { [type.googleapis.com/a.B] { c: D } 7: 0x1f name: 'ab' input: ['x', 'y'] }
         future [{ a < b: -1.5e-3f > }] node { op: 'Add' }",
    ] {
        assert_eq!(nodes(text), plain, "{text}");
    }
}

#[test]
fn numbers_bools_and_types() {
    let list: ListValue = read(
        "i: [0, 017, 0x1F, - 5, -9223372036854775808] f: [1, .5, 2., 1e-2, 1.5E+1f, -inf, Infinity, 1e60]
         b: [true, False, t, 0] type: [DT_FLOAT, DT_HALF_REF, 9, DT_UINT64]",
    );
    assert_eq!(list.i, [0, 15, 31, -5, i64::MIN]);
    assert_eq!(list.f, [1.0, 0.5, 2.0, 0.01, 15.0, f32::NEG_INFINITY, f32::INFINITY, f32::INFINITY]);
    assert_eq!((list.b, list.r#type), (vec![true, false, true, false], vec![1, 119, 9, 23]));
    let tensor: TensorProto = read("double_val: nan double_val: 0.1 uint64_val: 18446744073709551615 int_val: -1");
    assert!(tensor.double_val[0].is_nan());
    assert_eq!((tensor.double_val[1], tensor.uint64_val[0], tensor.int_val[0]), (0.1, u64::MAX, -1));
}

#[test]
fn escapes() {
    let text = r#"s: "\a\b\f\n\r\t\v\\\'\"\?'" '"\0\18\3771\x7\x414\u00e9\U0001F600\ud83d\ude00é'"#;
    let expected = [b"\x07\x08\x0c\n\r\t\x0b\\'\"?'\"\0\x018\xff1\x07A4", "é😀😀é".as_bytes()].concat();
    // Only a string with enough text after it is read a block at a time.
    for padding in [0, 1000] {
        assert_eq!(read::<AttrValue>(&format!("{text}{:padding$}", "")).s.unwrap(), expected);
    }
}

#[test]
fn escaped_weights_of_any_length_come_back() {
    let mut random = fastrand::Rng::with_seed(1);
    let printed = |byte: &u8| match byte {
        b'\t' | b'\n' | b'\r' | b' '..=b'~' => byte.escape_ascii().to_string(),
        _ => format!("\\{byte:03o}"),
    };
    for length in (0..8).chain([63, 64, 65, 5000]) {
        let bytes: Vec<u8> = (0..length).map(|_| random.u8(..)).collect();
        let text = format!("s: \"{}\"", bytes.iter().map(printed).collect::<String>());
        assert_eq!(read::<AttrValue>(&text).s.unwrap(), bytes);
    }
}

#[test]
fn errors_give_line_and_column() {
    for (text, expected) in [
        ("node {\n  name: x\n}", "m:2:9 expected a string in quotes, found `x`"),
        ("node {\r\n  name: 'é' op 'A' }", "m:2:16 expected `:`, found `\\'`"),
        ("node {\r\r  name: x\r}", "m:3:9 expected a string in quotes, found `x`"),
        ("node { name: 'x\n' }", "m:1:14 this string never ends"),
        ("node { name: 'ab\\400' }", "m:1:17 this escape is not valid"),
        ("node { name: 'x' >", "m:1:18 expected `}`, found `>`"),
        ("node {", "m:1:7 expected `}`, found the end of the file"),
        ("node {} }", "m:1:9 expected a field name, found `}`"),
        ("node { input: ['a' ; 'b'] }", "m:1:20 expected `,` or `]`, found `;`"),
        ("versions { producer: 2147483648 }", "m:1:22 expected an integer that fits the field, found `2147483648`"),
        ("versions {} versions {}", "m:1:13 `versions` is given twice"),
        ("node { attr { value { type: DT_FLAOT } } }", "m:1:29 expected a type such as `DT_FLOAT`, found `DT_FLAOT`"),
        (&"a {".repeat(100_000), "m:1:303 messages are nested more than 100 deep"),
    ] {
        assert_eq!(error(text), expected);
    }
}

#[test]
fn large_files_are_read_in_pieces() {
    let filler = "x".repeat(PIECE_SIZE / 2);
    let text: String = (0..7).map(|at| format!("node {{ name: '{at}' device: '{filler}' }}\n")).collect();
    assert!(pieces(text.as_bytes()).len() > 2);
    assert_eq!(nodes(&text).iter().map(|node| &*node.name).collect::<String>(), "0123456");
    // Here the cuts fall inside an unknown field, whose nodes are not the graph's.
    assert_eq!(read::<GraphDef>(&format!("other {{\n{text}}} node {{ name: 'a' }}")).node.len(), 1);
    assert!(error(&format!("{text}node {{ name: 1 }}")).starts_with("m:8:14 "));
}
