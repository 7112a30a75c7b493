//! Matrix products.

use anyhow::{Result, ensure};

use crate::ir::{Builder, Value, tfl};
use crate::kernels::{self, Epilogue};
use crate::legalize::TfOp;
use crate::tensor::{DType, Tensor};

struct Product {
    transposed: [bool; 2],
    /// Whether it takes batches of matrices. Such an op conjugates what it transposes.
    batched: bool,
    /// The type to multiply in, where the operands may have others.
    dtype: Option<DType>,
}

impl Product {
    fn check(&self, dtype: DType, ranks: [usize; 2]) -> Result<()> {
        ensure!(self.batched || ranks == [2, 2], "the operands must be matrices, but their ranks are {ranks:?}");
        ensure!(dtype.is_float() || dtype.is_integer(), "cannot multiply matrices of {dtype}");
        Ok(())
    }

    fn eval(&self, [x, y]: &[Tensor; 2]) -> Result<Tensor> {
        let [x, y] = [x, y].map(|side| kernels::cast(side, self.dtype.unwrap_or(side.dtype())));
        let (x, y) = (x?, y?);
        self.check(x.dtype(), [x.rank(), y.rank()])?;
        kernels::matmul(&x, &y, self.transposed, &Epilogue::default())
    }

    fn lower(&self, b: &mut Builder, sides: [Value; 2]) -> Result<Value> {
        let [x, y] = sides.map(|side| b.cast(side, self.dtype.unwrap_or(b[side].dtype)));
        let (x, y, [adj_x, adj_y]) = (x?, y?, self.transposed);
        self.check(b[x].dtype, [b[x].rank(), b[y].rank()])?;
        b.emit(tfl::BatchMatMul { adj_x, adj_y }, [x, y])
    }
}

fn product(name: &'static str, batched: bool, dtype: Option<DType>) -> TfOp {
    let flags = if batched { ["adj_x", "adj_y"] } else { ["transpose_a", "transpose_b"] };
    TfOp::with(
        name,
        move |attrs| {
            let transposed = [attrs.or(flags[0], false)?, attrs.or(flags[1], false)?];
            Ok(Product { transposed, batched, dtype: attrs.optional("Tout")?.or(dtype) })
        },
        Product::eval,
        Product::lower,
    )
    .ignoring(&["grad_a", "grad_b", "grad_x", "grad_y", "a_is_sparse", "b_is_sparse"])
}

pub fn ops() -> Vec<TfOp> {
    vec![
        product("MatMul", false, None),
        product("SparseMatMul", false, Some(DType::F32)),
        product("BatchMatMul", true, None),
        product("BatchMatMulV2", true, None),
        product("BatchMatMulV3", true, None),
    ]
}
