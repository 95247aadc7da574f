//! What is particular to `pkcs11`.

use serde_json::json;

use super::rig::{BackEnd, Holder, Hsm, Kind, Plugin, hsm::PIN, random_key};
use crate::harness::{assert_contains, brevet};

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
