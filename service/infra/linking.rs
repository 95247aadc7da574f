//! Whether this binary is linked statically. The static and the normal one share every compiled file but `main.rs`, so
//! only that file can tell.

use std::sync::atomic::{AtomicBool, Ordering};

static IS_STATIC: AtomicBool = AtomicBool::new(false);

pub fn set_static(is_static: bool) {
    IS_STATIC.store(is_static, Ordering::Relaxed);
}

/// A static binary must load no shared library, which would bring a second C library into the process.
pub fn is_static() -> bool {
    IS_STATIC.load(Ordering::Relaxed)
}
