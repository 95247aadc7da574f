//! The fleet under drill, and the ways to break it.

use std::{collections::HashSet, path::PathBuf, process::Command, sync::Arc, time::Duration};

use tokio::time::sleep;

use super::{MAX_STALENESS, traffic::Traffic};
use crate::harness::{self, Brevet, Idp, Link, Postgres, Process, Redis, Relay, Setup};

pub const REPLICAS: usize = 3;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    KillReplica,
    CrashPostgres,
    FreezeConnections,
    CutConnections,
    StopRedis,
    StopIdp,
    RotateKeys,
    RevokeKey,
}

impl Fault {
    pub const ALL: [Self; 8] = [
        Self::KillReplica,
        Self::CrashPostgres,
        Self::FreezeConnections,
        Self::CutConnections,
        Self::StopRedis,
        Self::StopIdp,
        Self::RotateKeys,
        Self::RevokeKey,
    ];
}

pub struct Fleet {
    pub replicas: Vec<Brevet>,
    pub idp: Arc<Idp>,
    relays: Vec<Relay>,
    postgres: Postgres,
    _bouncer: Option<Process>,
    redis: Redis,
    binary: Option<PathBuf>,
}

impl Fleet {
    pub async fn start(binary: Option<PathBuf>, has_bouncer: bool) -> Self {
        let (idp, postgres, redis) = tokio::join!(Idp::start(), Postgres::start(), Redis::start());
        let base = Setup::new(&idp)
            .without_tls()
            .set("redis", redis.url())
            .set("maxStaleness", format!("{}s", MAX_STALENESS.as_secs()));
        let base = base.set("keys", serde_json::json!({"rotateEvery": "15s"}));
        let bouncer = if has_bouncer { Some(postgres.bouncer().await) } else { None };
        let (_bouncer, port) = bouncer.map_or((None, postgres.port), |(process, port)| (Some(process), port));
        let mut fleet =
            Self { replicas: Vec::new(), idp: Arc::new(idp), relays: Vec::new(), postgres, _bouncer, redis, binary };
        for _ in 0..REPLICAS {
            let relay = Relay::start(port).await;
            let setup = base.replica().set("database", Postgres::url_at(relay.port));
            let process = fleet.spawn(&setup);
            fleet.replicas.push(setup.attach(process));
            fleet.relays.push(relay);
        }
        fleet.recover().await;
        fleet
    }

    /// Breaks something for longer than `maxStaleness`, mends it, and waits for the replicas to recover by themselves.
    pub async fn suffer(&mut self, fault: Fault, replica: usize, traffic: &Traffic) {
        let outage = MAX_STALENESS + Duration::from_millis(700);
        let troubled: Vec<usize> = match fault {
            Fault::CrashPostgres => (0..REPLICAS).collect(),
            Fault::KillReplica | Fault::FreezeConnections | Fault::CutConnections => vec![replica],
            _ => Vec::new(),
        };
        traffic.trouble_begins(&troubled);
        match fault {
            Fault::KillReplica => {
                self.replicas[replica].process.kill();
                sleep(Duration::from_millis(500)).await;
                self.replicas[replica].process = self.spawn(&self.replicas[replica].setup);
            }
            Fault::CrashPostgres => {
                self.postgres.crash();
                sleep(outage).await;
                self.postgres.restart().await;
            }
            Fault::FreezeConnections | Fault::CutConnections => {
                self.relays[replica].set(if matches!(fault, Fault::CutConnections) { Link::Cut } else { Link::Frozen });
                sleep(outage).await;
                self.relays[replica].set(Link::Up);
            }
            Fault::StopRedis => {
                self.redis.process.kill();
                sleep(outage).await;
                self.redis.restart().await;
            }
            Fault::StopIdp => {
                self.idp.set_down(true);
                traffic.provoke_refetch().await;
                sleep(outage).await;
                self.idp.set_down(false);
            }
            Fault::RotateKeys => traffic.rotate_twice(replica).await,
            Fault::RevokeKey => traffic.revoke_key(replica).await,
        }
        self.recover().await;
        traffic.await_service().await;
        traffic.trouble_ends();
    }

    pub async fn stored_revocations(&self) -> HashSet<i64> {
        self.postgres.sql("SELECT id FROM revocations").await.lines().map(|id| id.parse().unwrap()).collect()
    }

    async fn recover(&mut self) {
        for replica in &mut self.replicas {
            replica.wait_ready().await;
        }
    }

    fn spawn(&self, setup: &Setup) -> Process {
        let mut command = self.binary.as_ref().map_or_else(harness::brevet, Command::new);
        Process::spawn(command.env_clear().args(["serve", "--config", &setup.save()]))
    }
}
