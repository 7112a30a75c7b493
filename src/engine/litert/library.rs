//! Finds libLiteRt, and declares the part of its C API that is used.

use std::ffi::{c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::Result;
use libloading::Library;

use crate::diagnostic::Diagnostic;

pub fn missing(message: impl Into<String>) -> Diagnostic {
    Diagnostic::new("no-litert", message.into()).help(
        "run `pip install --upgrade ai-edge-litert` in the active Python environment, \
         or set LITERT_LIBRARY to the path of libLiteRt",
    )
}

pub fn find() -> Result<PathBuf> {
    // The working folder is taken off the path, so that no library is loaded from among a model's files.
    const SCRIPT: &str = "import sys; sys.path = [p for p in sys.path if p]; import importlib.util as u; \
        sys.stdout.buffer.write(u.find_spec('ai_edge_litert').submodule_search_locations[0].encode())";
    if let Some(path) = std::env::var_os("LITERT_LIBRARY").filter(|path| !path.is_empty()) {
        return Ok(std::path::absolute(path)?);
    }
    let python = if cfg!(windows) { "python" } else { "python3" };
    match Command::new(python).args(["-c", SCRIPT]).stdin(Stdio::null()).output() {
        Ok(done) if done.status.success() => {
            let name = format!("libLiteRt{}", std::env::consts::DLL_SUFFIX);
            Ok(PathBuf::from(String::from_utf8(done.stdout)?).join(name))
        }
        _ => Err(missing("LiteRT was not found").into()),
    }
}

pub type Handle = *mut c_void;
pub type Status = c_int;
pub const MOST_RANK: usize = 8;

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Layout {
    /// The low 7 bits are the rank.
    pub bits: u32,
    pub sizes: [i32; MOST_RANK],
    pub strides: [u32; MOST_RANK],
}

#[repr(C)]
pub struct TensorType {
    pub element: c_int,
    pub layout: Layout,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Event {
    pub tag: *const c_char,
    pub kind: c_int,
    pub start: u64,
    pub microseconds: u64,
    pub memory: [usize; 6],
    pub metadata: [u64; 2],
    pub source: c_int,
}

macro_rules! functions {
    ($($name:ident($($parameter:ty),*) $(-> $result:ty)?;)*) => {
        #[allow(non_snake_case)]
        pub struct Api {
            $(pub $name: unsafe extern "C" fn($($parameter),*) $(-> $result)?,)*
            _library: Library,
        }

        impl Api {
            pub fn load(path: &Path) -> Result<Self, libloading::Error> {
                // SAFETY: the user chose the library, and the types are those of its headers.
                unsafe {
                    let library = Library::new(path)?;
                    // It came with release 2.1.6, before which a model was created with other parameters.
                    library.get::<Handle>(b"LiteRtCreateModelFromFd")?;
                    Ok(Self { $($name: *library.get(stringify!($name).as_bytes())?,)* _library: library })
                }
            }
        }
    };
}

functions! {
    LiteRtCreateEnvironment(c_int, *const c_void, *mut Handle) -> Status;
    LiteRtCreateModelFromBuffer(Handle, *const u8, usize, *mut Handle) -> Status;
    LiteRtCreateOptions(*mut Handle) -> Status;
    LiteRtSetOptionsHardwareAccelerators(Handle, c_int) -> Status;
    LiteRtCreateOpaqueOptions(*const c_char, *const c_char, extern "C" fn(Handle), *mut Handle) -> Status;
    LiteRtAddOpaqueOptions(Handle, Handle) -> Status;
    LiteRtCreateCompiledModel(Handle, Handle, Handle, *mut Handle) -> Status;
    LiteRtSetCompiledModelCancellationFunction(Handle, Handle, extern "C" fn(Handle) -> bool) -> Status;
    LiteRtGetNumModelSignatures(Handle, *mut usize) -> Status;
    LiteRtGetModelSignature(Handle, usize, *mut Handle) -> Status;
    LiteRtGetSignatureKey(Handle, *mut *const c_char) -> Status;
    LiteRtGetSignatureInputName(Handle, usize, *mut *const c_char) -> Status;
    LiteRtGetSignatureOutputName(Handle, usize, *mut *const c_char) -> Status;
    LiteRtCompiledModelResizeInputTensor(Handle, usize, usize, *const c_int, usize) -> Status;
    LiteRtGetCompiledModelOutputTensorLayouts(Handle, usize, usize, *mut Layout, bool) -> Status;
    LiteRtCreateTensorBufferFromHostMemory(*const TensorType, *mut u8, usize, Handle, *mut Handle) -> Status;
    LiteRtDestroyTensorBuffer(Handle);
    LiteRtRunCompiledModel(Handle, usize, usize, *const Handle, usize, *const Handle) -> Status;
    LiteRtCompiledModelGetProfiler(Handle, *mut Handle) -> Status;
    LiteRtStartProfiler(Handle) -> Status;
    LiteRtResetProfiler(Handle) -> Status;
    LiteRtGetNumProfilerEvents(Handle, *mut c_int) -> Status;
    LiteRtGetProfilerEvents(Handle, c_int, *mut Event) -> Status;
}
