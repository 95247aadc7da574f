//! Connection strings, each given to psql and to Brevet.

mod failover;
mod logins;
mod schemas;
mod tls;
mod urls;

use std::process::Command;

use crate::harness::{Folder, Idp, Postgres, Process, Setup, eventually, run, tool};

/// Every password in these tests holds this.
const SECRET: &str = "hunter2";

#[derive(Clone, Copy)]
enum Verdict {
    BothConnect,
    /// Brevet's error holds these words.
    BothRefuse(&'static str),
    /// 0.1.0 accepted it, or it is harmless.
    OnlyBrevetConnects,
    /// psql would check less than was asked, or do what Brevet cannot.
    OnlyPsqlConnects(&'static str),
}

/// A server that logs who connects and how, and a home folder for its clients.
struct Rig {
    postgres: Postgres,
    idp: Idp,
    home: Folder,
}

impl Rig {
    async fn start() -> Self {
        let (idp, postgres) = tokio::join!(Idp::start(), Postgres::start_on_every_socket());
        postgres.configure("log_connections", "authorization").await;
        Self { postgres, idp, home: Folder::default() }
    }

    /// `PORT`, `SOCKETS` and `~` stand for the server's port, the folder of its socket and the home folder.
    fn fill(&self, text: &str) -> String {
        let sockets = self.postgres.socket_folder();
        text.replace("PORT", &self.postgres.port.to_string())
            .replace("%2FSOCKETS", &sockets.replace('/', "%2F"))
            .replace("SOCKETS", &sockets)
            .replace('~', &self.home.root().to_string_lossy())
    }

    /// Runs a script in the home folder, as a user who follows Postgres's manual would.
    async fn shell(&self, script: &str) {
        run(tool("sh").args(["-ec", script]).current_dir(self.home.root())).await.ok();
    }

    /// Each string is appended to `start`.
    async fn compare(&self, start: &str, cases: &[(&str, Verdict)]) {
        let mut wrong = Vec::new();
        for (rest, verdict) in cases {
            wrong.extend(self.difference(&format!("{start}{rest}"), &[], *verdict).await);
        }
        assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    }

    async fn compare_with(&self, text: &str, variables: &[(&str, &str)], verdict: Verdict) {
        assert_eq!(self.difference(text, variables, verdict).await, None, "with {variables:?}");
    }

    async fn difference(&self, text: &str, variables: &[(&str, &str)], verdict: Verdict) -> Option<String> {
        let (psql, brevet) = (self.psql(text, variables).await, self.brevet(text, variables).await);
        let is_clean =
            |error: &str| ![SECRET, "Error(", "Error {", "Other(", "Invalid"].iter().any(|w| error.contains(w));
        let is_right = match (verdict, &psql, &brevet) {
            (Verdict::BothConnect, Ok(theirs), Ok(ours)) => theirs == ours,
            (Verdict::OnlyBrevetConnects, Err(_), Ok(_)) => true,
            (Verdict::BothRefuse(words), Err(_), Err(error))
            | (Verdict::OnlyPsqlConnects(words), Ok(_), Err(error)) => error.contains(words) && is_clean(error),
            _ => false,
        };
        (!is_right).then(|| format!("{text}\n  psql:   {psql:?}\n  Brevet: {brevet:?}"))
    }

    /// How the server saw the client, or the client's error.
    async fn psql(&self, text: &str, variables: &[(&str, &str)]) -> Result<String, String> {
        let (mut psql, name) = (tool("psql"), new_name());
        self.set_environment(psql.args(["-Xwc", "SELECT", "-d", &self.fill(text)]), &name, variables);
        let output = run(&mut psql).await;
        if output.code == Some(0) { Ok(self.seen(&name).await) } else { Err(output.stderr) }
    }

    async fn brevet(&self, text: &str, variables: &[(&str, &str)]) -> Result<String, String> {
        let (setup, name) = (Setup::new(&self.idp).set("database", self.fill(text)), new_name());
        let mut command = setup.command(&["serve"]);
        self.set_environment(&mut command, &name, variables);
        let mut process = Process::spawn(&mut command);
        let outcome = eventually("Brevet's verdict", async || {
            let (has_ended, log) = (!process.is_running(), process.stderr());
            // On a busy machine an attempt or a statement may run out of time, and that is no verdict.
            let refusals = ["refused the connection", "TLS with the", "no host of the", "no connection to the"];
            let is_verdict = |line: &str| refusals.iter().any(|words| line.contains(words)) && !line.contains("answer");
            if log.contains("ready revocations=") {
                return Some(Ok(()));
            }
            (has_ended || log.lines().any(is_verdict)).then(|| Err(log.clone()))
        });
        outcome.await?;
        assert!(!process.stderr().contains(SECRET));
        Ok(self.seen(&name).await)
    }

    fn set_environment(&self, command: &mut Command, name: &str, variables: &[(&str, &str)]) {
        let variables = variables.iter().map(|(name, value)| (name, self.fill(value)));
        command.env("HOME", self.home.root()).env("PGAPPNAME", name).envs(variables);
    }

    /// The user, the database and the version of TLS, from the server's log.
    async fn seen(&self, name: &str) -> String {
        eventually("the server's log", async || {
            let log = self.postgres.process.stderr();
            let line = log.lines().find(|line| line.contains("connection authorized: ") && line.contains(name))?;
            Some(line.split_once("authorized: ")?.1.split(", cipher=").next()?.replace(name, ""))
        })
        .await
    }
}

/// An `application_name` by which one client is found in the server's log.
fn new_name() -> String {
    format!("client-{:016x}", fastrand::u64(..))
}
