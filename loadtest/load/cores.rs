//! Keeping the server and the load on different cores.

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// The first two cores that this process may use: one for the server, and one for the load and all else.
pub struct Cores(usize, usize);

impl Cores {
    /// Pins this thread, and so whatever it starts from now on, to the load's core.
    pub fn claim() -> Self {
        let allowed = sched_getaffinity(None).unwrap();
        let mut cores = (0..CpuSet::MAX_CPU).filter(|core| allowed.is_set(*core));
        let cores = Self(cores.next().unwrap(), cores.next().expect("the benchmark needs two cores"));
        pin(cores.1);
        cores
    }

    /// Processes that `start` spawns are pinned to the server's core.
    pub async fn for_server<T>(&self, start: impl AsyncFnOnce() -> T) -> T {
        pin(self.0);
        let started = start().await;
        pin(self.1);
        started
    }
}

fn pin(core: usize) {
    let mut set = CpuSet::new();
    set.set(core);
    sched_setaffinity(None, &set).unwrap();
}
