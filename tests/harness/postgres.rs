//! A Postgres server of a test's own, with PgBouncer in front if the test wants it.

use std::{
    os::unix::{
        fs::{MetadataExt, PermissionsExt},
        process::CommandExt,
    },
    process::Command,
};

use super::{Folder, Process, free_port, process::Signal, run, tool};

const NOBODY: u32 = 65534;

pub struct Postgres {
    pub port: u16,
    pub process: Process,
    folder: Folder,
    environment: Vec<(&'static str, String)>,
}

impl Postgres {
    /// An empty database `postgres`, open to the user `brevet` without a password.
    pub async fn start() -> Self {
        Self::start_with(Vec::new()).await
    }

    /// The same, with these variables in the server's environment.
    pub async fn start_with(environment: Vec<(&'static str, String)>) -> Self {
        let folder = private_folder();
        let flags = ["--no-sync", "--auth=trust", "--username=brevet", "--encoding=UTF8", "--locale=C", "data"];
        run(unprivileged("initdb", &folder).args(flags)).await.ok();
        Self::start_in(folder, environment).await
    }

    /// The same, and also on `::1` and on a Unix socket in [`Self::socket_folder`].
    pub async fn start_on_every_socket() -> Self {
        let mut postgres = Self::start().await;
        postgres.sql("ALTER SYSTEM SET listen_addresses = '127.0.0.1,::1'").await;
        postgres.sql(&format!("ALTER SYSTEM SET unix_socket_directories = '{}'", postgres.socket_folder())).await;
        postgres.restart().await;
        postgres
    }

    /// A copy of this server that follows it.
    pub async fn standby(&self) -> Self {
        let folder = private_folder();
        let flags = ["--no-sync", "--checkpoint=fast", "--write-recovery-conf", "-D", "data", "-d", &self.url()];
        run(unprivileged("pg_basebackup", &folder).args(flags)).await.ok();
        Self::start_in(folder, Vec::new()).await
    }

    /// Promotes a standby, once it has all that its primary has written.
    pub async fn take_over_from(&self, primary: &Self) {
        let written = primary.sql("SELECT pg_current_wal_flush_lsn()").await;
        let has_all = format!("SELECT pg_last_wal_replay_lsn() >= '{written}'");
        super::until("the standby", async || self.sql(&has_all).await == "t").await;
        assert_eq!(self.sql("SELECT pg_promote(true, 120)").await, "t");
    }

    pub fn socket_folder(&self) -> String {
        self.folder.path("data")
    }

    /// Replaces `pg_hba.conf`. The rules must let `brevet` in without a password.
    pub async fn admit(&self, rules: &str) {
        self.folder.write("data/pg_hba.conf", rules);
        self.reload().await;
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

    /// Runs SQL in a transaction that stays open, with its locks, until the process is dropped.
    pub async fn hold(&self, sql: &str) -> Process {
        let script = ["-c", "BEGIN", "-c", sql, "-c", "\\warn holding", "-f", "-"];
        let mut psql = tool("psql");
        psql.args(["-Xq", "-v", "ON_ERROR_STOP=1"]).args(script).arg(self.url()).stdin(std::process::Stdio::piped());
        let process = Process::spawn(&mut psql);
        process.logged("holding").await;
        process
    }

    /// Turns TLS on, or changes the certificate. Open connections stay as they are.
    pub async fn serve_tls(&self, leaf: &super::pki::Leaf) {
        let owner = std::fs::metadata(self.folder.root()).unwrap().uid();
        for (name, pem) in [("data/server.crt", &leaf.cert_pem), ("data/server.key", &leaf.key_pem)] {
            let path = self.folder.write(name, pem);
            std::os::unix::fs::chown(&path, Some(owner), None).unwrap();
            std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o600)).unwrap();
        }
        self.configure("ssl", "on").await;
    }

    /// Changes a setting of the running server, and waits until new sessions have it.
    pub async fn configure(&self, name: &str, value: &str) {
        self.sql(&format!("ALTER SYSTEM SET {name} = '{value}'")).await;
        self.reload().await;
    }

    async fn reload(&self) {
        let loaded = self.sql("SELECT pg_conf_load_time()").await;
        self.sql("SELECT pg_reload_conf()").await;
        super::until("the reload", async || self.sql("SELECT pg_conf_load_time()").await != loaded).await;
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
        self.process = spawn(&self.folder, self.port, &self.environment);
        self.wait_ready().await;
    }

    /// Starts again as a standby that has no primary.
    pub async fn demote(&mut self) {
        self.folder.write("data/standby.signal", "");
        self.restart().await;
    }

    /// PgBouncer in transaction mode, and its port.
    pub async fn bouncer(&self) -> (Process, u16) {
        self.bouncer_in("transaction").await
    }

    pub async fn bouncer_in(&self, mode: &str) -> (Process, u16) {
        // In session mode each of a replica's connections needs one of its own.
        let (port, size) = (free_port(), if mode == "session" { 20 } else { 3 });
        let users = self.folder.write("users.txt", "\"brevet\" \"\"\n");
        let config = format!(
            "[databases]\npostgres = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
             unix_socket_dir =\nauth_type = trust\nauth_file = {users}\npool_mode = {mode}\ndefault_pool_size = {size}\n",
            self.port
        );
        let config = self.folder.write(&format!("pgbouncer-{port}.ini"), config);
        let mut process = Process::spawn(unprivileged("pgbouncer", &self.folder).arg(config));
        process.wait_for_port(port).await;
        (process, port)
    }

    async fn start_in(folder: Folder, environment: Vec<(&'static str, String)>) -> Self {
        // Not as flags, which `ALTER SYSTEM` could not override.
        let settings = "listen_addresses = '127.0.0.1'\nunix_socket_directories = ''\n";
        folder.write("data/postgresql.conf", folder.read("data/postgresql.conf") + settings);
        let port = free_port();
        let mut postgres = Self { port, process: spawn(&folder, port, &environment), folder, environment };
        postgres.wait_ready().await;
        postgres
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

fn spawn(folder: &Folder, port: u16, environment: &[(&str, String)]) -> Process {
    let flags = ["-D", "data", "-p", &port.to_string()];
    Process::spawn(unprivileged("postgres", folder).args(flags).envs(environment.iter().cloned()))
}

fn private_folder() -> Folder {
    let folder = Folder::default();
    if rustix::process::getuid().is_root() {
        std::os::unix::fs::chown(folder.root(), Some(NOBODY), Some(NOBODY)).unwrap();
    }
    folder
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
