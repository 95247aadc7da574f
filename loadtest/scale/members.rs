//! 5,000 member files: loading them, watching them, and taking a change into use.

use std::{
    fs,
    time::{Duration, Instant},
};

use serde_json::json;

use super::peaks::{LIMIT_MIB, Peaks, row};
use crate::harness::{self, Answer, Idp, Setup, members::signer, until};

const MEMBERS: usize = 5000;
const CHANGES: u32 = 9;
const IDLE: Duration = Duration::from_secs(20);

pub async fn run() {
    println!("\n{MEMBERS} member files: half push, and half pull with a file of keys each");
    let idp = Idp::start().await;
    let setup = Setup::new(&idp)
        .without_tls()
        .set("include", json!(["members/*.yaml"]))
        .set("clusters", json!([{"name": "karmada", "authorizes": true, "agents": true}]))
        .set("karmada", json!({"cluster": "karmada", "projector": {"trust": "corp", "subject": "projector"}}));
    for number in 0..MEMBERS {
        let keys = if number % 2 == 0 {
            "mode: push".to_owned()
        } else {
            setup.folder.write(&format!("members/m{number}.jwks"), json!({"keys": [signer(number).jwk()]}).to_string());
            format!("mode: pull, jwksFile: m{number}.jwks")
        };
        setup.folder.write(&format!("members/m{number}.yaml"), format!("members:\n  - {{name: m{number}, {keys}}}\n"));
    }

    let started = Instant::now();
    harness::run(&mut setup.command(&["check"])).await.ok();
    row("brevet check", started.elapsed().as_secs_f64(), "s", Some(5.0));
    let started = Instant::now();
    let brevet = setup.start().await;
    row("from the start until it is ready", started.elapsed().as_secs_f64(), "s", Some(5.0));

    // Each file is read once more, a few seconds after a load.
    tokio::time::sleep(Duration::from_secs(8)).await;
    let before = brevet.process.cpu_seconds();
    tokio::time::sleep(IDLE).await;
    let share = (brevet.process.cpu_seconds() - before) / IDLE.as_secs_f64();
    row("CPU while idle, of one core", 100.0 * share, "%", Some(2.0));

    let (admin, file) = (brevet.admin_token(&idp).await, brevet.setup.folder.path("members/z.yaml"));
    let status = async |name: &str| {
        Answer::to(brevet.http.get(format!("{}/admin/v1/members/{name}", brevet.url)).bearer_auth(&admin)).await.status
    };
    let (mut peaks, mut slowest) = (Peaks::default(), Duration::ZERO);
    for change in 0..CHANGES {
        // So that the changes meet the server at different points of its polling.
        tokio::time::sleep(Duration::from_millis(500) * change).await;
        // The last file appears, is changed in place, and goes.
        let (name, wanted) = [("added", 200), ("renamed", 200), ("renamed", 404)][change as usize % 3];
        let started = Instant::now();
        match wanted {
            200 => fs::write(&file, format!("members: [{{name: {name}, mode: push}}]")).unwrap(),
            _ => fs::remove_file(&file).unwrap(),
        }
        peaks.during(&brevet.process, until("the change", async || status(name).await == wanted)).await;
        slowest = slowest.max(started.elapsed());
    }
    row("from a change until it is in force, slowest", slowest.as_secs_f64(), "s", Some(5.0));
    peaks.print_memory(&brevet.process, LIMIT_MIB);
}
