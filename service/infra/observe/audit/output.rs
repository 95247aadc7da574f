//! Finding out, at start, that audit lines would go nowhere.
//!
//! Rust hides both ways in which that happens. It opens `/dev/null` in place of a standard stream that is closed, and
//! it reports success for a write to one that is open only for reading.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd},
};

use anyhow::{Result, ensure};
use rustix::fs::{FileType, OFlags, fcntl_getfl, fstat, stat};

/// For a command that must not run without its audit log on standard output.
pub fn check_standard_output() -> Result<()> {
    check("standard output", ">/dev/null", io::stdout().as_fd())
}

/// For a command that must not run without its audit log on standard error.
pub fn check_standard_error() -> Result<()> {
    check("standard error", "2>/dev/null", io::stderr().as_fd())
}

fn check(name: &str, discard: &str, stream: BorrowedFd<'_>) -> Result<()> {
    let mode = fcntl_getfl(stream).map_or(OFlags::RDONLY, |flags| flags & OFlags::RWMODE);
    // A shell opens /dev/null for writing only, and Rust for reading too. Nothing else tells the two apart.
    let was_closed = mode == OFlags::RDWR && is_null_device(stream);
    ensure!(
        mode != OFlags::RDONLY && !was_closed,
        "{name} carries the audit log, and it is closed or cannot be written: send it to a file or a pipe or, to \
         discard the audit log on purpose, to /dev/null opened for writing only ({discard})"
    );
    Ok(())
}

fn is_null_device(stream: BorrowedFd<'_>) -> bool {
    let Ok((stream, null)) = fstat(stream).and_then(|stream| Ok((stream, stat("/dev/null")?))) else { return false };
    FileType::from_raw_mode(stream.st_mode) == FileType::CharacterDevice && stream.st_rdev == null.st_rdev
}
