use super::*;
use crate::engine::interpreter::Interpreter;
use crate::engine::{Device, Engine};
use crate::ir::{Builder, Type, Value, tfl};

fn random(shape: &[usize], rng: &mut fastrand::Rng) -> Tensor {
    Tensor::new(shape, (0..shape.iter().product()).map(|_| rng.f32() - 0.5).collect())
}

#[test]
fn tensors_larger_than_a_buffer_are_split() -> Result<()> {
    let Ok(mut gpu) = Gpu::new(Precision::F32) else {
        assert!(std::env::var_os("TF2LITE_REQUIRE_GPU").is_none(), "there is no GPU adapter");
        eprintln!("skipped: there is no GPU adapter");
        return Ok(());
    };
    gpu.context.capacity = 200;
    let (mut b, rng) = (Builder::default(), &mut fastrand::Rng::with_seed(0));
    let (ids, table) = (b.input(Type::fixed(DType::I32, &[9])), b.constant(random(&[70, 12], rng)));
    let (rows, bias) = (b.emit(tfl::Gather::default(), [table, ids])?, b.constant(random(&[70], rng)));
    let scores = b.emit(tfl::FullyConnected::default(), [rows, table, bias])?;
    let scaled = b.mul(scores, bias)?;
    let outputs: Vec<Value> = vec![scaled, b.emit(tfl::Softmax { beta: 1.0 }, [scaled])?];
    let (graph, inputs) = (b.finish(outputs), [Tensor::vector(vec![69, 0, 15, 16, 17, 40, 40, 63, 64])]);

    let mut engine = Interpreter::new(gpu);
    let (got, want) = (engine.call(&graph, &inputs, None)?, Device::Cpu.engine()?.call(&graph, &inputs, None)?);
    assert_eq!(engine.take_notes(), [""; 0], "nothing may fall back on the CPU");
    for (got, want) in got.iter().zip(&want) {
        assert_eq!(got.shape(), want.shape());
        assert!(got.to_floats()?.iter().zip(want.to_floats()?).all(|(got, want)| (got - want).abs() < 1e-6));
    }
    Ok(())
}
