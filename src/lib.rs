pub mod diagnostic;
pub mod import;
pub mod ir;
pub mod kernels;
pub mod legalize;
pub mod tensor;
