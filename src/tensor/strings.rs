//! String elements. Each distinct string is stored once and known by a number, so string tensors are
//! moved and compared by the same code as any other.

use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use bytemuck::{Pod, Zeroable};
use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

/// Equal ids mean equal strings, and the zero id is the empty string. Their order means nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct StringId(u32);

type Pool = IndexSet<Arc<[u8]>, FxBuildHasher>;

fn pool() -> MutexGuard<'static, Pool> {
    static POOL: LazyLock<Mutex<Pool>> = LazyLock::new(|| Mutex::new(Pool::from_iter([Arc::from([])])));
    POOL.lock().unwrap_or_else(PoisonError::into_inner)
}

impl StringId {
    pub fn new(text: &[u8]) -> Self {
        Self(pool().insert_full(text.into()).0 as u32)
    }

    pub fn text(self) -> Arc<[u8]> {
        pool()[self.0 as usize].clone()
    }
}
