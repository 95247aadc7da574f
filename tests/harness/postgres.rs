//! A Postgres server of a test's own, with PgBouncer in front if the test wants it.

use std::{os::unix::process::CommandExt, process::Command};

use super::{Folder, Process, free_port, process::Signal, run, tool};

const NOBODY: u32 = 65534;

pub struct Postgres {
    pub port: u16,
    pub process: Process,
    folder: Folder,
}

impl Postgres {
    /// An empty database `postgres`, open to the user `brevet` without a password.
    pub async fn start() -> Self {
        let folder = Folder::default();
        if rustix::process::getuid().is_root() {
            std::os::unix::fs::chown(folder.root(), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let flags = ["--no-sync", "--auth=trust", "--username=brevet", "--encoding=UTF8", "--locale=C", "data"];
        run(unprivileged("initdb", &folder).args(flags)).await.ok();
        let port = free_port();
        let mut postgres = Self { port, process: spawn(&folder, port), folder };
        postgres.wait_ready().await;
        postgres
    }

    pub fn url(&self) -> String {
        Self::url_at(self.port)
    }

    /// The URL of the database behind something that listens on another port.
    pub fn url_at(port: u16) -> String {
        format!("postgres://brevet@127.0.0.1:{port}/postgres")
    }

    /// Runs SQL with `psql`, and returns the rows without headings.
    pub async fn sql(&self, sql: &str) -> String {
        run(tool("psql").args(["-XAtq", "-v", "ON_ERROR_STOP=1", "-c", sql, &self.url()])).await.ok().trim().to_owned()
    }

    pub async fn dump(&self) -> String {
        run(tool("pg_dump").args(["--inserts", "--clean", &self.url()])).await.ok()
    }

    pub async fn restore(&self, dump: &str) {
        let file = self.folder.write("dump.sql", dump);
        run(tool("psql").args(["-Xq1", "-v", "ON_ERROR_STOP=1", "-f", &file, &self.url()])).await.ok();
    }

    /// Stops it with no checkpoint, so that the next start must recover from the write-ahead log.
    pub fn crash(&mut self) {
        self.process.end_with(Signal::QUIT);
    }

    pub async fn restart(&mut self) {
        self.crash();
        self.process = spawn(&self.folder, self.port);
        self.wait_ready().await;
    }

    /// Starts again as a standby that has no primary.
    pub async fn demote(&mut self) {
        self.folder.write("data/standby.signal", "");
        self.restart().await;
    }

    /// PgBouncer in transaction mode, and its port.
    pub async fn bouncer(&self) -> (Process, u16) {
        let port = free_port();
        let users = self.folder.write("users.txt", "\"brevet\" \"\"\n");
        let config = format!(
            "[databases]\npostgres = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
             unix_socket_dir =\nauth_type = trust\nauth_file = {users}\npool_mode = transaction\ndefault_pool_size = 3\n",
            self.port
        );
        let config = self.folder.write("pgbouncer.ini", config);
        let mut process = Process::spawn(unprivileged("pgbouncer", &self.folder).arg(config));
        process.wait_for_port(port).await;
        (process, port)
    }

    async fn wait_ready(&mut self) {
        let url = self.url();
        self.process
            .wait_until("Postgres", async || run(tool("pg_isready").args(["-d", &url])).await.code == Some(0))
            .await;
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // Unlike SIGKILL, this ends its children too and frees its shared memory.
        self.crash();
    }
}

fn spawn(folder: &Folder, port: u16) -> Process {
    let flags = ["-D", "data", "-h", "127.0.0.1", "-k", "", "-p", &port.to_string()];
    Process::spawn(unprivileged("postgres", folder).args(flags))
}

/// Postgres and PgBouncer refuse to run as root.
fn unprivileged(name: &str, folder: &Folder) -> Command {
    let mut command = tool(name);
    if rustix::process::getuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command.current_dir(folder.root());
    command
}
