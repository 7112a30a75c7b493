//! Masks: huge negative values, such as -1e9, that a model puts among ordinary ones to rule those places out.

/// Where a tensor's least value is a mask, the gap between the masks and the other values.
#[derive(Clone, Copy)]
pub struct MaskGap {
    least: f64,
}

impl MaskGap {
    /// `None` if `least` is too ordinary to be a mask.
    pub fn above(least: f64) -> Option<Self> {
        (least <= -5e3).then_some(Self { least })
    }

    pub fn is_mask(self, value: f64) -> bool {
        value <= self.least / 4.0
    }

    /// The greatest magnitude of an ordinary value.
    pub fn most_ordinary(self) -> f64 {
        -self.least / 100.0
    }

    /// Whether `value` keeps out of the gap. A tensor holds masks only if all its values do.
    pub fn is_clear_of(self, value: f64) -> bool {
        self.is_mask(value) || value.abs() <= self.most_ordinary() || !value.is_finite()
    }
}
