//! Reading and changing the objects of one cluster. Every change is safe to make twice.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use http::{Method, StatusCode};
use serde_json::{Value, json};

use super::objects::{Kind, NAMESPACE, Name, POD, SECRET, items, text};
use crate::{
    cli::kube_api::{Api, FULL_OBJECTS, METADATA_ONLY, Reply},
    domain::certificates::bundle,
    infra::kubernetes,
};

const JSON: &str = "application/json";

#[derive(Clone)]
pub struct Apiserver {
    /// What messages call it, such as "the member".
    pub role: &'static str,
    pub api: Api,
    /// The same server with no credential, for trying a token there.
    pub anonymous: Result<Api, String>,
    /// The CA that its kubeconfig names, in PEM.
    pub ca: Option<String>,
}

impl Apiserver {
    /// Reads the kubeconfig, and sends nothing yet.
    pub async fn open(role: &'static str, kubeconfig: Option<&Path>, context: Option<&str>) -> Result<Self> {
        let failed = || format!("cannot use the kubeconfig of {role}");
        let config = kubernetes::config_at(kubeconfig, context).await.with_context(failed)?;
        let (ca, anonymous) = (config.root_cert.as_ref().map(bundle::to_pem), Api::without_credentials(config.clone()));
        Ok(Self { role, ca, anonymous, api: Api::new(config).map_err(anyhow::Error::msg).with_context(failed)? })
    }

    /// The cluster's id, as Karmada has it: the uid of the namespace kube-system.
    pub async fn id(&self) -> Result<String> {
        let namespace = self.get(&NAMESPACE.named("kube-system")).await?.unwrap_or_default();
        let id = text(&namespace["metadata"]["uid"]);
        ensure!(!id.is_empty(), "{} at {} does not answer as an apiserver does", self.role, self.api.url);
        Ok(id.to_owned())
    }

    /// A document that is no object, such as `/version`. `None` if there is none.
    pub async fn document(&self, path: &str) -> Result<Option<Value>> {
        self.outcome(self.api.get(path).await, StatusCode::NOT_FOUND, || format!("read {path}"))
    }

    pub async fn get(&self, name: &Name) -> Result<Option<Value>> {
        self.outcome(self.api.get(&name.path()).await, StatusCode::NOT_FOUND, || format!("read {name}"))
    }

    /// `selectors` are query parameters, such as `labelSelector`. Of a Secret, only the metadata is read.
    pub async fn list(&self, kind: Kind, namespace: Option<&str>, selectors: &[(&str, &str)]) -> Result<Vec<Value>> {
        let accept = if kind.1 == SECRET.1 { METADATA_ONLY } else { FULL_OBJECTS };
        let listed = self.api.list(&kind.path(namespace), selectors, accept).await;
        let mut objects = listed.map_err(|why| anyhow!("cannot list {}s in {}: {why}", kind.1, self.role))?;
        objects.retain(Value::is_object);
        for object in &mut objects {
            (object["apiVersion"], object["kind"]) = (kind.0.into(), kind.1.into());
        }
        Ok(objects)
    }

    /// The pods of a Deployment, those that are stopping included.
    pub async fn pods_of(&self, deployment: &Value) -> Result<Vec<Value>> {
        let labels = deployment["spec"]["selector"]["matchLabels"].as_object().into_iter().flatten();
        let selector: Vec<String> = labels.map(|(key, value)| format!("{key}={}", text(value))).collect();
        let name = Name::of(deployment);
        let mut pods = self.list(POD, name.namespace.as_deref(), &[("labelSelector", &selector.join(","))]).await?;
        let is_its_own = |owner: &Value| text(&owner["name"]).rsplit_once('-').is_some_and(|(of, _)| of == name.name);
        pods.retain(|pod| items(&pod["metadata"]["ownerReferences"]).iter().any(is_its_own));
        // An evicted pod stays in the list, but runs nothing.
        pods.retain(|pod| !matches!(text(&pod["status"]["phase"]), "Failed" | "Succeeded"));
        Ok(pods)
    }

    /// Server-side apply: sets the fields that are given, and leaves those that others wrote. A namespace is only
    /// created if it is missing.
    pub async fn apply(&self, objects: &[Value]) -> Result<()> {
        for object in objects {
            let name = Name::of(object);
            if name.kind != NAMESPACE.1 {
                let path = format!("{}?fieldManager=brevet&force=true", name.path());
                self.write(Method::PATCH, &path, "application/apply-patch+yaml", object, &name).await?;
            } else if self.get(&name).await?.is_none() {
                self.create(object).await?;
            }
        }
        Ok(())
    }

    /// Does nothing if the object exists.
    pub async fn create(&self, object: &Value) -> Result<()> {
        let name = Name::of(object);
        let reply = self.api.send(Method::POST, &name.collection(), JSON, Some(object.clone())).await;
        self.outcome(reply, StatusCode::CONFLICT, || format!("create {name}")).map(drop)
    }

    /// Fails if the object has changed since it was read.
    pub async fn replace(&self, object: &Value) -> Result<Value> {
        let name = Name::of(object);
        self.write(Method::PUT, &name.path(), JSON, object, &name).await
    }

    /// A JSON merge patch. `None` if there is no such object.
    pub async fn patch(&self, name: &Name, patch: Value) -> Result<Option<Value>> {
        let reply = self.api.send(Method::PATCH, &name.path(), "application/merge-patch+json", Some(patch)).await;
        self.outcome(reply, StatusCode::NOT_FOUND, || format!("change {name}"))
    }

    /// Does nothing for an object that is gone.
    pub async fn delete(&self, names: &[Name]) -> Result<()> {
        for name in names {
            let reply = self.api.send(Method::DELETE, &name.path(), JSON, None).await;
            self.outcome(reply, StatusCode::NOT_FOUND, || format!("delete {name}"))?;
        }
        Ok(())
    }

    /// Those of these objects that exist.
    pub async fn existing(&self, names: impl IntoIterator<Item = Name>) -> Result<Vec<Name>> {
        let mut found = Vec::new();
        for name in names {
            found.extend(self.get(&name).await?.map(|_| name));
        }
        Ok(found)
    }

    /// A token of a service account, for ten minutes, which is the least that an apiserver gives.
    pub async fn token_of(&self, account: &Name, audience: &str) -> Result<Value> {
        let request = json!({
            "apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest",
            "spec": {"audiences": [audience], "expirationSeconds": 600},
        });
        let reply = self.api.send(Method::POST, &format!("{}/token", account.path()), JSON, Some(request)).await;
        let failed = |why| anyhow!("cannot get a token of {account} in {}: {why}", self.role);
        Ok(reply.and_then(Reply::success).map_err(failed)?["status"]["token"].clone())
    }

    async fn write(&self, method: Method, path: &str, form: &str, object: &Value, name: &Name) -> Result<Value> {
        let reply = self.api.send(method, path, form, Some(object.clone())).await;
        reply.and_then(Reply::success).map_err(|why| anyhow!("cannot write {name} in {}: {why}", self.role))
    }

    /// The body of a success, or `None` for the one other status that the caller expects.
    fn outcome(
        &self,
        reply: Result<Reply, String>,
        expected: StatusCode,
        action: impl FnOnce() -> String,
    ) -> Result<Option<Value>> {
        let body = reply.and_then(|reply| if reply.status == expected { Ok(None) } else { reply.success().map(Some) });
        let is_object = |body: &Option<Value>| body.as_ref().is_none_or(Value::is_object);
        let body = body.and_then(|body| if is_object(&body) { Ok(body) } else { Err("the answer is not JSON".into()) });
        body.map_err(|why| anyhow!("cannot {} in {}: {why}", action(), self.role))
    }
}
