//! Child processes, their folders and their ports.

use std::{
    fs::{self, File},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::Mutex,
};

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use super::{PATIENCE, eventually, until};

/// A real component from `PATH`. A missing one fails the test.
pub fn tool(name: &str) -> Command {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&path).map(|folder| folder.join(name)).find(|file| file.is_file());
    command(&found.unwrap_or_else(|| panic!("{name} is not on PATH: tests/run installs it")))
}

/// The binary under test.
pub fn brevet() -> Command {
    command(Path::new(env!("CARGO_BIN_EXE_brevet")))
}

/// Nothing in the developer's environment may point a child at a real cluster, database, proxy or login.
pub fn command(program: &Path) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        let upper = name.to_string_lossy().to_uppercase();
        if upper.ends_with("_PROXY")
            || ["BREVET_", "KUBE", "VAULT_", "PG", "HELM_"].iter().any(|p| upper.starts_with(p))
        {
            command.env_remove(name);
        }
    }
    command.env("KUBECONFIG", "/dev/null").env("BREVET_LOGIN_DIR", "/dev/null").stdin(Stdio::null());
    command
}

/// A loopback port that no other test, in this process or another, is given. It lies below the ephemeral range, so
/// it stays free while its server restarts.
pub fn free_port() -> u16 {
    static HELD: Mutex<Vec<File>> = Mutex::new(Vec::new());
    let folder = std::env::temp_dir().join(format!("brevet-ports-{}", rustix::process::getuid().as_raw()));
    fs::create_dir_all(&folder).unwrap();
    for _ in 0..10_000 {
        let port = fastrand::u16(20_000..24_000);
        let lock = File::create(folder.join(port.to_string())).unwrap();
        if lock.try_lock().is_ok() && can_bind(port) {
            HELD.lock().unwrap().push(lock);
            return port;
        }
    }
    panic!("no free port");
}

/// Binds without listening. A child that another test is starting holds a copy of this socket for a moment, and a
/// listening copy would keep the port's real user out.
fn can_bind(port: u16) -> bool {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(([127, 0, 0, 1], port).into()).is_ok()
}

/// A temporary folder.
pub struct Folder(TempDir);

impl Default for Folder {
    fn default() -> Self {
        let folder = tempfile::Builder::new().prefix("brevet-test-").tempdir().unwrap();
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
        Self(folder)
    }
}

impl Folder {
    pub fn root(&self) -> &Path {
        self.0.path()
    }

    /// The path of a file in the folder, as text, since that is how flags and configs take it.
    pub fn path(&self, name: &str) -> String {
        self.root().join(name).to_str().unwrap().to_owned()
    }

    /// Replaces a file in one step, and returns its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let (path, staged) = (self.path(name), self.path(&format!("{name}.staged")));
        fs::create_dir_all(Path::new(&path).parent().unwrap()).unwrap();
        fs::write(&staged, content).unwrap();
        fs::rename(staged, &path).unwrap();
        path
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }
}

/// What a finished command left.
#[derive(Debug)]
pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// The standard output of a command that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self.stdout
    }

    /// The standard error of a command that must have failed.
    #[track_caller]
    pub fn failed(self) -> String {
        assert_ne!(self.code, Some(0), "{self:#?}");
        self.stderr
    }
}

/// Runs a command to its end.
pub async fn run(command: &mut Command) -> Output {
    let mut process = Process::spawn(command);
    let code = process.exit().await.code();
    Output { code, stdout: process.stdout(), stderr: process.stderr() }
}

/// A running child, killed when dropped. If the test is failing, the end of its log is printed.
pub struct Process {
    name: PathBuf,
    child: Child,
    logs: Folder,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self::spawn_with_stdout(command, None)
    }

    pub fn spawn_with_stdout(command: &mut Command, stdout: Option<Stdio>) -> Self {
        let logs = Folder::default();
        let log = |name: &str| -> Stdio { File::create(logs.path(name)).unwrap().into() };
        let child = command.stdout(stdout.unwrap_or(log("stdout"))).stderr(log("stderr")).spawn();
        let name = PathBuf::from(command.get_program());
        Self { child: child.unwrap_or_else(|error| panic!("cannot start {name:?}: {error}")), name, logs }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.logs.path("stdout")).unwrap()).into_owned()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.logs.path("stderr")).unwrap()).into_owned()
    }

    /// The audit lines of this event so far.
    pub fn audit(&self, event: &str) -> Vec<Value> {
        let stdout = self.stdout();
        let lines = stdout.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        lines.filter(|line| line["event"] == event).collect()
    }

    /// Waits for an audit line of this event that passes the test.
    pub async fn audited(&self, event: &str, test: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("an audit line {event}"), async || self.audit(event).into_iter().find(&test)).await
    }

    /// Waits for words on standard error.
    pub async fn logged(&self, words: &str) {
        until(&format!("{words:?} in the log"), async || self.stderr().contains(words)).await;
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Waits for a sign of life, and fails at once if the process ends first.
    pub async fn wait_until(&mut self, what: &str, mut probe: impl AsyncFnMut() -> bool) {
        until(what, async || {
            assert!(self.is_running(), "{:?} ended while we waited for {what}", self.name);
            probe().await
        })
        .await;
    }

    pub async fn wait_for_port(&mut self, port: u16) {
        self.wait_until("its port", async || tokio::net::TcpStream::connect(("127.0.0.1", port)).await.is_ok()).await;
    }

    pub fn signal(&mut self, signal: Signal) {
        if self.is_running() {
            kill_process(Pid::from_child(&self.child), signal).unwrap();
        }
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.child.wait().unwrap();
    }

    /// Sends a signal that ends the process, and blocks until it has. For use in `Drop`.
    pub fn end_with(&mut self, signal: Signal) {
        self.signal(signal);
        let started = std::time::Instant::now();
        while self.is_running() && started.elapsed() < PATIENCE {
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
    }

    pub async fn exit(&mut self) -> ExitStatus {
        eventually(&format!("{:?} to end", self.name), async || self.child.try_wait().unwrap()).await
    }

    /// A line of `/proc/<pid>/status` in MiB: `VmRSS` is resident now, `VmHWM` the most so far.
    pub fn memory_mib(&self, field: &str) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with(field)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
    }

    pub fn threads(&self) -> usize {
        fs::read_dir(format!("/proc/{}/task", self.id())).unwrap().count()
    }

    /// User and system time so far, over all threads.
    pub fn cpu_seconds(&self) -> f64 {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.id())).unwrap();
        let after_name = stat.rsplit_once(')').unwrap().1.split_whitespace();
        let ticks: f64 = after_name.skip(11).take(2).map(|ticks| ticks.parse::<f64>().unwrap()).sum();
        ticks / rustix::param::clock_ticks_per_second() as f64
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.stderr();
            let lines: Vec<&str> = log.lines().collect();
            eprintln!("--- the end of the log of {:?}", self.name);
            lines[lines.len().saturating_sub(15)..].iter().for_each(|line| eprintln!("{line:.400}"));
        }
    }
}
