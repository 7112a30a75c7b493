//! The ops whose region says how to combine or compare two elements. Only the regions of known idioms convert.

use anyhow::{Context, Result, bail};
use rustc_hash::FxHashMap;

use super::bytecode::{Region, Tables, ValueId};
use super::draft::{Draft, Site, outputs, type_attr};
use super::elementwise::{DIRECTIONS, TOTAL_ORDER, counterpart};
use crate::diagnostic::{Diagnostic, join};
use crate::import::{Attr, Edge};
use crate::tensor::DType;

pub const KINDS: &[&str] = &["reduce", "reduce_window", "scatter", "sort"];

/// Every idiom is shorter than this.
const MAX_FORMULA: usize = 400;

/// What a region returns, written out with `#0`, `#1` and so on for its arguments. `outer` gives constants from outside.
pub fn formulas(tables: &Tables, region: &Region, outer: impl Fn(ValueId) -> Option<f64>) -> Option<Vec<String>> {
    let mut known: FxHashMap<ValueId, String> =
        region.arguments.iter().enumerate().map(|(at, &value)| (value, format!("#{at}"))).collect();
    for op in &region.operations {
        let operand = |value: &ValueId| known.get(value).cloned().or_else(|| Some(outer(*value)?.to_string()));
        let operands: Vec<String> = op.operands.iter().map(operand).collect::<Option<_>>()?;
        let attrs = tables.attributes_of(op).ok()?;
        let formula = match op.kind() {
            "return" => return Some(operands),
            "constant" => attrs.tensor("value").ok()?.0.to_float().ok()?.to_string(),
            "compare" => {
                let order = if attrs.int("compare_type").ok()? == TOTAL_ORDER { "Total" } else { "" };
                let direction = DIRECTIONS.get(attrs.int("comparison_direction").ok()? as usize)?;
                format!("{order}{direction}({})", join(operands, ","))
            }
            kind => format!("{kind}({})", join(operands, ",")),
        };
        known.insert(*op.results.first()?, Some(formula).filter(|formula| formula.len() <= MAX_FORMULA)?);
    }
    None
}

/// TensorFlow's op for a region that is one commutative op on its two arguments.
fn combiner(formulas: &[String], dtype: DType) -> Option<&'static str> {
    let [formula] = formulas else { return None };
    let kind = formula.strip_suffix("(#0,#1)").or(formula.strip_suffix("(#1,#0)"))?;
    let is_known = |op: &&str| matches!(*op, "AddV2" | "Mul" | "Maximum" | "Minimum" | "LogicalOr" | "LogicalAnd");
    counterpart(kind, dtype).filter(is_known)
}

/// The reduction that repeats a combiner, and the element that it leaves others unchanged by.
fn reduction(combiner: &str, dtype: DType) -> (&'static str, f64) {
    let range = dtype.integer_range().map(|(least, most)| (least as f64, most as f64));
    let (least, most) = range.unwrap_or((f64::NEG_INFINITY, f64::INFINITY));
    match combiner {
        "AddV2" => ("Sum", 0.0),
        "Mul" => ("Prod", 1.0),
        "Maximum" => ("Max", least),
        "Minimum" => ("Min", most),
        "LogicalOr" => ("Any", 0.0),
        _ => ("All", 1.0),
    }
}

pub fn add(draft: &mut Draft, site: &Site, formulas: &[String]) -> Result<Vec<Edge>> {
    let dtype = site.operand()?.dtype;
    let combiner = combiner(formulas, dtype).filter(|_| site.results.iter().all(|result| result.dtype == dtype));
    let first = match (site.kind, &site.inputs[..], combiner) {
        ("reduce", &[x, start], Some(combiner)) => {
            let (op, neutral) = reduction(combiner, dtype);
            let reduced = draft.with_ints(op, x, &site.attrs.ints("dimensions")?)?;
            if draft.scalar(start) == Some(neutral) { reduced } else { draft.op(combiner, &[reduced, start]) }
        }
        ("reduce", ..) if let Some(results) = arg_extreme(draft, site, formulas)? => return Ok(results),
        ("reduce_window", &[x, start], Some(combiner)) => {
            // With any other start, the result depends on how often an implementation uses it.
            let is_neutral = draft.scalar(start) == Some(reduction(combiner, dtype).1);
            if !is_neutral && matches!(combiner, "AddV2" | "Mul") {
                bail!("a sum over windows must start from a constant 0, and a product from 1");
            }
            windows(draft, site, [x, start], combiner)?
        }
        ("scatter", [_, _, _], _) if let Some(how) = scatter_op(formulas, combiner) => {
            let mut attrs = site.lists(&[
                "update_window_dims",
                "inserted_window_dims",
                "input_batching_dims",
                "scatter_indices_batching_dims",
                "scatter_dims_to_operand_dims",
            ])?;
            attrs.push(("index_vector_dim", Attr::Int(site.attrs.int("index_vector_dim")?)));
            attrs.push(("combiner", Attr::Text(how.into())));
            draft.with("stablehlo.scatter", &site.inputs, attrs)
        }
        ("sort", inputs, _) if is_ascending(formulas) => {
            draft.with("stablehlo.sort", inputs, [("dimension", Attr::Int(site.attrs.int("dimension")?))])
        }
        (kind, ..) => {
            let error =
                Diagnostic::new("unsupported-op", format!("the region of this `stablehlo.{kind}` is not supported"));
            bail!(error.help("reduce by a sum, product, maximum, minimum, argmax or argmin, and sort by one key"))
        }
    };
    Ok(outputs(first, site.results.len()))
}

fn scatter_op(formulas: &[String], combiner: Option<&'static str>) -> Option<&'static str> {
    if formulas == ["#1"] { Some("Replace") } else { combiner }
}

/// JAX makes the two zeros equal, and every NaN the greatest.
fn is_ascending(formulas: &[String]) -> bool {
    let key = |x: &str| format!("select(NotEqual({x},{x}),NaN,select(Equal({x},0),0,{x}))");
    formulas == ["Less(#0,#1)"] || formulas == [format!("TotalLess({},{})", key("#0"), key("#1"))]
}

/// A reduction of values and their positions that keeps the first greatest, or the first least.
fn arg_extreme(draft: &mut Draft, site: &Site, formulas: &[String]) -> Result<Option<Vec<Edge>>> {
    let (&[x, positions, start, first], &[axis]) = (&site.inputs[..], &site.attrs.ints("dimensions")?[..]) else {
        return Ok(None);
    };
    let line = &draft.nodes[draft.repeated(positions).map_or(positions, |[line, _]| line).node];
    // An iota's own broadcast has its shape; a later one may have moved the axis.
    let is_own = draft.repeated(positions).is_none_or(|[_, shape]| line.inputs == [shape]);
    let counts = is_own && line.attr("iota_dimension") == Some(&Attr::Int(axis)) && draft.scalar(first) == Some(0.0);
    for (direction, combiner, op) in [("Greater", "Maximum", "ArgMax"), ("Less", "Minimum", "ArgMin")] {
        let spelled = |wins: &str| {
            [format!("select({wins},#0,#2)"), format!("select(or({wins},and(Equal(#0,#2),Less(#1,#3))),#1,#3)")]
        };
        let wins = format!("{direction}(#0,#2)");
        let is_same = formulas == spelled(&wins) || formulas == spelled(&format!("or({wins},NotEqual(#0,#0))"));
        let dtype = site.types[0].dtype;
        let (extreme, neutral) = reduction(combiner, dtype);
        if counts && is_same && draft.scalar(start) == Some(neutral) {
            let x = if dtype == DType::Bool { draft.cast(x, DType::I32) } else { x };
            let (value, axis) = (draft.with_int(extreme, x, axis)?, draft.number(DType::I32, axis as f64)?);
            let position = draft.with(op, &[x, axis], [("output_type", type_attr(DType::I32))]);
            return Ok(Some(vec![draft.cast(value, dtype), draft.cast(position, site.types[1].dtype)]));
        }
    }
    Ok(None)
}

fn windows(draft: &mut Draft, site: &Site, [x, start]: [Edge; 2], combiner: &'static str) -> Result<Edge> {
    let steps = ["window_strides", "base_dilations", "window_dilations"];
    let (taps, padding) = (site.attrs.ints("window_dimensions")?, site.attrs.ints("padding")?);
    let is_dense =
        steps.iter().all(|name| site.attrs.ints(name).is_ok_and(|steps| steps.iter().all(|&step| step == 1)));
    // A running total is a window as long as its axis, padded on one side only.
    let running = [("AddV2", "Cumsum"), ("Mul", "Cumprod")].into_iter().find(|pair| is_dense && pair.0 == combiner);
    let moving: Vec<usize> = (0..taps.len()).filter(|&axis| taps[axis] != 1).collect();
    if let (Some((_, op)), &[axis]) = (running, &moving[..]) {
        let size = *site.operand()?.sizes.get(axis).context("the window has too many axes")?;
        let pads = |side: usize| (0..2 * taps.len()).map(move |at| if at == 2 * axis + side { size - 1 } else { 0 });
        if let Some(side) = (0..2).find(|&side| taps[axis] == size && pads(side).eq(padding.iter().copied())) {
            let axis = draft.number(DType::I32, axis as f64)?;
            return Ok(draft.with(op, &[x, axis], [("reverse", Attr::Bool(side == 1))]));
        }
    }
    let mut attrs = site.lists(&[&steps[..], &["window_dimensions", "padding"]].concat())?;
    attrs.push(("combiner", Attr::Text(combiner.into())));
    Ok(draft.with("stablehlo.reduce_window", &[x, start], attrs))
}
