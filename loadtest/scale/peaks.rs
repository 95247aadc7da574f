//! Watching a process's memory and threads, and printing a figure with its verdict.

use std::{pin::pin, time::Duration};

use crate::{harness::Process, latency::verdict};

/// The chart's limit.
pub const LIMIT_MIB: f64 = 256.0;

/// The most that was seen while some work ran.
#[derive(Default)]
pub struct Peaks {
    /// Without the mapped program, which the kernel can drop and read again.
    anonymous_mib: f64,
    pub threads: usize,
}

impl Peaks {
    pub async fn during<T>(&mut self, process: &Process, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            let outcome = tokio::time::timeout(Duration::from_millis(5), &mut work).await;
            self.anonymous_mib = self.anonymous_mib.max(process.memory_mib("RssAnon"));
            self.threads = self.threads.max(process.threads());
            if let Ok(result) = outcome {
                return result;
            }
        }
    }

    /// The kernel's own peak misses nothing between two samples, so the verdict is on that.
    pub fn print_memory(&self, process: &Process, limit_mib: f64) {
        row("peak anonymous memory, sampled", self.anonymous_mib, "MiB", None);
        row("peak resident memory", process.memory_mib("VmHWM"), "MiB", Some(limit_mib));
    }
}

pub fn row(what: &str, figure: f64, unit: &str, limit: Option<f64>) {
    let judged = limit.map(|limit| format!("within {limit}: {}", verdict(figure <= limit)));
    let decimals = usize::from(!unit.is_empty());
    let line = format!("  {what:<44}{figure:>8.decimals$} {unit:<5}{}", judged.unwrap_or_default());
    println!("{}", line.trim_end());
}
