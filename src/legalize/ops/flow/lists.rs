//! The ops on TensorLists and TensorArrays, as one set of actions.

use crate::legalize::Role::{self, ElementShape, Handle, Index, Length, List, Unused, Value};
use crate::legalize::{DeclaredShape, ListAction as Action, ListOp, Structure, TfOp};
use crate::tensor::DType;

/// These only make TensorFlow check more, or name what the graph's edges already tell.
const IGNORED: &[&str] =
    &["num_elements", "clear_after_read", "identical_element_shapes", "tensor_array_name", "element_shape_except0"];

fn row(name: &'static str, action: Action, roles: &'static [Role]) -> TfOp {
    let is_array = name.starts_with("TensorArray");
    let read = move |attrs: &mut crate::legalize::Attrs| {
        // That of a concatenation has the first axis of the result.
        let element_shape = attrs.optional::<DeclaredShape>("element_shape")?.filter(|_| action != Action::Concat);
        let grows = attrs.or(if is_array { "dynamic_size" } else { "resize_if_index_out_of_bounds" }, false)?;
        Ok(Structure::List(ListOp {
            action,
            roles,
            is_array,
            dtype: attrs.optional(if is_array { "dtype" } else { "element_dtype" })?,
            element_shape: element_shape.and_then(|shape| shape.0),
            shape_dtype: attrs.or("shape_type", DType::I32)?,
            grows: grows || action == Action::Scatter && !is_array,
        }))
    };
    TfOp::of(name, read).ignoring(IGNORED)
}

pub fn ops() -> Vec<TfOp> {
    vec![
        row("EmptyTensorList", Action::New, &[ElementShape, Unused]),
        row("TensorListReserve", Action::New, &[ElementShape, Length]),
        row("TensorListFromTensor", Action::FromTensor, &[Value, ElementShape]),
        row("TensorListLength", Action::Length, &[List]),
        row("TensorListElementShape", Action::ElementShape, &[List]),
        row("TensorListResize", Action::Resize, &[List, Length]),
        row("TensorListGetItem", Action::Get, &[List, Index, ElementShape]),
        row("TensorListSetItem", Action::Set, &[List, Index, Value]),
        row("TensorListPushBack", Action::Push, &[List, Value]),
        row("TensorListPopBack", Action::Pop, &[List, ElementShape]).outputs(&["output_handle", "tensor"]),
        row("TensorListGather", Action::Gather, &[List, Index, ElementShape]),
        row("TensorListScatter", Action::Scatter, &[Value, Index, ElementShape]),
        row("TensorListScatterV2", Action::Scatter, &[Value, Index, ElementShape, Length]),
        row("TensorListScatterIntoExistingList", Action::Scatter, &[List, Value, Index]),
        row("TensorListStack", Action::Stack, &[List, ElementShape]),
        row("TensorListConcat", Action::Concat, &[List]).outputs(&["tensor", "lengths"]),
        row("TensorListConcatV2", Action::Concat, &[List, Unused, Unused]).outputs(&["tensor", "lengths"]),
        row("TensorArrayV3", Action::New, &[Length]).outputs(&["handle", "flow"]),
        row("TensorArraySizeV3", Action::Length, &[Handle, List]),
        row("TensorArrayReadV3", Action::Get, &[Handle, Index, List]),
        row("TensorArrayWriteV3", Action::Set, &[Handle, Index, Value, List]),
        row("TensorArrayGatherV3", Action::Gather, &[Handle, Index, List]),
        row("TensorArrayScatterV3", Action::Scatter, &[Handle, Index, Value, List]),
        row("TensorArrayConcatV3", Action::Concat, &[Handle, List]).outputs(&["value", "lengths"]),
    ]
}
