//! The gate in front of a push member whose apiserver does not ask Brevet about tokens.

use std::net::IpAddr;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::*;
use serde_json::{Value, json};
use url::{Host, Url};
use zeroize::Zeroizing;

use super::{
    facts::{Endpoint, Facts, first_container, https_url},
    options::When,
    out,
    pods::{self, BREVET_CA, FILES, FILES_DIGEST},
};
use crate::{
    cli::{
        doctor,
        fleet::{
            karmada::SYSTEM_NAMESPACE,
            objects::{DEPLOYMENT, Kind, Name, SECRET, SERVICE, annotation, secret_text, text},
            wait,
        },
        kube_api::Reply,
        setup,
    },
    infra::clock,
    server::config::callers,
};

const NAME: &str = "brevet-karmada-gate";
const FOLLOWER_TOKEN: &str = "follower.token";
/// On the gate's Secret: the URL that its certificate is for.
const URL: &str = "brevet.dev/gate-url";
/// What gives away a cloud's apiserver, whose flags nobody can set: words in its version, or in its address.
const MANAGED: [(&str, &str); 5] =
    [("-eks-", "EKS"), (".eks.amazonaws.com", "EKS"), ("-gke.", "GKE"), (".azmk8s.io", "AKS"), ("-aliyun.", "ACK")];

pub struct Gate<'a> {
    facts: &'a Facts<'a>,
    /// Why the member needs it.
    pub reason: String,
    image: String,
    service_type: String,
    /// Opens the member's feed. One that is there is kept.
    follower_token: Zeroizing<String>,
}

impl<'a> Gate<'a> {
    /// `is_in_service` says that the member takes Brevet's tokens already.
    pub async fn if_needed(facts: &'a Facts<'a>, is_in_service: bool) -> Result<Option<Self>> {
        let (options, member) = (facts.options, &facts.member);
        let (service, running) = (member.get(&named(SERVICE)).await?, member.get(&named(DEPLOYMENT)).await?);
        let has_gate_flags = options.gate_url.is_some() || options.gate_service.is_some();
        let reason = match options.gate {
            Some(When::Never) if has_gate_flags => bail!("--gate never does not go with --gate-url or --gate-service"),
            Some(When::Never) if service.is_some() => {
                bail!("the member has a gate: to do without it, `brevet leave` first")
            }
            Some(When::Never) => return Ok(None),
            _ if options.gate.is_some() || has_gate_flags => "it was asked for".to_owned(),
            _ if service.is_some() => "the member has one already".to_owned(),
            _ if is_in_service => return Ok(None),
            _ => match why_needed(facts).await? {
                Some(reason) => reason,
                None => return Ok(None),
            },
        };
        ensure!(
            options.member_url.is_none() && options.member_ca_file.is_none(),
            "the member gets a gate, since {reason}. Give its address as --gate-url, or pass --gate never"
        );
        let present_type = service.as_ref().map(|service| text(&service["spec"]["type"]));
        let present =
            member.get(&named(SECRET)).await?.or_else(|| options.out.as_ref().and_then(|_| out::earlier_secret(facts)));
        let follower_token =
            present.and_then(|secret| secret_text(&secret, FOLLOWER_TOKEN)).map_or_else(callers::new_token, Ok)?;
        Ok(Some(Self {
            follower_token,
            facts,
            reason,
            image: facts.image(running.as_ref().and_then(|running| first_container(running)["image"].as_str()))?,
            service_type: options.gate_service.as_deref().or(present_type).unwrap_or("LoadBalancer").to_owned(),
        }))
    }

    /// For the member's `followerTokenHashes`.
    pub fn follower_token_hash(&self) -> String {
        callers::hash_of(&self.follower_token)
    }

    /// What does not depend on the gate's address.
    pub fn account_and_service(&self) -> Vec<Value> {
        let ports = json!([{"name": "https", "port": 443, "targetPort": 8443}]);
        let spec = json!({"type": self.service_type, "selector": {"app": NAME}, "ports": ports});
        let account = setup::documents::account(SYSTEM_NAMESPACE, NAME, NAME, setup::gate::rules());
        self.facts.owned(account.into_iter().chain([named(SERVICE).with(json!({"spec": spec}))]))
    }

    pub fn names(&self) -> Vec<Name> {
        self.account_and_service().iter().map(Name::of).chain([named(SECRET), named(DEPLOYMENT)]).collect()
    }

    pub async fn deploy(&self) -> Result<()> {
        let Facts { member, timeout, .. } = self.facts;
        member.apply(&self.account_and_service()).await?;
        let url = wait::until(*timeout, async || self.url().await).await?;
        let secret = self.secret(&url, member.get(&named(SECRET)).await?)?;
        member.apply(&[secret.clone(), self.deployment(&secret)]).await?;
        wait::rolled_out(member, &named(DEPLOYMENT), *timeout).await
    }

    /// The gate's Secret in the member, if it has one.
    pub async fn present_secret(&self) -> Result<Option<Value>> {
        self.facts.member.get(&named(SECRET)).await
    }

    pub async fn url(&self) -> Result<String> {
        if let Some(url) = &self.facts.options.gate_url {
            return https_url(url).context("cannot use --gate-url");
        }
        if let Some(url) = self.present_secret().await?.as_ref().and_then(|secret| annotation(secret, URL)) {
            return https_url(url);
        }
        let service = self.facts.member.get(&named(SERVICE)).await?.unwrap_or_default();
        let outside = &service["status"]["loadBalancer"]["ingress"][0];
        let address = match self.service_type.as_str() {
            "ClusterIP" => service["spec"]["clusterIP"].as_str(),
            _ => outside["hostname"].as_str().or(outside["ip"].as_str()),
        };
        let address = address.context(
            "the gate's Service has no address. If the member has no load balancers, route to the Service yourself, \
             and pass --gate-service ClusterIP with --gate-url",
        )?;
        let is_ipv6 = address.parse::<IpAddr>().is_ok_and(|ip| ip.is_ipv6());
        https_url(&if is_ipv6 { format!("https://[{address}]") } else { format!("https://{address}") })
    }

    /// The gate's certificate is its own CA, and only Karmada trusts it. One that is there for the same URL is kept.
    pub fn secret(&self, url: &str, present: Option<Value>) -> Result<Value> {
        let present = present.filter(|secret| annotation(secret, URL) == Some(url));
        let kept = present.and_then(|secret| secret_text(&secret, "tls.crt").zip(secret_text(&secret, "tls.key")));
        let (certificate, key) = match kept {
            Some(pair) => pair,
            None => {
                let host = match Url::parse(url)?.host().context("the gate's URL has no host")? {
                    Host::Ipv6(address) => address.to_string(),
                    host => host.to_string(),
                };
                let pair = rcgen::generate_simple_self_signed([host])?;
                (pair.cert.pem().into(), pair.signing_key.serialize_pem().into())
            }
        };
        let ca = self.facts.brevet_for_pods.ca.as_deref();
        let files = [
            ("tls.crt", Some(certificate.as_str())),
            ("tls.key", Some(key.as_str())),
            (BREVET_CA, ca),
            (FOLLOWER_TOKEN, Some(self.follower_token.as_str())),
        ];
        let mut secret = pods::secret(&named(SECRET), &files);
        secret["metadata"]["annotations"][URL] = url.into();
        Ok(self.facts.owned([secret]).remove(0))
    }

    /// The gate as Karmada reaches it, by its Secret.
    pub fn endpoint(secret: &Value) -> Endpoint {
        let url = annotation(secret, URL).unwrap_or_default().to_owned();
        Endpoint { url, ca: secret_text(secret, "tls.crt").map(|certificate| certificate.to_string()) }
    }

    pub fn deployment(&self, secret: &Value) -> Value {
        let brevet = &self.facts.brevet_for_pods;
        let mut args = vec![
            "gate".to_owned(),
            format!("--server={}", brevet.url),
            format!("--cluster={}", self.facts.name),
            "--listen=[::]:8443".to_owned(),
            "--ops-listen=[::]:9090".to_owned(),
            format!("--tls-cert-file={FILES}/tls.crt"),
            format!("--tls-key-file={FILES}/tls.key"),
            format!("--caller-token-file={FILES}/{FOLLOWER_TOKEN}"),
        ];
        args.extend(brevet.ca.as_ref().map(|_| format!("--ca-file={FILES}/{BREVET_CA}")));
        let container = json!({
            "args": args,
            "ports": [{"name": "api", "containerPort": 8443}, {"name": "ops", "containerPort": 9090}],
            "livenessProbe": {"httpGet": {"path": "/healthz", "port": 9090}, "timeoutSeconds": 5, "failureThreshold": 6},
            "readinessProbe": {"httpGet": {"path": "/readyz", "port": 9090}, "periodSeconds": 3, "timeoutSeconds": 3},
            "lifecycle": {"preStop": {"exec": {"command": ["sleep", "5"]}}},
            "resources": {"requests": {"cpu": "100m", "memory": "64Mi"}, "limits": {"memory": "512Mi"}},
            "volumeMounts": [{"name": "files", "mountPath": FILES, "readOnly": true}],
        });
        let pod = json!({
            "serviceAccountName": NAME,
            "containers": [pods::container("gate", &self.image, container)],
            "volumes": [{"name": "files", "secret": {"secretName": NAME}}],
            "topologySpreadConstraints": [{
                "topologyKey": "kubernetes.io/hostname", "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway",
                "labelSelector": {"matchLabels": {"app": NAME}},
            }],
        });
        let mut deployment = pods::deployment(&named(DEPLOYMENT), 2, pod);
        deployment["spec"]["template"]["metadata"]["annotations"][FILES_DIGEST] = pods::digest_of(secret).into();
        self.facts.owned([deployment]).remove(0)
    }
}

fn named(kind: Kind) -> Name {
    kind.within(SYSTEM_NAMESPACE, NAME)
}

async fn why_needed(facts: &Facts<'_>) -> Result<Option<String>> {
    let version = facts.member.document("/version").await?.unwrap_or_default();
    let marks = format!("{} {}", text(&version["gitVersion"]), facts.member.api.url);
    if let Some((_, cloud)) = MANAGED.iter().find(|(mark, _)| marks.contains(mark)) {
        return Ok(Some(format!("{cloud} takes no token webhook")));
    }
    // Only Brevet has anything to say about a token that claims to be its own. This one has no valid signature.
    let header = json!({"alg": "ES256", "typ": "JWT", "kid": "brevet-join-probe"});
    let claims = json!({"iss": facts.issuer, "brevet": {}, "exp": clock::now() + 60, "jti": fastrand::u64(..)});
    let probe =
        [header.to_string(), claims.to_string(), "none".to_owned()].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part));
    let review = facts.member.api.review("authentication", "TokenReview", json!({"token": probe.join(".")})).await;
    let status = review.and_then(Reply::success).map_err(anyhow::Error::msg);
    let status = status.context("cannot ask the member whether it needs a gate: say so with --gate")?["status"].take();
    Ok((!doctor::shows_a_webhook(status, facts.name))
        .then(|| "its apiserver does not ask Brevet about tokens".to_owned()))
}
