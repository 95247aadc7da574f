//! What the container that this process runs in allows it.

use std::fs;

/// In bytes, as cgroup version 2 or version 1 shows it. The first writes "none" as `max`, the second as a huge number.
pub fn memory_limit() -> Option<usize> {
    if cfg!(not(target_os = "linux")) {
        return None;
    }
    let read = |path: &str| {
        fs::read_to_string(path).ok()?.trim().parse::<usize>().ok().filter(|bytes| *bytes < usize::MAX / 4)
    };
    read("/sys/fs/cgroup/memory.max").or_else(|| read("/sys/fs/cgroup/memory/memory.limit_in_bytes"))
}
