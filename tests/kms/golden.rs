//! Ciphertext that release 0.1 wrote. It is in people's etcd and databases for good, so every release must open it
//! and give its key the same id. Add to `golden.json` when a format is added; never change what is there.
//! Its `backup` is a transit key that was made for this test alone.

use base64::prelude::*;
use brevet::infra::seal::{self, Purpose, Sealed, kms_v2::EncryptResponse};
use serde_json::{Value, json};

use super::rig::{BackEnd, Holder, Kind};

const KEY: [u8; 32] = *b"a seal key that protects nothing";
const SECRET: &[u8; 32] = b"the secret that must come back..";

for_each_back_end!(what_an_earlier_release_sealed_still_opens);

async fn what_an_earlier_release_sealed_still_opens(kind: Kind) {
    let golden: Value = serde_json::from_str(include_str!("golden.json")).unwrap();
    let back_end = BackEnd::with_key(kind, KEY).await;
    let entry = &golden[back_end.seal().as_object().unwrap().keys().next().unwrap()];
    if let Holder::Vault(vault) = &back_end.holder {
        vault.write("transit/restore/brevet", json!({"backup": entry["backup"], "force": true})).await;
    }
    let key_id = entry["keyId"].as_str().unwrap().to_owned();
    let ciphertext_for = |purpose: &str| BASE64_STANDARD.decode(entry[purpose].as_str().unwrap()).unwrap();

    let plugin = back_end.plugin().await;
    assert_eq!(plugin.key_id().await, key_id);
    let stored = EncryptResponse { ciphertext: ciphertext_for("kubernetes"), key_id, ..Default::default() };
    assert_eq!(plugin.decrypt(&stored).await.unwrap(), SECRET);

    // SoftHSM finds its token through the environment, which a test cannot set for itself.
    if kind != Kind::Hsm {
        let seal = seal::load_file(back_end.config().as_ref()).unwrap().open().unwrap();
        let sealed = Sealed { key_id: stored.key_id, ciphertext: ciphertext_for("signingKeys") };
        assert_eq!(*seal.unseal(Purpose::SigningKeys, &sealed).await.unwrap(), SECRET);
    }
}
