//! `brevet kms` as a process: its socket, its config and what it tells an operator.

use std::{
    fs,
    os::unix::{
        fs::{MetadataExt, symlink},
        net::{UnixListener, UnixStream},
    },
    process::Command,
};

use ::brevet::infra::seal::kms_v2::EncryptResponse;
use base64::prelude::*;

use super::rig::{BackEnd, Holder, Kind, Plugin, plugin::status, random_key};
use crate::harness::{
    Answer, Process, assert_contains, brevet, free_port, http_client, metric, process::Signal, run, until,
};

fn kms(socket: &str, config: &str) -> Command {
    let mut command = brevet();
    command.args(["kms", "--socket", socket, "--config", config]);
    command
}

#[tokio::test]
async fn only_the_owner_and_a_named_group_may_use_the_socket_whatever_the_umask() {
    let back_end = BackEnd::start(Kind::File).await;
    let gid = if rustix::process::getuid().is_root() { 4242 } else { rustix::process::getgid().as_raw() };
    for (flags, mode) in [(&[][..], 0o600), (&["--socket-group", &gid.to_string()], 0o660)] {
        let mut careless = Command::new("sh");
        careless.args(["-c", r#"umask 0; exec "$@""#, "sh", env!("CARGO_BIN_EXE_brevet")]);
        let mut plugin = Plugin::spawn(careless, &back_end.config(), flags);
        plugin.wait_ready().await;
        let socket = fs::metadata(&plugin.socket).unwrap();
        assert_eq!(socket.mode() & 0o777, mode);
        assert!(flags.is_empty() || socket.gid() == gid);
    }
}

#[tokio::test]
async fn a_live_socket_is_never_taken() {
    let back_end = BackEnd::start(Kind::File).await;
    let plugin = back_end.plugin().await;
    let foreign = back_end.folder.path("foreign.sock");
    let _listener = UnixListener::bind(&foreign).unwrap();
    for socket in [&plugin.socket, &foreign] {
        assert_contains(&run(&mut kms(socket, &back_end.config())).await.failed(), "another process is serving there");
        UnixStream::connect(socket).unwrap();
    }
}

#[tokio::test]
async fn of_plugins_that_race_for_a_stale_socket_one_wins() {
    let back_end = BackEnd::start(Kind::File).await;
    let socket = back_end.folder.path("stale.sock");
    drop(UnixListener::bind(&socket).unwrap());
    // Each round's winner is killed, and leaves the next round its socket.
    for _ in 0..5 {
        let mut racers: Vec<_> = (0..6).map(|_| Process::spawn(&mut kms(&socket, &back_end.config()))).collect();
        until("the losers to end", async || {
            racers.iter_mut().filter_map(|r| r.is_running().then_some(())).count() == 1
        })
        .await;
        assert_eq!(racers.iter().filter(|racer| racer.stderr().contains("another process is serving")).count(), 5);
        until("the winner to serve", async || status(&socket).await.is_ok()).await;
    }
}

#[tokio::test]
async fn a_stale_socket_is_left_to_the_plugin_that_holds_the_lock() {
    let back_end = BackEnd::start(Kind::File).await;
    let socket = back_end.folder.path("stale.sock");
    drop(UnixListener::bind(&socket).unwrap());
    let lock = fs::File::create(format!("{socket}.lock")).unwrap();
    lock.lock().unwrap();
    assert_contains(&run(&mut kms(&socket, &back_end.config())).await.failed(), "another process is serving there");
}

#[tokio::test]
async fn a_bad_start_names_its_cause_and_destroys_nothing() {
    let back_end = BackEnd::start(Kind::File).await;
    let (folder, good) = (&back_end.folder, back_end.config());
    let (socket, precious) = (folder.path("kms.sock"), folder.write("precious", "kept"));
    symlink(&precious, folder.path("link")).unwrap();
    let hsm = "seal: {pkcs11: {module: precious, token: t, pinFile: precious, keys: [k]}}";
    for (socket, config, cause) in [
        (&*precious, &*good, "is not a socket"),
        (&folder.path("link"), &good, "is not a socket"),
        ("unix:///@brevet-test", &good, "an abstract socket has no permissions"),
        (&folder.path(&"x".repeat(120)), &good, "107 bytes at most"),
        (&socket, &folder.path("missing.yaml"), "cannot read"),
        (&socket, &folder.write("typo.yaml", "seal:\n  vault: {}\n"), "line 2: unknown key 'vault'; did you mean"),
        (&socket, &folder.write("no-key.yaml", "seal: {file: missing.key}"), "no seal key"),
        (&socket, &folder.write("hsm.yaml", hsm), "cannot load the PKCS#11 library"),
    ] {
        assert_contains(&run(&mut kms(socket, config)).await.failed(), cause);
    }
    assert_eq!(folder.read("link"), "kept");
    assert!(!fs::exists(folder.path("missing.key")).unwrap(), "a key that nobody backed up was made");
}

#[tokio::test]
async fn it_takes_an_apiservers_endpoint_and_removes_the_socket_at_a_stop() {
    let back_end = BackEnd::start(Kind::File).await;
    let socket = back_end.folder.path("new/folder/kms.sock");
    let mut process = Process::spawn(&mut kms(&format!("unix://{socket}"), &back_end.config()));
    process.wait_until("the plugin", async || status(&socket).await.is_ok()).await;
    let _silent_client = UnixStream::connect(&socket).unwrap();
    process.signal(Signal::TERM);
    assert!(process.exit().await.success());
    assert!(!fs::exists(socket).unwrap());
}

#[tokio::test]
async fn a_config_is_taken_up_only_once_it_works() {
    let back_end = BackEnd::start(Kind::File).await;
    let mut plugin = back_end.plugin().await;
    let first = plugin.key_id().await;
    for (config, cause) in [("seal: {fiel: a}", "unknown key"), ("seal: {kmsPlugin: {socket: none}}", "cannot reach")] {
        back_end.folder.write("kms.yaml", config);
        plugin.process.logged(cause).await;
        assert_eq!(plugin.key_id().await, first);
    }
    back_end.folder.write("kms.yaml", "\u{feff}seal:\r\n  file: late.key\r\n");
    plugin.process.logged("late.key").await;
    back_end.folder.write("late.key", BASE64_STANDARD.encode(random_key()));
    plugin.process.signal(Signal::HUP);
    plugin.key_id_after(&first).await;
}

#[tokio::test]
async fn a_back_end_that_hangs_is_reported_before_the_apiserver_gives_up() {
    let mut back_end = BackEnd::start(Kind::Plugin).await;
    let plugin = back_end.plugin().await;
    let Holder::Plugin(inner) = &mut back_end.holder else { unreachable!() };
    inner.process.signal(Signal::STOP);
    plugin.fails_with("gave no answer in 2.5s").await;
    inner.process.signal(Signal::CONT);
    plugin.key_id().await;
}

#[tokio::test]
async fn health_metrics_and_audit_lines_tell_what_happened_and_no_secret() {
    const SEED: &str = "the seed of an apiserver's keys.";
    let (mut back_end, address) = (BackEnd::start(Kind::File).await, format!("127.0.0.1:{}", free_port()));
    let mut command = brevet();
    command.env("BREVET_LOG", "trace");
    let mut plugin = Plugin::spawn(command, &back_end.config(), &["--ops-listen", &address]);
    plugin.wait_ready().await;
    let http = http_client(None).build().unwrap();
    let get = async |path: &str| Answer::to(http.get(format!("http://{address}{path}"))).await;
    get("/readyz").await.expect(200);

    let sealed = plugin.encrypt(SEED.as_bytes()).await.unwrap();
    plugin.decrypt(&sealed).await.unwrap();
    plugin.refusal(&EncryptResponse { key_id: "\n\u{1b}[2J".to_owned(), ..sealed.clone() }).await;
    let line = plugin.process.audited("kms.encrypt", |line| line["result"] == "ok").await;
    assert_eq!((line["uid"].as_str(), line["keyId"].as_str()), (Some("test-uid"), Some(&*sealed.key_id)));
    let line = plugin.process.audited("kms.decrypt", |line| line["result"] == "refused").await;
    assert_contains(line["reason"].as_str().unwrap(), "put it back");

    let key = back_end.folder.read("seal.key");
    back_end.go_away();
    plugin.fails_with("cannot read").await;
    get("/readyz").await.says(503, "seal.key");
    get("/healthz").await.expect(200);
    let metrics = get("/metrics").await.text;
    assert_eq!(metric(&metrics, "brevet_kms_back_end_up"), Some(0.0));
    assert_eq!(metric(&metrics, r#"brevet_kms_calls_total{call="decrypt",result="refused"}"#), Some(1.0));
    assert_eq!(metric(&metrics, r#"brevet_kms_call_duration_seconds_count{call="decrypt"}"#), Some(2.0));
    for secret in [SEED, key.trim(), "\u{1b}"] {
        assert!(!plugin.output().contains(secret), "{}", plugin.output());
    }
}
