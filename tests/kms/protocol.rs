//! What holds on the plugin's socket, whatever the back end.

use ::brevet::infra::seal::kms_v2::EncryptResponse;
use futures_util::future::join_all;
use tonic::Code;

use super::rig::{BackEnd, Kind, Plugin, random_key};
use crate::harness::{assert_contains, brevet, until};

const SEED: &[u8; 32] = b"the seed of an apiserver's keys.";

for_each_back_end!(the_plugin_keeps_its_promises);

async fn the_plugin_keeps_its_promises(kind: Kind) {
    let mut back_end = BackEnd::start(kind).await;
    let (mut plugin, replica) = (back_end.plugin().await, back_end.plugin().await);
    replicas_agree_within_the_apiservers_limits(&plugin, &replica).await;
    calls_at_once_get_their_own_answers(&plugin).await;
    no_changed_byte_gets_through(&plugin).await;
    an_unknown_key_id_is_named(&plugin).await;
    old_data_outlives_a_rotation_and_needs_its_key(&mut back_end, &plugin, &replica).await;
    an_outage_is_reported_and_needs_no_restart(kind, &mut back_end, &mut plugin).await;
}

async fn replicas_agree_within_the_apiservers_limits(plugin: &Plugin, replica: &Plugin) {
    for plaintext in [&SEED[..], &[7], &[7; 480]] {
        let sealed = plugin.encrypt(plaintext).await.unwrap();
        assert_eq!((&sealed.key_id, &sealed.key_id), (&plugin.key_id().await, &replica.key_id().await));
        assert!(sealed.ciphertext.len() <= 1024 && sealed.key_id.len() <= 1024 && sealed.annotations.is_empty());
        assert_eq!(sealed.ciphertext[0], 1, "the format version");
        assert_ne!(sealed.ciphertext, plugin.encrypt(plaintext).await.unwrap().ciphertext);
        assert_eq!(replica.decrypt(&sealed).await.unwrap(), plaintext);
    }
    for plaintext in [&[][..], &[7; 513]] {
        assert_contains(plugin.encrypt(plaintext).await.unwrap_err().message(), "1 to 512 bytes");
    }
}

async fn calls_at_once_get_their_own_answers(plugin: &Plugin) {
    join_all((0..16).map(async |_| {
        let seed = random_key();
        assert_eq!(plugin.decrypt(&plugin.encrypt(&seed).await.unwrap()).await.unwrap(), seed);
    }))
    .await;
}

async fn no_changed_byte_gets_through(plugin: &Plugin) {
    let sealed = plugin.encrypt(SEED).await.unwrap();
    let with = |ciphertext: Vec<u8>| EncryptResponse { ciphertext, ..sealed.clone() };
    let flipped = |index: usize| {
        let mut ciphertext = sealed.ciphertext.clone();
        ciphertext[index] ^= 0x10;
        with(ciphertext)
    };
    for index in 0..sealed.ciphertext.len() {
        assert_contains(&plugin.refusal(&flipped(index)).await, "damaged");
    }
    for length in [0, 1, 10, sealed.ciphertext.len() - 4] {
        assert_contains(&plugin.refusal(&with(sealed.ciphertext[..length].to_vec())).await, "damaged");
    }
    assert_contains(&plugin.refusal(&flipped(0)).await, "a later release");
    assert_eq!(plugin.decrypt(&sealed).await.unwrap(), SEED);
}

async fn an_unknown_key_id_is_named(plugin: &Plugin) {
    let sealed = plugin.encrypt(SEED).await.unwrap();
    for key_id in [format!("{}0", sealed.key_id), "arn:another:kms".to_owned(), String::new()] {
        let refusal = plugin.refusal(&EncryptResponse { key_id: key_id.clone(), ..sealed.clone() }).await;
        assert_contains(&refusal, &format!("the seal key '{key_id}' is not"));
    }
    assert_eq!(plugin.decrypt(&sealed).await.unwrap(), SEED);
}

async fn old_data_outlives_a_rotation_and_needs_its_key(back_end: &mut BackEnd, plugin: &Plugin, replica: &Plugin) {
    let old = plugin.encrypt(SEED).await.unwrap();
    back_end.rotate().await;
    let key_id = plugin.key_id_after(&old.key_id).await;
    assert_eq!(replica.key_id_after(&old.key_id).await, key_id);
    let new = plugin.encrypt(SEED).await.unwrap();
    assert_eq!(new.key_id, key_id);
    assert_eq!(replica.decrypt(&old).await.unwrap(), SEED);

    let key_file = back_end.folder.read("seal.key");
    back_end.retire_old_keys().await;
    until("the old key to go", async || plugin.decrypt(&old).await.is_err()).await;
    assert_contains(&plugin.refusal(&old).await, &format!("{}' is not", old.key_id.trim_start_matches("plugin:")));
    assert_eq!(plugin.decrypt(&new).await.unwrap(), SEED);
    back_end.restore_old_keys(&key_file).await;
    until("the old key to be back", async || plugin.decrypt(&old).await.is_ok_and(|seed| seed == SEED)).await;
}

async fn an_outage_is_reported_and_needs_no_restart(kind: Kind, back_end: &mut BackEnd, plugin: &mut Plugin) {
    let cause = match kind {
        Kind::File => "cannot read",
        Kind::Vault => "cannot reach Vault at https://127.0.0.1:",
        Kind::Hsm => "shows no token 'brevet'",
        Kind::Plugin => "cannot reach the KMS plugin at",
    };
    let sealed = plugin.encrypt(SEED).await.unwrap();
    back_end.go_away();
    let errors = [
        plugin.decrypt(&sealed).await.unwrap_err(),
        plugin.encrypt(SEED).await.unwrap_err(),
        plugin.fails_with(cause).await,
    ];
    for error in errors {
        assert_eq!(error.code(), Code::Unavailable, "{error}");
        assert_contains(error.message(), cause);
    }
    plugin.process.logged(cause).await;
    // A key file is part of the config, so that one must be there at start.
    let mut latecomer = (kind != Kind::File).then(|| Plugin::spawn(back_end.equip(brevet()), &back_end.config(), &[]));
    if let Some(latecomer) = &latecomer {
        latecomer.fails_with(cause).await;
    }

    back_end.come_back().await;
    for plugin in latecomer.iter_mut().chain([plugin]) {
        plugin.wait_ready().await;
        assert_eq!(plugin.decrypt(&sealed).await.unwrap(), SEED);
    }
}
