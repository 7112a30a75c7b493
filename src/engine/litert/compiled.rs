//! One file in LiteRT's CompiledModel. It lives as long as the worker, whose end frees it.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int};
use std::ptr::{null, null_mut};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use memmap2::MmapMut;

use super::MOST_SECONDS;
use super::library::{Api, Event, Handle, Layout, MOST_RANK, Status, TensorType};
use super::wire::{self, Call, End, Measures, Reply};
use crate::tensor::{DType, Tensor, element_count};

/// Calls a function of the C API that gives a status.
macro_rules! call {
    ($api:expr, $name:ident($($argument:expr),*)) => {{
        // SAFETY: each handle came from this library and is alive, and each pointer has the length that goes with it.
        let status = unsafe { ($api.$name)($($argument),*) };
        check(status, stringify!($name))
    }};
}

/// The same, for one that gives its result through its last parameter.
macro_rules! get {
    ($api:expr, $name:ident($($argument:expr),*)) => {{
        let mut result = Default::default();
        call!($api, $name($($argument,)* &raw mut result)).map(|()| result)
    }};
}

fn check(status: Status, function: &str) -> Result<()> {
    ensure!(status == 0, "{function} gives the status {status}");
    Ok(())
}

fn text(pointer: *const c_char) -> String {
    // SAFETY: LiteRT's strings end in a zero, and live as long as the model.
    if pointer.is_null() { String::new() } else { unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned() }
}

static CALL_START: Mutex<Option<Instant>> = Mutex::new(None);

extern "C" fn is_overdue(_: Handle) -> bool {
    CALL_START.lock().is_ok_and(|start| start.is_some_and(|start| start.elapsed().as_secs() >= MOST_SECONDS))
}

extern "C" fn keep(_: Handle) {}

impl Layout {
    fn of(shape: &[usize]) -> Result<Self> {
        let mut layout = Self { bits: shape.len() as u32, ..Self::default() };
        for (slot, &size) in layout.sizes.iter_mut().zip(shape) {
            *slot = size.try_into()?;
        }
        Ok(layout)
    }

    fn shape(&self) -> Vec<usize> {
        self.sizes[..MOST_RANK.min(self.bits as usize & 0x7f)].iter().map(|&size| size.max(0) as usize).collect()
    }
}

/// Fills the start of an output's buffer before a call.
const UNWRITTEN: [u8; 128] = [0xa5; 128];
/// LiteRT may learn an open output's size only during the call, and then writes it unchecked. Unused pages cost nothing.
const OPEN_OUTPUT_BYTES: usize = 1 << 29;

struct Buffer<'a> {
    api: &'a Api,
    handle: Handle,
    memory: MmapMut,
}

impl<'a> Buffer<'a> {
    fn new(api: &'a Api, dtype: DType, shape: &[usize], size: usize) -> Result<Self> {
        // The rest is slack, since XNNPACK reads a little past the end.
        let mut memory = MmapMut::map_anon(size + UNWRITTEN.len())?;
        memory[..UNWRITTEN.len()].copy_from_slice(&UNWRITTEN);
        // The API counts from a type that stands for none, and has float16 elsewhere than the file format does.
        let element = match dtype {
            DType::F32 => 1,
            DType::F16 => 10,
            DType::F64 | DType::C128 | DType::U64 | DType::U32 | DType::U16 | DType::BF16 => dtype.tflite_code() + 1,
            _ => dtype.tflite_code(),
        };
        let sizes: Vec<usize> = shape.iter().map(|&size| size.max(1)).collect();
        let ty = TensorType { element: element.into(), layout: Layout::of(if size == 0 { &[] } else { &sizes })? };
        let start = memory.as_mut_ptr();
        let size = size.max(dtype.width());
        let handle = get!(api, LiteRtCreateTensorBufferFromHostMemory(&ty, start, size, null_mut()))?;
        Ok(Self { api, handle, memory })
    }
}

impl Drop for Buffer<'_> {
    fn drop(&mut self) {
        // SAFETY: the handle is alive, and is not used again.
        unsafe { (self.api.LiteRtDestroyTensorBuffer)(self.handle) }
    }
}

pub struct Compiled<'a> {
    api: &'a Api,
    model: Handle,
    compiled: Handle,
    profiler: Option<Handle>,
    /// By signature and tensor. LiteRT points into those of a signature's last call until its next.
    buffers: BTreeMap<(usize, usize), Buffer<'a>>,
}

/// A call, in LiteRT's terms.
struct Placed {
    signature: usize,
    /// For each of LiteRT's inputs and outputs, its position in the call.
    inputs: Vec<usize>,
    outputs: Vec<usize>,
}

impl<'a> Compiled<'a> {
    pub fn load(api: &'a Api, file: &'a [u8], is_profiled: bool) -> Result<Self> {
        const CPU: c_int = 1;
        let environment = get!(api, LiteRtCreateEnvironment(0, null()))?;
        let model = get!(api, LiteRtCreateModelFromBuffer(environment, file.as_ptr(), file.len()))?;
        let options = get!(api, LiteRtCreateOptions())?;
        call!(api, LiteRtSetOptionsHardwareAccelerators(options, CPU))?;
        let settings = match is_profiled {
            true => c"error_reporter_mode = 1\nenable_profiling = true\n",
            false => c"error_reporter_mode = 1\n",
        };
        let runtime =
            get!(api, LiteRtCreateOpaqueOptions(c"runtime_options_string".as_ptr(), settings.as_ptr(), keep))?;
        call!(api, LiteRtAddOpaqueOptions(options, runtime))?;
        let compiled = get!(api, LiteRtCreateCompiledModel(environment, model, options))?;
        call!(api, LiteRtSetCompiledModelCancellationFunction(compiled, compiled, is_overdue))?;
        let profiler = is_profiled.then(|| get!(api, LiteRtCompiledModelGetProfiler(compiled))).transpose()?;
        Ok(Self { api, model, compiled, profiler, buffers: BTreeMap::new() })
    }

    fn place(&self, call: &Call) -> Result<Placed> {
        if call.key.is_empty() {
            let in_order = |ends: &[End]| Vec::from_iter(0..ends.len());
            return Ok(Placed { signature: 0, inputs: in_order(&call.inputs), outputs: in_order(&call.outputs) });
        }
        for signature in 0..get!(self.api, LiteRtGetNumModelSignatures(self.model))? {
            let handle = get!(self.api, LiteRtGetModelSignature(self.model, signature))?;
            if text(get!(self.api, LiteRtGetSignatureKey(handle))?) != call.key {
                continue;
            }
            let order = |ends: &[End], name_at: &dyn Fn(usize) -> Result<*const c_char>| -> Result<Vec<usize>> {
                let position = |at| {
                    let name = text(name_at(at)?);
                    ends.iter().position(|end| end.name == name).with_context(|| format!("`{name}` is unknown"))
                };
                (0..ends.len()).map(position).collect()
            };
            return Ok(Placed {
                signature,
                inputs: order(&call.inputs, &|at| get!(self.api, LiteRtGetSignatureInputName(handle, at)))?,
                outputs: order(&call.outputs, &|at| get!(self.api, LiteRtGetSignatureOutputName(handle, at)))?,
            });
        }
        anyhow::bail!("it finds no signature `{}`", call.key)
    }

    /// In the order of the call.
    fn output_shapes(&self, placed: &Placed, allocates: bool) -> Result<Vec<Vec<usize>>> {
        let count = placed.outputs.len();
        let mut layouts = vec![Layout::default(); count];
        let start = layouts.as_mut_ptr();
        if count > 0 {
            let signature = placed.signature;
            call!(
                self.api,
                LiteRtGetCompiledModelOutputTensorLayouts(self.compiled, signature, count, start, allocates)
            )?;
        }
        let mut shapes = vec![Vec::new(); count];
        placed.outputs.iter().zip(&layouts).for_each(|(&at, layout)| shapes[at] = layout.shape());
        Ok(shapes)
    }

    fn give_buffers(&mut self, call: &Call, placed: &Placed, inputs: &[Tensor]) -> Result<()> {
        let signature = placed.signature;
        let mut buffers = BTreeMap::new();
        for (place, &at) in placed.inputs.iter().enumerate() {
            let input = &inputs[at];
            if input.rank() > 0 {
                let layout = Layout::of(input.shape())?;
                let sizes = layout.sizes.as_ptr();
                call!(
                    self.api,
                    LiteRtCompiledModelResizeInputTensor(self.compiled, signature, place, sizes, input.rank())
                )?;
            }
            let mut buffer = Buffer::new(self.api, input.dtype(), input.shape(), input.bytes().len())?;
            buffer.memory[..input.bytes().len()].copy_from_slice(input.bytes());
            buffers.insert((signature, call.inputs[at].tensor), buffer);
        }
        for (end, shape) in call.outputs.iter().zip(self.output_shapes(placed, true)?) {
            let size = bytes_of(end, &shape)?.max(if end.is_open { OPEN_OUTPUT_BYTES } else { 0 });
            let buffer = Buffer::new(self.api, wire::dtype(end.dtype)?, &shape, size)?;
            buffers.entry((signature, end.tensor)).or_insert(buffer);
        }
        self.buffers.append(&mut buffers);
        Ok(())
    }

    fn invoke(&self, call: &Call, placed: &Placed) -> Result<Duration> {
        let handles = |ends: &[End], order: &[usize]| -> Vec<Handle> {
            order.iter().map(|&at| self.buffers[&(placed.signature, ends[at].tensor)].handle).collect()
        };
        let inputs = handles(&call.inputs, &placed.inputs);
        let outputs = handles(&call.outputs, &placed.outputs);
        let start = Instant::now();
        CALL_START.lock().into_iter().for_each(|mut slot| *slot = Some(start));
        call!(
            self.api,
            LiteRtRunCompiledModel(
                self.compiled,
                placed.signature,
                inputs.len(),
                inputs.as_ptr(),
                outputs.len(),
                outputs.as_ptr()
            )
        )?;
        Ok(start.elapsed())
    }

    pub fn call(&mut self, call: &Call, inputs: &[Tensor]) -> Result<(Reply, Vec<Tensor>)> {
        let placed = self.place(call)?;
        self.give_buffers(call, &placed, inputs)?;
        if let Err(error) = self.invoke(call, &placed) {
            return if is_overdue(null_mut()) { Ok((Reply::TimedOut, Vec::new())) } else { Err(error) };
        }
        if call.is_timed {
            return Ok((Reply::Done(self.measure(call, &placed)?), Vec::new()));
        }
        let mut outputs = Vec::new();
        for (end, shape) in call.outputs.iter().zip(&self.output_shapes(&placed, false)?) {
            let size = bytes_of(end, shape)?;
            let bytes = self.buffers[&(placed.signature, end.tensor)].memory.get(..size);
            let Some(bytes) =
                bytes.filter(|bytes| size == 0 || !bytes.starts_with(&UNWRITTEN[..size.min(UNWRITTEN.len())]))
            else {
                return Ok((Reply::Unwritten, Vec::new()));
            };
            outputs.push(Tensor::from_bytes(wire::dtype(end.dtype)?, shape, bytes.to_vec())?);
        }
        Ok((Reply::Done(Measures::default()), outputs))
    }

    fn measure(&self, call: &Call, placed: &Placed) -> Result<Measures> {
        const LEAST_CALLS: usize = 5;
        const MOST_CALLS: usize = 1000;
        const ENOUGH: Duration = Duration::from_secs(1);
        let mut seconds = Vec::new();
        let mut operators = BTreeMap::new();
        let start = Instant::now();
        while seconds.len() < LEAST_CALLS || seconds.len() < MOST_CALLS && start.elapsed() < ENOUGH {
            if let Some(profiler) = self.profiler {
                call!(self.api, LiteRtResetProfiler(profiler))?;
                call!(self.api, LiteRtStartProfiler(profiler))?;
            }
            seconds.push(self.invoke(call, placed)?.as_secs_f64());
            for event in self.profiler.map(|profiler| self.operator_events(profiler)).transpose()?.unwrap_or_default() {
                *operators.entry((text(event.tag), event.metadata[0])).or_insert(0.0) +=
                    event.microseconds as f64 / 1e6;
            }
        }
        let operators = operators.into_iter().map(|((name, at), seconds)| (name, at, seconds)).collect();
        Ok(Measures { seconds, bytes: None, operators })
    }

    fn operator_events(&self, profiler: Handle) -> Result<Vec<Event>> {
        /// Those of the runtime's own operators, and the two kinds that a delegate gives.
        const KINDS: [c_int; 3] = [2, 4, 8];
        let count = get!(self.api, LiteRtGetNumProfilerEvents(profiler))?;
        let mut events = vec![Event::default(); count.try_into()?];
        if count > 0 {
            call!(self.api, LiteRtGetProfilerEvents(profiler, count, events.as_mut_ptr()))?;
        }
        events.retain(|event| KINDS.contains(&event.kind));
        Ok(events)
    }
}

fn bytes_of(end: &End, shape: &[usize]) -> Result<usize> {
    Ok(element_count(shape)? * wire::dtype(end.dtype)?.width())
}
