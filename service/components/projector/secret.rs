//! What a Secret asks for, and the patch that fills it. Everything in a Secret but its name is a tenant's input.

use std::sync::Arc;

use base64::prelude::*;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::{Value, json};
use zeroize::Zeroizing;

use crate::domain::{
    text::quoted,
    time::rfc3339,
    tokens::{self, jws::unverified_claims},
};

pub const SELECTOR: &str = "brevet.dev/token=true";
const CLUSTER: &str = "brevet.dev/cluster";
const KEY: &str = "brevet.dev/key";
const ISSUED_FOR: &str = "brevet.dev/issued-for";

/// The parts of a Secret that the projector needs. Its other keys are dropped at once.
pub struct ObservedSecret {
    pub version: String,
    /// What the Secret asks for, or why it cannot be filled as it stands.
    pub spec: Result<TokenSpec, String>,
    /// The token in it, if it claims to be a Brevet token for exactly this target. Anything else, such as the static
    /// token that it is about to replace, is never sent anywhere.
    pub token: Option<Arc<Token>>,
    pub is_read_by_karmada: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TokenSpec {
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
    brevet: ClaimedTarget,
}

#[derive(Deserialize)]
struct ClaimedTarget {
    namespace: String,
    secret: String,
}

impl ObservedSecret {
    pub fn of(secret: &Secret) -> Self {
        let spec = TokenSpec::of(secret);
        let owned_by_cluster =
            secret.owner_references().iter().any(|owner| owner.api_version.starts_with("cluster.karmada.io/"));
        Self {
            version: secret.resource_version().unwrap_or_default(),
            token: spec.as_ref().ok().and_then(|spec| spec.token_in(secret)).map(Arc::new),
            spec,
            is_read_by_karmada: owned_by_cluster || secret.metadata.namespace.as_deref() == Some("karmada-cluster"),
        }
    }

    /// Whether the two versions agree in all that the projector acts on.
    pub fn has_same_spec_and_token(&self, other: &Self) -> bool {
        self.spec == other.spec
            && self.token.as_ref().map(|token| &token.text) == other.token.as_ref().map(|token| &token.text)
    }
}

impl TokenSpec {
    /// A JSON merge patch that applies to this `version` alone. So it cannot reach a Secret that has lost its label or
    /// been made anew, nor undo another replica's write.
    pub fn patch(&self, version: &str, token: &Token) -> Value {
        let annotations = json!({
            ISSUED_FOR: self.target,
            "brevet.dev/expires": rfc3339(token.claims.exp),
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
        // The target's namespace and name are the Secret's own, which Kubernetes has authorized. The Secret's author
        // can only add a cluster.
        let pair = format!("{}/{}", secret.namespace().unwrap_or_default(), secret.name_any());
        let target = annotation(secret, CLUSTER)?.map_or_else(|| pair.clone(), |cluster| format!("{pair}@{cluster}"));
        Ok(Self { target, key: key.to_owned() })
    }

    fn token_in(&self, secret: &Secret) -> Option<Token> {
        let token = Token::parse(str::from_utf8(&secret.data.as_ref()?.get(&self.key)?.0).ok()?)?;
        let ClaimedTarget { namespace, secret: name } = &token.claims.brevet;
        let is_for_here = secret.metadata.namespace.as_ref() == Some(namespace) && secret.name_any() == *name;
        (is_for_here && secret.annotations().get(ISSUED_FOR) == Some(&self.target)).then_some(token)
    }
}

impl Token {
    pub fn parse(text: &str) -> Option<Self> {
        // The server would refuse to introspect a longer token, and other characters cannot go in a header.
        if text.len() > tokens::LARGEST || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return None;
        }
        let claims = unverified_claims(text)?;
        Some(Self { text: Zeroizing::new(text.to_owned()), claims })
    }

    /// Removes this token from a message: an apiserver or a webhook may quote the patch that it refuses.
    pub fn redact_from(&self, message: &str) -> String {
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

    fn observed(annotations: Value, token: &str) -> ObservedSecret {
        let metadata = json!({"namespace": "team-a", "name": "db", "annotations": annotations});
        let secret = json!({"metadata": metadata, "data": {"token": BASE64_STANDARD.encode(token)}});
        ObservedSecret::of(&serde_json::from_value(secret).unwrap())
    }

    #[test]
    fn no_annotation_can_change_the_namespace_or_the_name_in_the_target() {
        let spec = observed(json!({ISSUED_FOR: "team-b/db", CLUSTER: " west\n"}), "").spec;
        assert_eq!(spec.unwrap().target, "team-a/db@west");
        for cluster in ["x/team-b", "a@b", "a&audience=team-b", "*"] {
            assert!(observed(json!({CLUSTER: cluster}), "").spec.is_err(), "{cluster}");
        }
    }

    #[test]
    fn keys_that_cannot_hold_a_token_are_refused() {
        for key in ["caBundle", "..data", "a/b"] {
            assert!(observed(json!({KEY: key}), "").spec.is_err(), "{key}");
        }
    }

    #[test]
    fn only_a_token_issued_for_this_secret_can_be_adopted() {
        let filled = json!({ISSUED_FOR: "team-a/db"});
        assert!(observed(filled.clone(), &token_for("team-a")).token.is_some());
        for other in [token_for("team-b"), token_for("team-a") + "\n", "static".to_owned()] {
            assert!(observed(filled.clone(), &other).token.is_none(), "{other}");
        }
        assert!(observed(json!({ISSUED_FOR: "team-a/db", CLUSTER: "west"}), &token_for("team-a")).token.is_none());
    }

    #[test]
    fn a_refusal_that_quotes_the_patch_does_not_leak_the_token() {
        let token = Token::parse(&token_for("team-a")).unwrap();
        let patch = observed(json!({}), "").spec.unwrap().patch("1", &token);
        assert!(token.redact_from(&patch.to_string()).contains(r#""token":"(the token)""#));
    }
}
