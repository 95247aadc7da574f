//! What a Secret asks for, and the patch that fills it. Everything in a Secret but its name is a tenant's input.

use std::sync::Arc;

use base64::prelude::*;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::{Value, json};
use zeroize::Zeroizing;

use crate::{
    support::{clock, text::quoted},
    tokens::jws::unverified_claims,
};

pub const SELECTOR: &str = "brevet.dev/token=true";
const CLUSTER: &str = "brevet.dev/cluster";
const KEY: &str = "brevet.dev/key";
const ISSUED_FOR: &str = "brevet.dev/issued-for";

/// The little that is kept of a Secret. Its other keys are dropped at once.
pub struct Snapshot {
    pub version: String,
    /// Or why the Secret cannot be filled as it stands.
    pub order: Result<Order, String>,
    /// The token in it, if that claims to be Brevet's answer to this very order. Anything else, such as the static
    /// token that it is about to replace, is never sent anywhere.
    pub token: Option<Arc<Token>>,
    pub is_karmadas: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Order {
    pub target: String,
    key: String,
}

pub struct Token {
    pub text: Zeroizing<String>,
    /// Unverified, until the server has said that the token works.
    pub claims: Claims,
}

#[derive(Deserialize)]
pub struct Claims {
    pub sub: String,
    pub jti: String,
    pub iat: i64,
    pub exp: i64,
    brevet: Pair,
}

#[derive(Deserialize)]
struct Pair {
    namespace: String,
    secret: String,
}

impl Snapshot {
    pub fn of(secret: &Secret) -> Self {
        let order = Order::of(secret);
        let owned_by_cluster =
            secret.owner_references().iter().any(|owner| owner.api_version.starts_with("cluster.karmada.io/"));
        Self {
            version: secret.resource_version().unwrap_or_default(),
            token: order.as_ref().ok().and_then(|order| order.token_in(secret)).map(Arc::new),
            order,
            is_karmadas: owned_by_cluster || secret.metadata.namespace.as_deref() == Some("karmada-cluster"),
        }
    }

    /// Whether the two differ only in what is none of the projector's business.
    pub fn is_like(&self, other: &Self) -> bool {
        self.order == other.order
            && self.token.as_ref().map(|token| &token.text) == other.token.as_ref().map(|token| &token.text)
    }
}

impl Order {
    /// A JSON merge patch that applies to this `version` alone. So it cannot reach a Secret that has lost its label or
    /// been made anew, nor undo another replica's write.
    pub fn patch(&self, version: &str, token: &Token) -> Value {
        let annotations = json!({
            ISSUED_FOR: self.target,
            "brevet.dev/expires": clock::rfc3339(token.claims.exp),
            "brevet.dev/token-id": token.claims.jti,
            "brevet.dev/username": token.claims.sub,
        });
        json!({
            "metadata": {"resourceVersion": version, "annotations": annotations},
            "data": {&self.key: BASE64_STANDARD.encode(&token.text)},
        })
    }

    fn of(secret: &Secret) -> Result<Self, String> {
        if secret.immutable == Some(true) {
            return Err("the Secret is immutable: make it again without `immutable: true`".to_owned());
        }
        if secret.type_.as_deref() == Some("kubernetes.io/service-account-token") {
            return Err("Kubernetes owns the token in a service account's Secret: label an Opaque Secret".to_owned());
        }
        let key = annotation(secret, KEY)?.unwrap_or("token");
        if key == "caBundle" || key == "." || key.starts_with("..") {
            return Err(format!("{KEY} is {}, which cannot hold a token: name another key", quoted(key)));
        }
        // The pair comes from where the Secret is, which Kubernetes has authorized. Its author adds a cluster at most.
        let pair = format!("{}/{}", secret.namespace().unwrap_or_default(), secret.name_any());
        let target = annotation(secret, CLUSTER)?.map_or_else(|| pair.clone(), |cluster| format!("{pair}@{cluster}"));
        Ok(Self { target, key: key.to_owned() })
    }

    fn token_in(&self, secret: &Secret) -> Option<Token> {
        let token = Token::parse(str::from_utf8(&secret.data.as_ref()?.get(&self.key)?.0).ok()?)?;
        let Pair { namespace, secret: name } = &token.claims.brevet;
        let is_for_here = secret.metadata.namespace.as_ref() == Some(namespace) && secret.name_any() == *name;
        (is_for_here && secret.annotations().get(ISSUED_FOR) == Some(&self.target)).then_some(token)
    }
}

impl Token {
    pub fn parse(text: &str) -> Option<Self> {
        // Past the first bound the server would refuse to judge it, and past the second it would not fit in a header.
        if text.len() > 32 << 10 || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return None;
        }
        let claims = unverified_claims(text)?;
        Some(Self { text: Zeroizing::new(text.to_owned()), claims })
    }

    /// Somebody's message without this token in it: an apiserver or a webhook may quote the patch that it refuses.
    pub fn withheld_from(&self, message: &str) -> String {
        message.replace(self.text.as_str(), "(the token)").replace(&BASE64_STANDARD.encode(&self.text), "(the token)")
    }
}

/// A value that is one plain word, and so cannot add a `/` or an `@` to the target. A blank one counts as unset.
fn annotation<'a>(secret: &'a Secret, name: &str) -> Result<Option<&'a str>, String> {
    let Some(value) = secret.annotations().get(name).map(|value| value.trim()).filter(|value| !value.is_empty()) else {
        return Ok(None);
    };
    if value.len() > 253 || !value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)) {
        return Err(format!("{name} is {}: use up to 253 letters, digits, '-', '_' and '.'", quoted(value)));
    }
    Ok(Some(value))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn token_for(namespace: &str) -> String {
        let claims =
            json!({"sub": "u", "jti": "1", "iat": 0, "exp": 9, "brevet": {"namespace": namespace, "secret": "db"}});
        format!("e30.{}.c2ln", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()))
    }

    fn snapshot(annotations: Value, token: &str) -> Snapshot {
        let metadata = json!({"namespace": "team-a", "name": "db", "annotations": annotations});
        let secret = json!({"metadata": metadata, "data": {"token": BASE64_STANDARD.encode(token)}});
        Snapshot::of(&serde_json::from_value(secret).unwrap())
    }

    #[test]
    fn no_annotation_can_change_the_namespace_or_the_name_in_the_target() {
        let order = snapshot(json!({ISSUED_FOR: "team-b/db", CLUSTER: " west\n"}), "").order;
        assert_eq!(order.unwrap().target, "team-a/db@west");
        for cluster in ["x/team-b", "a@b", "a&audience=team-b", "*"] {
            assert!(snapshot(json!({CLUSTER: cluster}), "").order.is_err(), "{cluster}");
        }
    }

    #[test]
    fn keys_that_cannot_hold_a_token_are_refused() {
        for key in ["caBundle", "..data", "a/b"] {
            assert!(snapshot(json!({KEY: key}), "").order.is_err(), "{key}");
        }
    }

    #[test]
    fn only_a_token_that_answers_this_order_is_a_candidate() {
        let filled = json!({ISSUED_FOR: "team-a/db"});
        assert!(snapshot(filled.clone(), &token_for("team-a")).token.is_some());
        for other in [token_for("team-b"), token_for("team-a") + "\n", "static".to_owned()] {
            assert!(snapshot(filled.clone(), &other).token.is_none(), "{other}");
        }
        assert!(snapshot(json!({ISSUED_FOR: "team-a/db", CLUSTER: "west"}), &token_for("team-a")).token.is_none());
    }

    #[test]
    fn a_refusal_that_quotes_the_patch_does_not_leak_the_token() {
        let token = Token::parse(&token_for("team-a")).unwrap();
        let patch = snapshot(json!({}), "").order.unwrap().patch("1", &token);
        assert!(token.withheld_from(&patch.to_string()).contains(r#""token":"(the token)""#));
    }
}
