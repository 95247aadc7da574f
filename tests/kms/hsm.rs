//! What is particular to `pkcs11`.

use serde_json::json;

use super::rig::{BackEnd, Holder, Hsm, Kind, Plugin, hsm::PIN, random_key};
use crate::harness::{assert_contains, brevet, run, tool};

fn hsm_of(back_end: &BackEnd) -> &Hsm {
    let Holder::Hsm(hsm) = &back_end.holder else { unreachable!() };
    hsm
}

#[tokio::test]
#[ignore = "needs SoftHSM: tests/run"]
async fn a_wrong_pin_is_tried_once_and_never_shown() {
    let back_end = BackEnd::start(Kind::Hsm).await;
    hsm_of(&back_end).folder.write("pin", "wrong-pin-0815");
    let mut command = back_end.equip(brevet());
    command.env("BREVET_LOG", "trace");
    let mut plugin = Plugin::spawn(command, &back_end.config(), &[]);
    for _ in 0..5 {
        assert!(!plugin.fails_with("refused the PIN in").await.message().contains("0815"));
    }
    hsm_of(&back_end).folder.write("pin", PIN);
    plugin.wait_ready().await;
    plugin.process.logged("the back end works").await;
    assert_eq!(plugin.output().matches("logging in to the HSM").count(), 2, "{}", plugin.output());
    assert!(!plugin.output().contains("wrong-pin") && !plugin.output().contains(PIN));
}

#[tokio::test]
#[ignore = "needs SoftHSM: tests/run"]
async fn a_label_must_name_exactly_one_key() {
    let back_end = BackEnd::start(Kind::Hsm).await;
    let hsm = hsm_of(&back_end);
    let config = json!({"seal": hsm.seal(vec!["later".to_owned(), "key-1".to_owned()])}).to_string();
    let mut plugin = Plugin::spawn(back_end.equip(brevet()), &back_end.folder.write("later.yaml", config), &[]);
    plugin.fails_with("has no AES key labelled 'later'").await;
    hsm.add_key("later", random_key()).await;
    plugin.wait_ready().await;
    hsm.add_key("later", random_key()).await;
    plugin.fails_with("several AES keys have the label 'later'").await;
}

#[tokio::test]
#[ignore = "needs SoftHSM: tests/run"]
async fn the_key_id_follows_the_key_and_not_its_label() {
    let key = random_key();
    let (one, clone) = (BackEnd::with_key(Kind::Hsm, key).await, BackEnd::with_key(Kind::Hsm, key).await);
    let other = BackEnd::start(Kind::Hsm).await;
    let sealed = one.plugin().await.encrypt(b"seed").await.unwrap();
    assert_eq!(clone.plugin().await.key_id().await, sealed.key_id);
    assert_contains(&other.plugin().await.refusal(&sealed).await, "is not among the listed keys");
}

/// Starts a plugin on SoftHSM behind `cloudhsm.c`, built with these flags.
async fn behind_shim(back_end: &BackEnd, flags: &[&str]) -> Plugin {
    let (source, module) =
        (back_end.folder.write("shim.c", include_str!("cloudhsm.c")), back_end.folder.path("shim.so"));
    run(tool("cc").args(["-shared", "-fPIC", "-o", &module, &source, "-ldl"]).args(flags)).await.ok();
    let mut seal = back_end.seal();
    seal["pkcs11"]["module"] = module.into();
    let config = back_end.folder.write("shim.yaml", json!({"seal": seal}).to_string());
    Plugin::spawn(back_end.equip(brevet()), &config, &[])
}

#[tokio::test]
#[ignore = "needs SoftHSM and cc: tests/run"]
async fn an_hsm_that_makes_its_own_iv_and_has_no_read_only_session_writes_the_same_format() {
    let back_end = BackEnd::start(Kind::Hsm).await;
    let (plain, mut cloud) = (back_end.plugin().await, behind_shim(&back_end, &[]).await);
    cloud.wait_ready().await;
    let (first, second) = (cloud.encrypt(b"seed").await.unwrap(), cloud.encrypt(b"seed").await.unwrap());
    assert_ne!(first.ciphertext, second.ciphertext);
    assert_eq!(plain.decrypt(&first).await.unwrap(), b"seed");
    assert_eq!(cloud.decrypt(&plain.encrypt(b"seed").await.unwrap()).await.unwrap(), b"seed");
}

#[tokio::test]
#[ignore = "needs SoftHSM and cc: tests/run"]
async fn nothing_is_sealed_under_an_iv_of_zeros() {
    let back_end = BackEnd::start(Kind::Hsm).await;
    let plugin = behind_shim(&back_end, &["-DKEEP_ZEROS"]).await;
    plugin.fails_with("C_EncryptInit").await;
    assert!(plugin.encrypt(b"seed").await.is_err());
}
