//! The GPU itself: buffers, compiled kernels and the queue of work.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context as _, Result, bail};
use rustc_hash::FxHashMap;
use wgpu::util::DeviceExt;
use wgpu::{Buffer, BufferUsages};

use crate::diagnostic::Diagnostic;
use crate::tensor::{DType, Tensor};

const WORKGROUP_SIZE: usize = 64;
const MOST_WORKGROUPS: usize = 65_535;
/// The length of `params` in common.wgsl.
pub const PARAM_ROWS: usize = 40;
/// lavapipe silently ends an invocation's loops after 65,535 turns in all, so longer ones are cut into stretches.
pub const MOST_TURNS: usize = 1 << 14;
/// Dispatches are submitted in batches of this many, so that the GPU starts early and buffers are freed.
const BATCH: usize = 16;

/// A tensor on the GPU. Every element is a 32-bit word; a bool is 0 or 1.
#[derive(Clone)]
pub struct Array {
    pub dtype: DType,
    pub shape: Vec<usize>,
    buffer: Buffer,
}

impl Array {
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn reshaped(&self, shape: &[usize]) -> Self {
        Self { shape: shape.to_vec(), ..self.clone() }
    }

    /// The same words as another dtype.
    pub fn retyped(&self, dtype: DType) -> Self {
        Self { dtype, ..self.clone() }
    }

    /// The WGSL type of an element.
    pub fn word(&self) -> &'static str {
        word(self.dtype)
    }
}

pub fn word(dtype: DType) -> &'static str {
    if dtype == DType::F32 { "f32" } else { "i32" }
}

pub fn is_supported(dtype: DType) -> bool {
    matches!(dtype, DType::F32 | DType::I32 | DType::Bool)
}

/// `0..count` in stretches of `len`, and at least one.
pub fn stretches(count: usize, len: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    (0..count.max(1)).step_by(len).map(move |start| start..count.min(start + len))
}

/// A kernel's WGSL: a file, the functions that it expects, and the element types of its four buffers.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Kernel {
    pub file: &'static str,
    pub functions: String,
    pub types: [&'static str; 4],
}

pub struct Context {
    pub adapter: wgpu::AdapterInfo,
    /// The most elements that one buffer may hold.
    pub capacity: usize,
    device: wgpu::Device,
    queue: wgpu::Queue,
    bindings: wgpu::BindGroupLayout,
    layout: wgpu::PipelineLayout,
    pipelines: FxHashMap<Kernel, wgpu::ComputePipeline>,
    /// Stands in for operands that a kernel does not have.
    unused: Buffer,
    pending: Vec<(wgpu::ComputePipeline, wgpu::BindGroup, usize)>,
    failure: Arc<Mutex<Option<String>>>,
}

impl Context {
    pub fn new() -> Result<Self> {
        let no_gpu = |error: &dyn std::fmt::Display| {
            let help = "install a Vulkan, Metal or Direct3D 12 driver (Debian's mesa-vulkan-drivers has a software one), or use the CPU";
            Diagnostic::new("no-gpu", "no usable GPU adapter was found").note(error).help(help)
        };
        let mut described = wgpu::InstanceDescriptor::new_without_display_handle();
        described.flags = wgpu::InstanceFlags::empty();
        let wish = wgpu::RequestAdapterOptions {
            power_preference: wgpu::PowerPreference::HighPerformance,
            ..Default::default()
        };
        let adapter = pollster::block_on(wgpu::Instance::new(described.with_env()).request_adapter(&wish))
            .map_err(|error| no_gpu(&error))?;
        let limits = adapter.limits();
        let most_bytes = limits.max_buffer_size.min(limits.max_storage_buffer_binding_size).min(1 << 30);
        let request = adapter.request_device(&wgpu::DeviceDescriptor { required_limits: limits, ..Default::default() });
        let (device, queue) = pollster::block_on(request).map_err(|error| no_gpu(&error))?;

        let failure = Arc::new(Mutex::new(None));
        let first_failure = failure.clone();
        device.on_uncaptured_error(Arc::new(move |error: wgpu::Error| {
            first_failure.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(error.to_string());
        }));
        let entries = [0, 1, 2, 3, 4].map(|binding| {
            let ty = if binding == 0 {
                wgpu::BufferBindingType::Uniform
            } else {
                wgpu::BufferBindingType::Storage { read_only: binding < 4 }
            };
            let ty = wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None };
            wgpu::BindGroupLayoutEntry { binding, visibility: wgpu::ShaderStages::COMPUTE, ty, count: None }
        });
        let bindings =
            device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries });
        let layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            bind_group_layouts: &[Some(&bindings)],
            ..Default::default()
        });
        let (unused, capacity) = (storage(&device, 0), most_bytes as usize / 4);
        let (pipelines, pending) = Default::default();
        Ok(Self {
            adapter: adapter.get_info(),
            capacity,
            device,
            queue,
            bindings,
            layout,
            pipelines,
            unused,
            pending,
            failure,
        })
    }

    pub fn zeros(&self, dtype: DType, shape: &[usize]) -> Result<Array> {
        let len = shape.iter().product();
        if len > self.capacity {
            bail!("{dtype}{shape:?} does not fit one buffer of the GPU");
        }
        Ok(Array { dtype, shape: shape.to_vec(), buffer: storage(&self.device, len) })
    }

    pub fn upload(&self, tensor: &Tensor) -> Result<Array> {
        let array = self.zeros(tensor.dtype(), tensor.shape())?;
        let words = if tensor.dtype() == DType::Bool { &crate::kernels::cast(tensor, DType::I32)? } else { tensor };
        self.queue.write_buffer(&array.buffer, 0, words.bytes());
        Ok(array)
    }

    pub fn download(&mut self, array: &Array) -> Result<Tensor> {
        let (size, usage) = (array.buffer.size(), BufferUsages::MAP_READ | BufferUsages::COPY_DST);
        let staging =
            self.device.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false });
        let mut encoder = self.encode_pending();
        encoder.copy_buffer_to_buffer(&array.buffer, 0, &staging, 0, size);
        self.queue.submit([encoder.finish()]);
        // A failure to map shows below, when the range is asked for.
        staging.map_async(wgpu::MapMode::Read, .., |_| {});
        self.device.poll(wgpu::PollType::wait_indefinitely())?;
        if let Some(failure) = self.failure.lock().unwrap_or_else(PoisonError::into_inner).clone() {
            bail!(Diagnostic::new("gpu-failed", format!("the GPU failed: {failure}")).help("use the CPU"));
        }
        let bytes = staging.get_mapped_range(..).context("cannot read from the GPU")?[..4 * array.len()].to_vec();
        let stored = if array.dtype == DType::Bool { DType::I32 } else { array.dtype };
        crate::kernels::cast(&Tensor::from_bytes(stored, &array.shape, bytes)?, array.dtype)
    }

    /// Queues `count` invocations of a kernel. `params` are the rows from 1 on.
    pub fn dispatch(&mut self, kernel: &Kernel, params: &[[i32; 4]], operands: &[&Array], out: &Array, count: usize) {
        if count == 0 {
            return;
        }
        let mut rows = [[0; 4]; PARAM_ROWS];
        rows[0] = [count as i32, f32::NAN.to_bits() as i32, 0, 0];
        rows[1..=params.len()].copy_from_slice(params);
        let (contents, usage) = (bytemuck::cast_slice(&rows), BufferUsages::UNIFORM);
        let params = self.device.create_buffer_init(&wgpu::util::BufferInitDescriptor { label: None, contents, usage });
        let operand = |at: usize| operands.get(at).map_or(&self.unused, |array| &array.buffer);
        let buffers = [&params, operand(0), operand(1), operand(2), &out.buffer];
        let entries: [_; 5] = std::array::from_fn(|at| wgpu::BindGroupEntry {
            binding: at as u32,
            resource: buffers[at].as_entire_binding(),
        });
        let group = self.device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &self.bindings,
            entries: &entries,
        });
        let pipeline = self.pipeline(kernel);
        self.pending.push((pipeline, group, count.div_ceil(WORKGROUP_SIZE)));
        if self.pending.len() == BATCH {
            let commands = self.encode_pending().finish();
            self.queue.submit([commands]);
        }
    }

    fn encode_pending(&mut self) -> wgpu::CommandEncoder {
        let mut encoder = self.device.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        for (pipeline, group, workgroups) in self.pending.drain(..) {
            let down = workgroups.div_ceil(MOST_WORKGROUPS);
            pass.set_pipeline(&pipeline);
            pass.set_bind_group(0, &group, &[]);
            pass.dispatch_workgroups(workgroups.div_ceil(down) as u32, down as u32, 1);
        }
        drop(pass);
        encoder
    }

    fn pipeline(&mut self, kernel: &Kernel) -> wgpu::ComputePipeline {
        if let Some(pipeline) = self.pipelines.get(kernel) {
            return pipeline.clone();
        }
        let (Kernel { file, functions, types: [a, b, c, out] }, common) = (kernel, include_str!("common.wgsl"));
        let source =
            format!("alias A = {a}; alias B = {b}; alias C = {c}; alias Out = {out};\n{common}{file}{functions}");
        let described = wgpu::ShaderModuleDescriptor { label: None, source: wgpu::ShaderSource::Wgsl(source.into()) };
        // SAFETY: the kernels are our own. Their loops end, and the shape rules have checked the operands' sizes.
        let module =
            unsafe { self.device.create_shader_module_trusted(described, wgpu::ShaderRuntimeChecks::unchecked()) };
        let pipeline = self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: Some(&self.layout),
            module: &module,
            entry_point: None,
            compilation_options: Default::default(),
            cache: None,
        });
        self.pipelines.entry(kernel.clone()).or_insert(pipeline).clone()
    }
}

/// Room for `len` words, zeroed, and for at least one vector of four.
fn storage(device: &wgpu::Device, len: usize) -> Buffer {
    let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
    device.create_buffer(&wgpu::BufferDescriptor {
        label: None,
        size: 4 * len.max(4) as u64,
        usage,
        mapped_at_creation: false,
    })
}
