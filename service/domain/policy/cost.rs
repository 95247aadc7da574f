//! What CEL's work costs, and the budget that one request has for it.
//!
//! One unit stands for a byte of memory or a few nanoseconds, so one number bounds both. Nothing is given back when a
//! value is freed.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cel::common::{
    types::{CelBytes, CelDouble, CelList, CelMap, CelOptional, CelString},
    value::{CowVal, Val},
};

/// The budget as users are told it.
pub const STEPS: usize = 500_000;
/// The units in a step, which is what one operator, name or literal costs.
pub const STEP: usize = 8;
/// A value's box, and the pointer to it.
const VALUE_BYTES: usize = 48;

/// What is left for all the expressions that one request evaluates.
///
/// It is atomic only so that a request can hold it across a wait. No two threads use it at once.
pub struct Budget(AtomicUsize);

/// How large a value is, with all that it holds.
#[derive(Clone, Copy, Default)]
pub struct Size {
    pub values: usize,
    pub bytes: usize,
}

impl Default for Budget {
    fn default() -> Self {
        Self(AtomicUsize::new(STEPS * STEP))
    }
}

impl Clone for Budget {
    fn clone(&self) -> Self {
        Self(AtomicUsize::new(self.left()))
    }
}

impl Budget {
    pub fn is_spent(&self) -> bool {
        self.left() == 0
    }

    pub(super) fn left(&self) -> usize {
        self.0.load(Relaxed)
    }

    pub(super) fn spend(&self, units: usize) {
        self.0.store(self.left().saturating_sub(units), Relaxed);
    }
}

impl Size {
    pub fn of(value: &(dyn Val + '_)) -> Self {
        let mut size = Self::default();
        size.add(value);
        size
    }

    /// The cost of comparing, searching or hashing it.
    pub fn read_cost(self) -> usize {
        2 * self.values + self.bytes / 8
    }

    /// The cost of making another like it.
    pub fn copy_cost(self) -> usize {
        VALUE_BYTES * self.values + self.bytes
    }

    fn add(&mut self, value: &(dyn Val + '_)) {
        self.values += 1;
        if let Some(length) = byte_length(value) {
            self.bytes += length;
        } else if let Some(list) = value.downcast_ref::<CelList>() {
            list.iter().for_each(|item| self.add(item.as_ref()));
        } else if let Some(map) = value.downcast_ref::<CelMap>() {
            for (key, item) in map.inner() {
                self.add(key.inner());
                self.add(item.as_ref());
            }
        } else if let Some(inner) = value.downcast_ref::<CelOptional>().and_then(CelOptional::option) {
            self.add(inner);
        } else if value.downcast_ref::<CelDouble>().is_some() {
            // `format` writes 1e308 out in full.
            self.bytes += 40;
        }
    }
}

/// The length of a string or of bytes.
pub fn byte_length(value: &(dyn Val + '_)) -> Option<usize> {
    let text = value.downcast_ref::<CelString>().map(|text| text.inner().len());
    text.or_else(|| value.downcast_ref::<CelBytes>().map(|bytes| bytes.inner().len()))
}

/// The methods whose work or result can be many times the size of their operands.
pub const MULTIPLYING: [&str; 6] = ["split", "replace", "join", "format", "indexOf", "lastIndexOf"];

/// What one of [`MULTIPLYING`] costs besides a copy of its operands, of which the receiver is the first.
pub fn of_method(name: &str, operands: &[CowVal<'_, '_>]) -> usize {
    let text = |at: usize| operands.get(at).and_then(|text| text.downcast_ref::<CelString>()).map_or("", |t| t.inner());
    let size = |at: usize| operands.get(at).map(|value| Size::of(value.as_ref())).unwrap_or_default();
    let found = || text(0).matches(text(1)).count();
    match name {
        // Each part also has a slice and a string's allocation.
        "split" => (found() + 1) * (VALUE_BYTES + 24),
        "replace" => found().saturating_mul(text(2).len() + 1),
        "join" => size(0).values.saturating_mul(text(1).len()),
        // A precision can add a hundred digits to each value, and `%x` is slow for each byte.
        "format" => 128 * size(1).values + 8 * size(1).bytes,
        // Both strings become four bytes a character, and are compared at every position.
        _ => 4 * (text(0).len() + text(1).len()) + text(0).len().saturating_mul(text(1).len()) / 16,
    }
}
