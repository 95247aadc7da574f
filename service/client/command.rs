//! Running `--from-command`. Messages never quote the command or its output, since either may hold a secret.

use std::{io::IsTerminal, process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{io::AsyncReadExt, process::Command};
use zeroize::Zeroizing;

use crate::domain::time::Span;

const TIMEOUT: Duration = Duration::from_secs(30);
/// Time for a person to log in.
const INTERACTIVE_TIMEOUT: Duration = Duration::from_secs(5 * 60);

/// What the command prints, up to `limit` bytes. It inherits our standard error, and the terminal if there is one.
pub async fn output(line: &str, limit: u64) -> Result<Zeroizing<Vec<u8>>> {
    let is_interactive = std::io::stdin().is_terminal();
    let mut command = Command::new("/bin/sh");
    command.args(["-c", line]).stdout(Stdio::piped()).kill_on_drop(true);
    if !is_interactive {
        // With a process group of its own, a whole pipeline can be killed. Such a group cannot read from the terminal,
        // so an interactive command does not get one.
        command.stdin(Stdio::null()).process_group(0);
    }
    let mut child = command.spawn().context("cannot start /bin/sh for --from-command")?;
    let mut group = Group(child.id().filter(|_| !is_interactive).and_then(|id| Pid::from_raw(id.try_into().ok()?)));
    let mut stdout = child.stdout.take().context("--from-command has no output")?.take(limit);
    let finish = async {
        let mut bytes = Zeroizing::new(Vec::new());
        stdout.read_to_end(&mut bytes).await.context("cannot read the output of --from-command")?;
        ensure!(stdout.limit() > 0, "--from-command printed over 1 MiB");
        let status = child.wait().await.context("cannot wait for --from-command")?;
        // The command ended by itself, so leave alone any background process that it started, such as a login agent.
        group.0 = None;
        ensure!(status.success(), "--from-command failed ({status})");
        Ok(bytes)
    };
    let limit = if is_interactive { INTERACTIVE_TIMEOUT } else { TIMEOUT };
    let finished = tokio::time::timeout(limit, finish).await.ok();
    finished.with_context(|| format!("--from-command did not finish in {}", Span(limit)))?
}

/// Ends the processes of a command that is given up on.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}
