//! A real apiserver, with its Secrets in a real etcd.

use base64::prelude::*;
use prost::Message;
use serde_json::{Value, json};

use super::rig::{BackEnd, Kind, Plugin, random_key};
use crate::harness::{Answer, Apiserver, assert_contains, run, tool, until};

const PREFIX: &[u8] = b"k8s:enc:kms:v2:brevet:";
const PASSWORD: &str = "a-member-clusters-credential";
const SECRETS: &str = "/api/v1/namespaces/kube-system/secrets";

/// What follows the prefix in etcd.
#[derive(Clone, Message)]
struct EncryptedObject {
    #[prost(bytes, tag = 1)]
    data: Vec<u8>,
    #[prost(string, tag = 2)]
    key_id: String,
    /// The plugin's ciphertext.
    #[prost(bytes, tag = 3)]
    key_source: Vec<u8>,
    #[prost(int32, tag = 5)]
    key_source_type: i32,
}

for_each_back_end!(secrets_are_encrypted_through_restarts_and_a_rotation, "needs kube-apiserver: tests/run");

async fn secrets_are_encrypted_through_restarts_and_a_rotation(kind: Kind) {
    let mut back_end = BackEnd::start(kind).await;
    let mut plugin = back_end.plugin().await;
    let provider = json!({"apiVersion": "v2", "name": "brevet", "endpoint": format!("unix://{}", plugin.socket)});
    let config = json!({
        "apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration",
        "resources": [{"resources": ["secrets"], "providers": [{"kms": provider}, {"identity": {}}]}],
    });
    let flag = format!("--encryption-provider-config={}", plugin.folder.write("encryption.json", config.to_string()));
    let mut apiserver = Apiserver::start(&[flag]).await;
    let old = write(&apiserver, "old").await;
    assert_eq!(old.key_id, plugin.key_id().await);

    apiserver.process.kill();
    plugin.restart().await;
    apiserver.respawn(|_| {});
    apiserver.wait_ready().await;
    assert_readable(&apiserver, "old").await;
    damage_in_etcd_is_reported_with_its_cause(&apiserver, &old).await;
    an_outage_is_reported_and_passes(&apiserver, &mut back_end, &plugin, &old).await;

    back_end.rotate().await;
    let key_id = plugin.key_id_after(&old.key_id).await;
    // The apiserver's side is the same for every back end, and waiting for it takes 20 s.
    if kind == Kind::Vault {
        a_running_apiserver_takes_up_the_key(&apiserver, &key_id).await;
    }

    the_apiserver_may_start_first(&mut apiserver, &mut plugin).await;
    assert_eq!(write(&apiserver, "new").await.key_id, key_id);
    assert_eq!(stored(&apiserver, "old").await.key_id, old.key_id);
    assert_readable(&apiserver, "old").await;
    assert_readable(&apiserver, "new").await;
    if kind == Kind::File {
        the_manuals_rewrite_moves_plain_and_old_secrets_to_the_key(&apiserver, &key_id).await;
    }
}

async fn the_manuals_rewrite_moves_plain_and_old_secrets_to_the_key(apiserver: &Apiserver, key_id: &str) {
    let plain = json!({
        "apiVersion": "v1", "kind": "Secret", "type": "Opaque", "data": {"token": BASE64_STANDARD.encode(PASSWORD)},
        "metadata": {"name": "plain", "namespace": "kube-system", "uid": "1"},
    });
    etcd(apiserver, "put", "plain", json!({"value": BASE64_STANDARD.encode(plain.to_string())})).await;
    let all = apiserver.admin(&["get", "secrets", "--all-namespaces", "-o", "json"]).await;
    apiserver.admin(&["replace", "-f", &apiserver.folder.write("secrets.json", all)]).await;
    for name in ["plain", "old"] {
        assert_eq!(stored(apiserver, name).await.key_id, key_id);
        assert_readable(apiserver, name).await;
    }
    let check =
        ["--endpoints", &apiserver.etcd.url, "get", "/registry/secrets/kube-system/plain", "--print-value-only"];
    assert_eq!(&run(tool("etcdctl").args(check)).await.ok().as_bytes()[..22], PREFIX);
}

async fn damage_in_etcd_is_reported_with_its_cause(apiserver: &Apiserver, good: &EncryptedObject) {
    let mut tampered = good.clone();
    tampered.key_source[30] ^= 1;
    let unknown = EncryptedObject { key_id: "lost-key".to_owned(), ..good.clone() };
    for (object, cause) in [(&tampered, "the ciphertext is damaged"), (&unknown, "the seal key 'lost-key' is not")] {
        store(apiserver, "old", object).await;
        get(apiserver, &format!("{SECRETS}/old")).await.says(500, cause);
    }
    store(apiserver, "old", good).await;
    assert_readable(apiserver, "old").await;
}

async fn an_outage_is_reported_and_passes(
    apiserver: &Apiserver,
    back_end: &mut BackEnd,
    plugin: &Plugin,
    good: &EncryptedObject,
) {
    // Its data key is one that the apiserver has not cached, so reading it takes the back end. The key is also not the
    // one that encrypted the data, which the apiserver can find out only once the back end has answered.
    let key_source = plugin.encrypt(&random_key()).await.unwrap().ciphertext;
    back_end.go_away();
    store(apiserver, "old", &EncryptedObject { key_source, ..good.clone() }).await;
    let read = async || get(apiserver, &format!("{SECRETS}/old")).await;
    read().await.says(500, "the seal is unavailable");
    back_end.come_back().await;
    until("the back end's answer", async || read().await.text.contains("message authentication failed")).await;
    store(apiserver, "old", good).await;
    assert_readable(apiserver, "old").await;
}

async fn a_running_apiserver_takes_up_the_key(apiserver: &Apiserver, key_id: &str) {
    until("a Secret under the new key", async || {
        // A health check makes it ask for Status sooner than its own poll would.
        get(apiserver, "/readyz").await;
        write(apiserver, &format!("probe-{}", fastrand::u64(..))).await.key_id == key_id
    })
    .await;
    assert_readable(apiserver, "old").await;
}

async fn the_apiserver_may_start_first(apiserver: &mut Apiserver, plugin: &mut Plugin) {
    plugin.process.kill();
    apiserver.respawn(|_| {});
    let ask = || apiserver.http.get(format!("{}/livez", apiserver.url)).bearer_auth(&apiserver.admin_token).send();
    until("the apiserver to be alive", async || ask().await.is_ok_and(|answer| answer.status() == 200)).await;
    assert_contains(&get(apiserver, "/readyz").await.text, "[-]kms-providers failed");
    plugin.restart().await;
    apiserver.wait_ready().await;
}

/// Creates a Secret, and returns what etcd holds of it.
async fn write(apiserver: &Apiserver, name: &str) -> EncryptedObject {
    let secret = json!({"metadata": {"name": name}, "stringData": {"token": PASSWORD}});
    apiserver.request(&apiserver.admin_token, "POST", SECRETS, Some(secret)).await.expect(201);
    stored(apiserver, name).await
}

async fn assert_readable(apiserver: &Apiserver, name: &str) {
    let secret = get(apiserver, &format!("{SECRETS}/{name}")).await.expect(200);
    assert_eq!(secret["data"]["token"], BASE64_STANDARD.encode(PASSWORD));
}

async fn get(apiserver: &Apiserver, path: &str) -> Answer {
    apiserver.request(&apiserver.admin_token, "GET", path, None).await
}

async fn stored(apiserver: &Apiserver, name: &str) -> EncryptedObject {
    let found = etcd(apiserver, "range", name, json!({})).await;
    let bytes = BASE64_STANDARD.decode(found["kvs"][0]["value"].as_str().unwrap()).unwrap();
    let text = String::from_utf8_lossy(&bytes);
    assert!(!text.contains(PASSWORD) && !text.contains(&BASE64_STANDARD.encode(PASSWORD)), "{text}");
    EncryptedObject::decode(bytes.strip_prefix(PREFIX).unwrap_or_else(|| panic!("not encrypted: {text}"))).unwrap()
}

async fn store(apiserver: &Apiserver, name: &str, object: &EncryptedObject) {
    let value = BASE64_STANDARD.encode([PREFIX, &object.encode_to_vec()].concat());
    etcd(apiserver, "put", name, json!({"value": value})).await;
}

async fn etcd(apiserver: &Apiserver, verb: &str, name: &str, mut body: Value) -> Value {
    body["key"] = BASE64_STANDARD.encode(format!("/registry/secrets/kube-system/{name}")).into();
    Answer::to(apiserver.http.post(format!("{}/v3/kv/{verb}", apiserver.etcd.url)).json(&body)).await.expect(200)
}
