//! What is particular to `vaultTransit`: signing in, staying signed in, and telling keys apart.

use std::time::Duration;

use serde_json::{Value, json};

use super::rig::{Plugin, Vault};
use crate::harness::{Ca, assert_contains, brevet, process::Signal, until};

#[tokio::test]
#[ignore = "needs Vault: tests/run"]
async fn the_plugin_works_against_a_real_vault() {
    let mut vault = Vault::start().await;
    tokio::join!(
        an_idle_token_is_renewed_past_its_lease(&vault),
        a_token_at_its_maximum_ttl_is_replaced_by_a_sign_in(&vault),
        a_token_file_may_come_late_and_be_replaced(&vault),
        a_refused_jwt_is_reported_and_never_shown(&vault),
        an_untrusted_vault_is_not_used_until_the_ca_file_is_right(&vault),
        status_needs_the_right_to_decrypt(&vault),
        a_mistyped_key_is_not_made_and_an_rsa_key_is_not_used(&vault),
    );
    a_revoked_token_costs_no_call(&vault).await;
    a_key_that_was_made_again_has_another_id(&vault).await;
    a_frozen_or_sealed_vault_is_reported(&mut vault).await;
}

fn spawn(vault: &Vault, changes: Value) -> Plugin {
    let config = json!({"seal": vault.seal(changes)}).to_string();
    let mut command = brevet();
    command.env("BREVET_LOG", "trace");
    Plugin::spawn(command, &vault.folder.write(&format!("{}.yaml", fastrand::u64(..)), config), &[])
}

async fn start(vault: &Vault, changes: Value) -> Plugin {
    let mut plugin = spawn(vault, changes);
    plugin.wait_ready().await;
    plugin
}

/// A file with a token that has a policy of its own.
async fn token_file(vault: &Vault, name: &str, policy: &str) -> String {
    vault.write(&format!("sys/policies/acl/{name}"), json!({"policy": policy})).await;
    vault.folder.write(name, vault.new_token(json!({"policies": [name]})).await)
}

async fn an_idle_token_is_renewed_past_its_lease(vault: &Vault) {
    // The plugin runs first, so that a slow start does not use the lease up.
    let mut plugin = spawn(vault, json!({"tokenFile": "periodic"}));
    plugin.fails_with("no credential for Vault").await;
    vault.folder.write("periodic", vault.new_token(json!({"policies": ["brevet"], "period": "10s"})).await);
    plugin.wait_ready().await;
    // Longer than the lease, counted from the renewal that the plugin makes when it first sees the token.
    tokio::time::sleep(Duration::from_secs(13)).await;
    plugin.key_id().await;
}

async fn a_token_at_its_maximum_ttl_is_replaced_by_a_sign_in(vault: &Vault) {
    vault.add_role("brief", "2s", "4s").await;
    let mut plugin = start(vault, json!({"jwt": {"file": "jwt", "role": "brief"}})).await;
    until("a second sign-in", async || {
        plugin.wait_ready().await;
        plugin.output().matches("signed in to Vault").count() > 1
    })
    .await;
    assert!(!plugin.output().contains("hvs.") && !plugin.output().contains("eyJ"));
}

async fn a_token_file_may_come_late_and_be_replaced(vault: &Vault) {
    let mut plugin = spawn(vault, json!({"tokenFile": "late"}));
    plugin.fails_with("no credential for Vault").await;
    let options = json!({"policies": ["brevet"]});
    let first = vault.new_token(options.clone()).await;
    vault.folder.write("late", format!("{first}\n{first}"));
    plugin.fails_with("not one line").await;
    vault.folder.write("late", format!("\u{feff}{first}\r\n"));
    plugin.wait_ready().await;
    vault.write("auth/token/revoke", json!({"token": first})).await;
    assert!(!plugin.fails_with("the token has ended").await.message().contains("hvs."));
    vault.folder.write("late", vault.new_token(options).await);
    plugin.key_id().await;
    assert!(!plugin.output().contains("hvs."), "{}", plugin.output());
}

async fn a_refused_jwt_is_reported_and_never_shown(vault: &Vault) {
    vault.folder.write("other-jwt", vault.idp.jwt(json!({"aud": "elsewhere"})));
    let mut plugin = spawn(vault, json!({"jwt": {"file": "other-jwt", "role": "brevet"}}));
    assert_contains(plugin.fails_with("cannot sign in").await.message(), "audience");
    vault.folder.write("other-jwt", vault.folder.read("jwt"));
    plugin.wait_ready().await;
    assert!(!plugin.output().contains("eyJ"), "{}", plugin.output());
}

async fn an_untrusted_vault_is_not_used_until_the_ca_file_is_right(vault: &Vault) {
    let mut plugin = spawn(vault, json!({"caFile": vault.folder.write("other.crt", Ca::new("other").cert_pem)}));
    plugin.fails_with("not from a trusted CA").await;
    vault.folder.write("other.crt", vault.folder.read("ca.crt"));
    plugin.wait_ready().await;
}

async fn status_needs_the_right_to_decrypt(vault: &Vault) {
    let policy = ["encrypt", "hmac"].map(|verb| format!(r#"path "transit/{verb}/*" {{ capabilities = ["update"] }}"#));
    let plugin = spawn(vault, json!({"tokenFile": token_file(vault, "one-way", &policy.join("\n")).await}));
    plugin.fails_with("403 for transit/decrypt/brevet").await;
}

async fn a_mistyped_key_is_not_made_and_an_rsa_key_is_not_used(vault: &Vault) {
    let file = token_file(vault, "generous", r#"path "transit/*" { capabilities = ["create", "update"] }"#).await;
    let plugin = spawn(vault, json!({"key": "typo", "tokenFile": file}));
    plugin.fails_with("not found").await;
    plugin.encrypt(b"seed").await.unwrap_err();
    vault.request("GET", "transit/keys/typo", json!({})).await.expect(404);

    vault.write("transit/keys/rsa", json!({"type": "rsa-2048"})).await;
    spawn(vault, json!({"key": "rsa", "tokenFile": file})).fails_with("non-AEAD").await;
}

async fn a_revoked_token_costs_no_call(vault: &Vault) {
    let plugin = start(vault, json!({})).await;
    // A token under a second old is not replaced.
    tokio::time::sleep(Duration::from_secs(1)).await;
    vault.write("sys/leases/revoke-prefix/auth/jwt", json!({"sync": true})).await;
    plugin.encrypt(b"seed").await.unwrap();
    until("a second sign-in", async || plugin.output().matches("signed in to Vault").count() == 2).await;
}

async fn a_key_that_was_made_again_has_another_id(vault: &Vault) {
    let plugin = start(vault, json!({})).await;
    let sealed = plugin.encrypt(b"seed").await.unwrap();
    vault.write("transit/keys/brevet/config", json!({"deletion_allowed": true})).await;
    vault.request("DELETE", "transit/keys/brevet", json!({})).await.expect(204);
    plugin.fails_with("not found").await;
    vault.write("transit/keys/brevet", json!({})).await;
    assert!(plugin.key_id_after(&sealed.key_id).await.starts_with("vault:v1:"));
    assert_contains(&plugin.refusal(&sealed).await, "is not a usable version of the transit key 'brevet'");
}

async fn a_frozen_or_sealed_vault_is_reported(vault: &mut Vault) {
    let mut plugin = start(vault, json!({})).await;
    vault.process.signal(Signal::STOP);
    plugin.fails_with("gave no answer in 2.5s").await;
    vault.process.signal(Signal::CONT);
    plugin.wait_ready().await;
    vault.write("sys/seal", json!({})).await;
    plugin.fails_with("Vault is sealed").await;
}
