//! Every part at once, from what the chart and the example render: a host cluster with the server, the approver, the
//! gate and a projector; and a Karmada instance with both sidecars and a projector of its own.

use std::{process::Command, time::Duration};

use serde_json::{Value, json};

use super::{
    chart::{
        NAMESPACE, Objects, Release, ask_for_token, create, create_namespace, projected_token, seal_secret, secret,
        tls_secret,
    },
    karmada::{self, ISSUER, probe, whoami},
    kubelet::{Node, Pod, service_account_token},
    monitoring,
};
use crate::harness::{
    Apiserver, Ca, Folder, Postgres, Process, assert_contains, claims_of, eventually, follower, free_port, http_client,
    now, run, tool, until,
};

const TTL: i64 = 10;
const DEPLOYMENTS: [&str; 5] =
    ["brevet", "brevet-approver", "brevet-gate", "brevet-projector", "members-brevet-projector"];
const SIDECARS: &str = "sidecars";

struct Fleet {
    pods: Vec<(&'static str, Pod)>,
    host: Apiserver,
    karmada: Apiserver,
    postgres: Postgres,
    redis: Process,
    /// Trusts the approver's CA.
    http: reqwest::Client,
}

#[tokio::test]
#[ignore = "needs Helm, kube-apiserver, etcd, Postgres, Redis and promtool: tests/run"]
async fn a_fleet_runs_as_rendered_and_recovers_from_a_cold_start() {
    let mut fleet = Fleet::install().await;
    fleet.wait_until_it_works().await;
    each_account_has_only_its_own_rights(&fleet).await;
    the_approver_gives_a_pod_no_other_name(&mut fleet).await;
    a_watch_through_the_gate_ends_with_its_token(&mut fleet).await;
    let mut pages = Vec::new();
    for (_, pod) in &fleet.pods {
        pages.extend(pod.metrics().await);
    }
    monitoring::all_that_is_named_is_exposed(&pages);
    it_recovers_when_started_in_a_shuffled_order(&mut fleet).await;
}

fn values(host: &Apiserver, client: &Value) -> Value {
    let account = "/var/run/secrets/kubernetes.io/serviceaccount";
    let tls = json!({"source": "csr", "dnsNames": ["localhost"]});
    json!({
        "database": {"existingSecret": "database"}, "redis": {"existingSecret": "redis"}, "seal": {"existingSecret": "seal"},
        "tls": tls, "client": client, "projector": {"enabled": true, "namespaces": ["team-a"]},
        "gate": {"enabled": true, "cluster": "host", "tls": tls, "caller": {"tokenSecret": "caller", "certificateSecret": "caller-tls"}},
        "server": {"pod": {
            "volumes": [{"name": "caller", "secret": {"secretName": "caller"}}],
            "volumeMounts": [{"name": "caller", "mountPath": "/etc/caller"}],
        }},
        "files": {"callers.crt": host.ca.cert_pem},
        "config": {
            // The signing keys fall due during the outage too.
            "issuer": ISSUER, "keys": {"rotateEvery": format!("{TTL}s")},
            "trust": [{
                "name": "corp", "issuer": host.url, "audiences": ["brevet"],
                "caFile": format!("{account}/ca.crt"), "bearerFile": format!("{account}/token"),
            }],
            "rules": [{
                "name": "projected", "trust": "corp", "targets": ["team-a/viewer", "team-b/deployer"],
                "when": "claims.sub.endsWith('-projector')", "username": "'tenant:' + target.namespace", "ttl": format!("{TTL}s"),
            }],
            "clusters": [
                {"name": "karmada", "accepts": ["*/deployer"], "authorizes": true, "followerTokenHashes": [follower::hash()]},
                {"name": "host", "accepts": ["*/viewer"], "callerTokenFile": "/etc/caller/token", "callerCaFile": "callers.crt"},
            ],
        },
    })
}

impl Fleet {
    async fn install() -> Self {
        let (host, postgres) = tokio::join!(Apiserver::start(&[]), Postgres::start());
        let (ca, port, redis_port) = (Ca::new("signer"), free_port(), free_port().to_string());
        let mut redis = tool("redis-server");
        // It keeps its command line as it is, for the cold start to read.
        redis.args(["--bind", "127.0.0.1", "--port", &redis_port, "--set-proc-title", "no", "--save", ""]);
        let redis = Process::spawn(&mut redis);
        let (mut karmada, mut sidecars) = karmada::spawn(&format!("https://localhost:{port}"), &ca.cert_pem).await;
        sidecars.start().await;
        for namespace in [NAMESPACE, "team-a", "team-b"] {
            create_namespace(&host, namespace).await;
        }
        let kubeconfig = std::fs::read_to_string(karmada.admin_kubeconfig()).unwrap();
        let given = [
            secret("database", &[("url", &postgres.url())]),
            secret("redis", &[("url", &format!("redis://127.0.0.1:{redis_port}"))]),
            secret("brevet-signer", &[("tls.crt", &ca.cert_pem), ("tls.key", &ca.key_pem)]),
            secret("brevet-projector-kubeconfig", &[("kubeconfig", &kubeconfig)]),
            secret("caller", &[("token", "the-gate")]),
            tls_secret("caller-tls", &host.ca),
            seal_secret("seal"),
            json!({"kind": "ConfigMap", "metadata": {"name": "brevet-ca"}, "data": {"ca.crt": ca.cert_pem}}),
        ];
        for object in given {
            create(&host, NAMESPACE, object).await;
        }

        let client = json!({"url": format!("https://localhost:{port}"), "ca": {"existingConfigMap": "brevet-ca"}});
        Release::of(&["own-tls"], values(&host, &client)).apply(&host).await;
        let mut members =
            Release::of(&["karmada-projector"], json!({"client": client, "projector": {"namespaces": ["team-b"]}}));
        members.name = "members";
        members.apply(&host).await;

        let (objects, disk) = (Objects::stored_in(&host).await, Folder::default());
        let mut pods = vec![(SIDECARS, sidecars)];
        for name in DEPLOYMENTS {
            let node = Node {
                objects: &objects,
                cluster: Some(&host),
                disk: &disk,
                api_port: (name == "brevet").then_some(port),
            };
            pods.push((name, node.admit(objects.pod(name)).await));
        }
        karmada.wait_ready().await;
        create_namespace(&karmada, "team-b").await;
        ask_for_token(&karmada, "team-b", "deployer").await;
        ask_for_token(&host, "team-a", "viewer").await;

        let http = http_client(Some(&ca.cert_pem)).build().unwrap();
        let mut fleet = Self { pods, host, karmada, postgres, redis, http };
        until("every pod to be ready", async || fleet.tend().await).await;
        fleet
    }

    fn pod(&mut self, name: &str) -> &mut Pod {
        &mut self.pods.iter_mut().find(|(known, _)| *known == name).unwrap().1
    }

    fn neighbours(&mut self) -> [&mut Process; 5] {
        let Self { host, karmada, redis, .. } = self;
        [&mut host.etcd.process, &mut host.process, &mut karmada.etcd.process, &mut karmada.process, redis]
    }

    async fn tend(&mut self) -> bool {
        let mut are_ready = true;
        for (_, pod) in &mut self.pods {
            are_ready &= pod.tend().await;
        }
        are_ready
    }

    /// Returns a token that works through the gate, and one that works through the sidecar.
    async fn wait_until_it_works(&mut self) -> [String; 2] {
        let gate = format!("https://localhost:{}", self.pod("brevet-gate").port(8443));
        eventually("projected tokens to work in both clusters", async || {
            let is_up = self.tend().await && probe(&self.karmada, "/readyz").await == Some(200);
            is_up.then_some(())?;
            let viewer = projected_token(&self.host, "team-a", "viewer").await?;
            assert_eq!(whoami(&self.http, &gate, &viewer).await?, "tenant:team-a");
            let deployer = projected_token(&self.karmada, "team-b", "deployer").await?;
            assert_eq!(whoami(&self.karmada.http, &self.karmada.url, &deployer).await?, "tenant:team-b");
            Some([viewer, deployer])
        })
        .await
    }
}

async fn each_account_has_only_its_own_rights(fleet: &Fleet) {
    let host = &fleet.host;
    let events = "/apis/events.k8s.io/v1/namespaces/team-a/events";
    until("the projector's Event", async || {
        host.request(&host.admin_token, "GET", events, None).await.text.contains("Filled")
    })
    .await;
    let viewer = "/api/v1/namespaces/team-a/secrets/viewer";
    let refused = [
        ("brevet-projector", "GET", "/api/v1/namespaces/team-b/secrets"),
        ("brevet-projector", "GET", "/api/v1/namespaces/brevet/secrets"),
        ("brevet-projector", "DELETE", viewer),
        ("members-brevet-projector", "GET", "/api/v1/namespaces/team-b/secrets"),
        ("brevet", "GET", viewer),
        ("brevet", "PUT", "/apis/certificates.k8s.io/v1/certificatesigningrequests/any/approval"),
        ("brevet-gate", "GET", viewer),
        ("brevet-approver", "GET", viewer),
    ];
    for (account, method, path) in refused {
        let token = service_account_token(host, account, json!({})).await;
        assert_eq!(host.request(&token, method, path, None).await.status, 403, "{account} may {method} {path}");
    }
}

async fn the_approver_gives_a_pod_no_other_name(fleet: &mut Fleet) {
    let wrong = [("server", "brevet.brevet.svc", "NoRule"), ("client", "brevet-gate.brevet.svc", "Usage")];
    for (usage, name, reason) in wrong {
        let out = Folder::default();
        let words = ["cert", "--out", &out.path("tls"), "--usage", usage, "--dns-name", name];
        assert_contains(&run(&mut fleet.pod("brevet-gate").container("cert").command(&words)).await.failed(), reason);
    }
}

async fn a_watch_through_the_gate_ends_with_its_token(fleet: &mut Fleet) {
    let grant = ["create", "clusterrolebinding", "tenant", "--clusterrole=cluster-admin", "--user=tenant:team-a"];
    fleet.host.admin(&grant).await;
    let url = format!("https://localhost:{}/api/v1/namespaces?watch=true", fleet.pod("brevet-gate").port(8443));
    let watch = eventually("a watch", async || {
        let token = projected_token(&fleet.host, "team-a", "viewer").await?;
        fleet.http.get(&url).bearer_auth(token).send().await.ok().filter(|answer| answer.status() == 200)
    });
    assert!(!watch.await.text().await.is_err_and(|error| error.is_timeout()));
}

/// The order is the same at each run. BREVET_TEST_SEED picks another.
async fn it_recovers_when_started_in_a_shuffled_order(fleet: &mut Fleet) {
    let old = fleet.wait_until_it_works().await;
    fleet.pods.iter_mut().for_each(|(_, pod)| pod.stop());
    let stopped_at = now();
    fleet.postgres.crash();
    let mut commands = fleet.neighbours().map(|process| {
        let command = command_of(process);
        process.kill();
        command
    });
    until("every token to expire", async || now() > stopped_at + TTL).await;

    let neighbours = ["host etcd", "host apiserver", "karmada etcd", "karmada apiserver", "redis"];
    let mut order = [&neighbours[..], &DEPLOYMENTS, &[SIDECARS, "postgres"]].concat();
    let seed = std::env::var("BREVET_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    fastrand::Rng::with_seed(seed).shuffle(&mut order);
    println!("starting in the order {order:?}");
    for name in order {
        match neighbours.iter().position(|known| *known == name) {
            Some(index) => *fleet.neighbours()[index] = Process::spawn(&mut commands[index]),
            None if name == "postgres" => fleet.postgres.restart().await,
            None => drop(fleet.pod(name).tend().await),
        }
        // Long enough for each to find that what it needs is not there.
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    until("both apiservers", async || {
        // An apiserver gives up on an etcd that is 20 s late, and its kubelet would start it again.
        for (process, command) in fleet.neighbours().into_iter().zip(&mut commands) {
            if !process.is_running() {
                *process = Process::spawn(command);
            }
        }
        probe(&fleet.host, "/readyz").await == Some(200) && probe(&fleet.karmada, "/livez").await == Some(200)
    })
    .await;

    for token in fleet.wait_until_it_works().await {
        assert!(claims_of(&token)["iat"].as_i64().unwrap() > stopped_at);
    }
    assert_eq!(whoami(&fleet.karmada.http, &fleet.karmada.url, &old[1]).await, None);
}

/// The command that starts a running process again.
fn command_of(process: &Process) -> Command {
    let line = std::fs::read_to_string(format!("/proc/{}/cmdline", process.id())).unwrap();
    let mut words = line.split_terminator('\0');
    let mut command = tool(words.next().unwrap().rsplit('/').next().unwrap());
    command.args(words);
    command
}
