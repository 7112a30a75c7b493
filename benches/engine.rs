//! Prints the seconds from a cold start to a file's first result, and for the best of the calls after that.
//! `benches/engines.py` runs it: `cargo bench --features internals --bench engine -- FILE.tflite IN.npz cpu|gpu`.

use std::time::Instant;

use anyhow::{Result, bail};
use mimalloc::MiMalloc;
use tf2lite::Precision;
use tf2lite::internals::{Arrays, Device, load_tflite};

#[global_allocator]
static ALLOCATOR: MiMalloc = MiMalloc;

fn main() -> Result<()> {
    let [_, file, data, device, ..] = &Vec::from_iter(std::env::args())[..] else { bail!("run benches/engines.py") };
    // As the command line does.
    rayon::ThreadPoolBuilder::new().use_current_thread().build_global()?;
    let data = Arrays::open(data.as_ref())?;
    let start = Instant::now();
    let model = load_tflite(file.as_ref())?;
    let (signature, graph) = (&model.signatures[0], &model.signatures[0].graph);
    let inputs = data.for_call(&signature.inputs, graph.inputs.iter().map(|&input| &graph[input].ty))?;
    let (device, calls) = if device == "gpu" { (Device::Gpu(Precision::F32), 2) } else { (Device::Cpu, 10) };
    let mut engine = device.engine()?;
    engine.call(graph, &inputs, None)?;
    let (cold, mut warm) = (start.elapsed(), std::time::Duration::MAX);
    for _ in 0..calls {
        let start = Instant::now();
        engine.call(graph, &inputs, None)?;
        warm = warm.min(start.elapsed());
    }
    println!("{} {}", cold.as_secs_f64(), warm.as_secs_f64());
    Ok(())
}
