//! StableHLO's ops on whole tensors. Those with no counterpart in TensorFlow become `stablehlo.` nodes.

use anyhow::{Context, Result, bail, ensure};

use super::draft::{Draft, Site, outputs, type_attr};
use crate::diagnostic::Diagnostic;
use crate::import::{Attr, Edge};
use crate::kernels::{inverse_permutation, permutation};
use crate::tensor::{DType, Tensor, axis_index};

pub const KINDS: &[&str] = &[
    "batch_norm_inference",
    "bitcast_convert",
    "broadcast_in_dim",
    "concatenate",
    "constant",
    "convolution",
    "dot_general",
    "dynamic_broadcast_in_dim",
    "dynamic_gather",
    "dynamic_iota",
    "dynamic_pad",
    "dynamic_reshape",
    "dynamic_slice",
    "dynamic_update_slice",
    "fft",
    "gather",
    "get_dimension_size",
    "iota",
    "pad",
    "real_dynamic_slice",
    "reshape",
    "reverse",
    "slice",
    "transpose",
];

pub fn add(draft: &mut Draft, site: &Site) -> Result<Edge> {
    let (attrs, result) = (&site.attrs, site.result()?);
    let listed = |draft: &mut Draft, name| draft.ints(&attrs.ints(name)?);
    Ok(match (site.kind, &site.inputs[..]) {
        ("constant", []) => {
            let (value, shape) = attrs.tensor("value")?;
            let (is_whole, value) = (value.shape() == shape, draft.constant(value));
            if is_whole { value } else { draft.with_ints("BroadcastTo", value, &result.sizes)? }
        }
        ("broadcast_in_dim", &[x]) => draft.shape(result).and_then(|shape| broadcast(draft, site, x, shape))?,
        ("dynamic_broadcast_in_dim", &[x, shape]) => broadcast(draft, site, x, shape)?,
        ("iota", []) => draft.shape(result).and_then(|shape| iota(draft, site, shape))?,
        ("dynamic_iota", &[shape]) => iota(draft, site, shape)?,
        ("reshape", &[x]) => draft.with_ints("Reshape", x, &result.sizes)?,
        ("dynamic_reshape", inputs) => draft.op("Reshape", inputs),
        ("transpose", &[x]) => draft.transpose(x, &attrs.ints("permutation")?)?,
        ("reverse", &[x]) => draft.with_ints("ReverseV2", x, &attrs.ints("dimensions")?)?,
        ("bitcast_convert", inputs) => draft.with("Bitcast", inputs, [("type", type_attr(result.dtype))]),
        ("concatenate", parts) => {
            let axis = draft.constant(Tensor::scalar(attrs.int("dimension")?));
            draft.op("ConcatV2", &[parts, &[axis]].concat())
        }
        ("get_dimension_size", &[x]) => {
            let shape = draft.op("Shape", &[x]);
            draft.with_int("Gather", shape, attrs.int("dimension")?)?
        }
        ("slice" | "dynamic_slice", &[x]) | ("dynamic_update_slice", &[_, x]) if result.sizes.is_empty() => x,
        ("slice", &[x]) => {
            let [start, limit, strides] = ["start_indices", "limit_indices", "strides"].map(|name| listed(draft, name));
            draft.op("StridedSlice", &[x, start?, limit?, strides?])
        }
        ("real_dynamic_slice", inputs) => draft.op("StridedSlice", inputs),
        ("dynamic_slice", [x, starts @ ..]) => {
            let operands = [*x, draft.op("Pack", starts), listed(draft, "slice_sizes")?];
            draft.op("XlaDynamicSlice", &operands)
        }
        ("dynamic_update_slice", [x, update, starts @ ..]) => {
            let starts = draft.op("Pack", starts);
            draft.op("XlaDynamicUpdateSlice", &[*x, *update, starts])
        }
        ("pad", &[x, value]) => {
            let [low, high, interior] =
                ["edge_padding_low", "edge_padding_high", "interior_padding"].map(|name| listed(draft, name));
            draft.op("stablehlo.pad", &[x, value, low?, high?, interior?])
        }
        ("dynamic_pad", inputs) => draft.op("stablehlo.pad", inputs),
        ("gather", &[x, starts]) => {
            listed(draft, "slice_sizes").and_then(|it| gather(draft, site, &[x, starts, it]))?
        }
        ("dynamic_gather", inputs) => gather(draft, site, inputs)?,
        ("dot_general", _) => {
            let operands = widened(draft, site)?;
            let names = [
                "lhs_batching_dimensions",
                "rhs_batching_dimensions",
                "lhs_contracting_dimensions",
                "rhs_contracting_dimensions",
            ];
            draft.with("stablehlo.dot_general", &operands, site.lists(&names)?)
        }
        ("convolution", _) => convolution(draft, site)?,
        ("batch_norm_inference", _) => batch_norm(draft, site)?,
        ("fft", &[x]) => fourier(draft, site, x)?,
        (kind, _) => bail!("`stablehlo.{kind}` has the wrong number of operands"),
    })
}

/// Puts the axes of `x` at `places` among `rank` axes. Those of size 1 in front are left to broadcasting.
fn aligned(draft: &mut Draft, x: Edge, places: &[i64], rank: usize) -> Result<Edge> {
    places.iter().try_for_each(|&place| axis_index(place, rank).map(drop))?;
    let mut order: Vec<i64> = (0..places.len() as i64).collect();
    order.sort_by_key(|&axis| places[axis as usize]);
    let (x, first) = (draft.transpose(x, &order)?, places.iter().copied().min().unwrap_or(rank as i64));
    let mut added = (first..rank as i64).filter(|axis| !places.contains(axis));
    added.try_fold(x, |x, axis| draft.with_int("ExpandDims", x, axis - first))
}

fn broadcast(draft: &mut Draft, site: &Site, x: Edge, shape: Edge) -> Result<Edge> {
    let (places, from, to) = (site.attrs.ints("broadcast_dimensions")?, site.operand()?, site.result()?);
    ensure!(places.len() == from.sizes.len(), "`broadcast_dimensions` does not suit the operand");
    let (rank, moved) = (to.sizes.len(), aligned(draft, x, &places, to.sizes.len())?);
    let keeps = |(axis, &size): (usize, &i64)| {
        size >= 0 && size == places.iter().position(|&place| place == axis as i64).map_or(1, |own| from.sizes[own])
    };
    if (rank == 0 || places.contains(&0)) && to.sizes.iter().enumerate().all(keeps) {
        return Ok(moved);
    }
    let source = draft.repeated(moved).map_or(moved, |[source, _]| source);
    Ok(draft.op("BroadcastTo", &[source, shape]))
}

fn iota(draft: &mut Draft, site: &Site, shape: Edge) -> Result<Edge> {
    let (axis, result) = (site.attrs.int("iota_dimension")?, site.result()?);
    let attrs = [("iota_dimension", Attr::Int(axis)), ("dtype", type_attr(result.dtype))];
    let line = draft.with("stablehlo.iota", &[shape], attrs);
    Ok(if result.sizes.len() == 1 { line } else { draft.op("BroadcastTo", &[line, shape]) })
}

fn gather(draft: &mut Draft, site: &Site, inputs: &[Edge]) -> Result<Edge> {
    let names = [
        "offset_dims",
        "collapsed_slice_dims",
        "operand_batching_dims",
        "start_indices_batching_dims",
        "start_index_map",
    ];
    let vector_axis = ("index_vector_dim", Attr::Int(site.attrs.int("index_vector_dim")?));
    Ok(draft.with("stablehlo.gather", inputs, site.lists(&names)?.into_iter().chain([vector_axis])))
}

/// The two operands of a product, in the dtype of its result.
fn widened(draft: &mut Draft, site: &Site) -> Result<[Edge; 2]> {
    let (operands, dtype) = (site.operands::<2>()?, site.result()?.dtype);
    Ok([0, 1].map(|at| if site.types[at].dtype == dtype { operands[at] } else { draft.cast(operands[at], dtype) }))
}

/// The node has its channels last, and the filter's inputs and outputs after its taps.
fn convolution(draft: &mut Draft, site: &Site) -> Result<Edge> {
    let (attrs, [x, filter]) = (&site.attrs, widened(draft, site)?);
    ensure!(attrs.int("batch_group_count")? == 1, "a convolution in groups of the batch is not supported");
    let axis = |of: &str, role: &str| attrs.int(&format!("{of}_{role}_dimension")).map(|axis| vec![axis]);
    let spatial = |of: &str| attrs.ints(&format!("{of}_spatial_dimensions"));
    let image = |of: &str| anyhow::Ok([axis(of, "batch")?, spatial(of)?, axis(of, "feature")?].concat());
    let order = [spatial("kernel")?, axis("kernel", "input_feature")?, axis("kernel", "output_feature")?].concat();
    let (x, mut filter) = (draft.transpose(x, &image("input")?)?, draft.transpose(filter, &order)?);
    let reversed = (0..).zip(attrs.ints("window_reversal")?).filter_map(|(axis, flag)| (flag != 0).then_some(axis));
    if let axes @ [_, ..] = &reversed.collect::<Vec<i64>>()[..] {
        filter = draft.with_ints("ReverseV2", filter, axes)?;
    }
    let geometry = site.lists(&["window_strides", "padding", "lhs_dilation", "rhs_dilation"])?;
    let result = draft.with("stablehlo.convolution", &[x, filter], geometry);
    let back = inverse_permutation(&permutation(&image("output")?, site.result()?.sizes.len())?);
    draft.transpose(result, &back.into_iter().map(|axis| axis as i64).collect::<Vec<_>>())
}

fn batch_norm(draft: &mut Draft, site: &Site) -> Result<Edge> {
    let ([x, scale, offset, mean, variance], ty) = (site.operands()?, site.result()?);
    let epsilon = draft.number(ty.dtype, site.attrs.float("epsilon")?.into())?;
    let variance = draft.op("AddV2", &[variance, epsilon]);
    let inverse = draft.op("Rsqrt", &[variance]);
    let steps = [("Sub", mean), ("Mul", draft.op("Mul", &[inverse, scale])), ("AddV2", offset)];
    steps.into_iter().try_fold(x, |x, (op, vector)| {
        aligned(draft, vector, &[site.attrs.int("feature_index")?], ty.sizes.len()).map(|it| draft.op(op, &[x, it]))
    })
}

fn fourier(draft: &mut Draft, site: &Site, x: Edge) -> Result<Edge> {
    let (lengths, kind) = (site.attrs.ints("fft_length")?, site.attrs.int("fft_type")? as usize);
    let name = ["FFT", "IFFT", "RFFT", "IRFFT"].get(kind).context("the kind of transform is not known")?;
    let op = if lengths.len() == 1 { name.to_string() } else { format!("{name}{}D", lengths.len()) };
    let (lengths, dtype) = (draft.ints(&lengths)?, type_attr(site.result()?.dtype));
    Ok(match *name {
        "RFFT" => draft.with(&op, &[x, lengths], [("Tcomplex", dtype)]),
        "IRFFT" => draft.with(&op, &[x, lengths], [("Treal", dtype)]),
        _ => draft.op(&op, &[x]),
    })
}

pub fn custom_call(draft: &mut Draft, site: &Site) -> Result<Vec<Edge>> {
    let target = site.attrs.text("call_target_name")?;
    let first = match (target, &site.inputs[..]) {
        // Like TensorFlow's assertions, these are not carried over.
        ("shape_assertion", _) => return Ok(Vec::new()),
        ("Sharding" | "LayoutConstraint" | "annotate_device_placement", inputs) => return Ok(inputs.to_vec()),
        ("mhlo.erf", inputs) => draft.op("Erf", inputs),
        ("mhlo.tan", inputs) => draft.op("Tan", inputs),
        ("stablehlo.dynamic_top_k", &[x, k]) => {
            let k = draft.cast(k, DType::I32);
            draft.op("TopKV2", &[x, k])
        }
        ("mhlo.topk", &[x]) => {
            let attrs = site.attrs.dictionary("mhlo.attributes")?;
            ensure!(!attrs.has("largest") || attrs.int("largest")? == 1, "`mhlo.topk` must pick the largest elements");
            draft.with_int("TopKV2", x, attrs.int("k")?)?
        }
        _ if site.attrs.int("has_side_effect")? != 0 => {
            let error = Diagnostic::new("unsupported-op", format!("the custom call `{target}` has side effects"));
            bail!(error.help("export the model without callbacks and printing"))
        }
        (_, inputs) => draft.op(&format!("stablehlo.custom_call @{target:.100}"), inputs),
    };
    Ok(outputs(first, site.results.len()))
}
