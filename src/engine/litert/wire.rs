//! What tf2lite and its worker say to each other.

use std::io::{Read, Write};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::tensor::{DType, Tensor};

/// An input or output of a signature.
#[derive(Clone, Serialize, Deserialize)]
pub struct End {
    pub name: String,
    /// Ends that are one tensor of the file have one number.
    pub tensor: usize,
    pub dtype: u8,
    /// Whether the file leaves some of its sizes open.
    pub is_open: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Call {
    /// Empty in a file without signatures.
    pub key: String,
    pub inputs: Vec<End>,
    pub outputs: Vec<End>,
    /// Whether to repeat the call, and measure it.
    pub is_timed: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Comes with the file, as bytes.
    Load { is_profiled: bool },
    /// Comes with the inputs.
    Call(Call),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Measures {
    /// Of each call but the first.
    pub seconds: Vec<f64>,
    /// The resident memory that the file and its calls have added.
    pub bytes: Option<usize>,
    /// Each operator's name and position, with its seconds over all those calls.
    pub operators: Vec<(String, u64, f64)>,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// Comes with a call's outputs.
    Done(Measures),
    /// LiteRT's reason is in its log.
    Failed(String),
    /// LiteRT left the buffer of an output as it was.
    Unwritten,
    TimedOut,
    /// Stands for the reply of a worker that has died, with its exit status.
    Crashed(String),
}

fn write_block(out: &mut impl Write, block: &[u8]) -> Result<()> {
    out.write_all(&(block.len() as u64).to_le_bytes())?;
    Ok(out.write_all(block)?)
}

fn read_block(from: &mut impl Read) -> Result<Vec<u8>> {
    let mut size = [0; 8];
    from.read_exact(&mut size)?;
    let size = u64::from_le_bytes(size);
    let mut block = Vec::new();
    block.try_reserve_exact(size.try_into()?)?;
    from.take(size).read_to_end(&mut block)?;
    Ok(block)
}

pub fn dtype(code: u8) -> Result<DType> {
    DType::from_tflite_code(code).context("a dtype is unknown")
}

pub fn send(out: &mut impl Write, message: &impl Serialize, tensors: &[Tensor]) -> Result<()> {
    let types: Vec<(u8, &[usize])> = tensors.iter().map(|own| (own.dtype().tflite_code(), own.shape())).collect();
    write_block(out, &serde_json::to_vec(&(message, types))?)?;
    tensors.iter().try_for_each(|tensor| write_block(out, tensor.bytes()))?;
    Ok(out.flush()?)
}

pub fn receive<M: for<'a> Deserialize<'a>>(from: &mut impl Read) -> Result<(M, Vec<Tensor>)> {
    let (message, types): (M, Vec<(u8, Vec<usize>)>) = serde_json::from_slice(&read_block(from)?)?;
    let tensors = types.iter().map(|(code, shape)| Tensor::from_bytes(dtype(*code)?, shape, read_block(from)?));
    Ok((message, tensors.collect::<Result<Vec<Tensor>>>()?))
}
