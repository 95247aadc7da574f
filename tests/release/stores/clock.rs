//! A wall clock for child processes, by libfaketime.
//!
//! Tokens expire, keys rotate and revocations are swept. With the clock of Brevet and of Postgres set to the time when
//! a store was written, the tests read it unchanged and check the same things in whatever year they run.

use crate::harness::{
    Brevet, Postgres, Process, Setup,
    faketime::{self, remove_shared_memory},
    now,
};

#[derive(Clone, Copy)]
pub struct Clock {
    /// Seconds ahead of the real time.
    offset: i64,
}

impl Clock {
    /// A clock that shows this time now, and runs on.
    pub fn starting_at(time: i64) -> Self {
        Self { offset: time - now() }
    }

    pub fn now(self) -> i64 {
        now() + self.offset
    }

    pub async fn serve(self, setup: Setup, flags: &[&str]) -> Brevet {
        let process = Process::spawn(setup.command(&["serve"]).args(flags).envs(self.environment("libfaketimeMT")));
        let mut server = setup.attach(process);
        server.wait_ready().await;
        remove_shared_memory(&server.process);
        server
    }

    pub async fn postgres(self) -> Postgres {
        // The variant without a lock, since Postgres reads the time in signal handlers.
        let postgres = Postgres::start_with(self.environment("libfaketime")).await;
        remove_shared_memory(&postgres.process);
        postgres
    }

    fn environment(self, library: &str) -> Vec<(&'static str, String)> {
        faketime::environment(library, [("FAKETIME", format!("{:+}", self.offset))])
    }
}
