//! Runs a pod's containers as processes. Mount paths become folders and ports become free ones on loopback; nothing
//! else in their arguments, environment and files is changed.

use std::{collections::HashMap, fs, process::Command};

use base64::prelude::*;
use regex::{Captures, Regex};
use serde_json::{Value, json};

use super::chart::{NAMESPACE, Objects, items, text};
use crate::harness::{Answer, Apiserver, Folder, Process, brevet, free_port, http_client, until};

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

pub struct Node<'a> {
    pub objects: &'a Objects,
    /// Gives out service-account tokens. Without it, a pod that wants one fails the test.
    pub cluster: Option<&'a Apiserver>,
    /// Holds the persistent volumes.
    pub disk: &'a Folder,
    /// Where port 8443 of the next pod is to be.
    pub api_port: Option<u16>,
}

pub struct Pod {
    containers: Vec<Container>,
    ports: HashMap<u64, u16>,
    folder: Folder,
}

pub struct Container {
    spec: Value,
    pub args: Vec<String>,
    env: Vec<(String, String)>,
    pub process: Option<Process>,
}

impl Node<'_> {
    /// Lays out the pod's files, and starts nothing.
    pub async fn admit(&self, spec: &Value) -> Pod {
        let ports = [(8443, self.api_port.unwrap_or_else(free_port)), (9090, free_port()), (9091, free_port())];
        let mut pod = Pod { containers: Vec::new(), ports: ports.into(), folder: Folder::default() };
        for container in items(&spec["initContainers"]).iter().chain(items(&spec["containers"])) {
            pod.containers.push(self.container(&pod, spec, container).await);
        }
        pod
    }

    async fn container(&self, pod: &Pod, spec: &Value, container: &Value) -> Container {
        let own = |name: &str| pod.folder.path(&format!("{}/{name}", text(&container["name"])));
        let (mut mounts, mut files, mut env) = (Vec::new(), Vec::new(), Vec::new());
        for mount in items(&container["volumeMounts"]) {
            assert!(mount["subPath"].is_null(), "a subPath never sees a change");
            let volume = items(&spec["volumes"]).iter().find(|volume| volume["name"] == mount["name"]).unwrap();
            let folder = match volume["persistentVolumeClaim"]["claimName"].as_str() {
                Some(claim) => self.disk.path(claim),
                None if volume["emptyDir"].is_object() => pod.folder.path(&format!("empty/{}", text(&mount["name"]))),
                None => own(text(&mount["name"])),
            };
            fs::create_dir_all(&folder).unwrap();
            let content = self.content(spec, volume).await.into_iter();
            files.extend(content.map(|(name, text)| (format!("{folder}/{name}"), text, volume.get("configMap"))));
            mounts.push((text(&mount["mountPath"]).to_owned(), folder));
        }
        if spec["automountServiceAccountToken"] == true {
            let (cluster, token) = (self.cluster.unwrap(), self.token(spec, json!({})).await);
            fs::create_dir_all(own("account")).unwrap();
            // The binary looks for the account at a fixed path, so it is given the same token in a kubeconfig.
            env.push(("KUBECONFIG".to_owned(), cluster.kubeconfig(json!({"token": token}))));
            files.extend([
                (own("account/token"), token, None),
                (own("account/ca.crt"), cluster.ca.cert_pem.clone(), None),
            ]);
            mounts.push((SERVICE_ACCOUNT.to_owned(), own("account")));
        }

        let rewrite = pod.rewriter(mounts);
        for (path, content, config_map) in files {
            fs::write(path, if config_map.is_some() { rewrite(&content) } else { content }).unwrap();
        }
        for variable in items(&container["env"]) {
            let from = &variable["valueFrom"]["secretKeyRef"];
            let value = variable["value"].as_str().map(&rewrite);
            let value = value.unwrap_or_else(|| self.data("Secret", &from["name"])[text(&from["key"])].clone());
            env.push((text(&variable["name"]).to_owned(), value));
        }
        let args = items(&container["args"]).iter().map(|arg| rewrite(text(arg))).collect();
        Container { spec: container.clone(), args, env, process: None }
    }

    async fn content(&self, spec: &Value, volume: &Value) -> HashMap<String, String> {
        if let Some(wanted) = volume["projected"]["sources"][0].get("serviceAccountToken") {
            let request = json!({"audiences": [wanted["audience"]], "expirationSeconds": wanted["expirationSeconds"]});
            return [(text(&wanted["path"]).to_owned(), self.token(spec, request).await)].into();
        }
        let exists = |name: &Value| self.objects.all("ConfigMap").iter().any(|it| it["metadata"]["name"] == *name);
        let (data, chosen) = match (volume.get("secret"), volume.get("configMap")) {
            (Some(source), _) => (self.data("Secret", &source["secretName"]), items(&source["items"])),
            (_, Some(source)) if source["optional"] == true && !exists(&source["name"]) => return HashMap::new(),
            (_, Some(source)) => (self.data("ConfigMap", &source["name"]), items(&source["items"])),
            _ => return HashMap::new(),
        };
        let file = |item: &Value| (text(&item["path"]).to_owned(), data[text(&item["key"])].clone());
        if chosen.is_empty() { data.clone() } else { chosen.iter().map(file).collect() }
    }

    fn data(&self, kind: &str, name: &Value) -> HashMap<String, String> {
        let decode = |value: &str| match kind {
            "Secret" => String::from_utf8(BASE64_STANDARD.decode(value).unwrap()).unwrap(),
            _ => value.to_owned(),
        };
        let data = self.objects.get(kind, text(name))["data"].as_object().unwrap();
        data.iter().map(|(key, value)| (key.clone(), decode(text(value)))).collect()
    }

    async fn token(&self, spec: &Value, request: Value) -> String {
        service_account_token(self.cluster.unwrap(), text(&spec["serviceAccountName"]), request).await
    }
}

pub async fn service_account_token(cluster: &Apiserver, account: &str, request: Value) -> String {
    let path = format!("/api/v1/namespaces/{NAMESPACE}/serviceaccounts/{account}/token");
    let answer = cluster.request(&cluster.admin_token, "POST", &path, Some(json!({"spec": request}))).await;
    text(&answer.expect(201)["status"]["token"]).to_owned()
}

impl Pod {
    pub fn port(&self, inside: u64) -> u16 {
        self.ports[&inside]
    }

    /// Where a container's `<volume>/<file>` is.
    pub fn path(&self, container: &str, file: &str) -> String {
        self.folder.path(&format!("{container}/{file}"))
    }

    pub fn container(&mut self, name: &str) -> &mut Container {
        self.containers.iter_mut().find(|container| container.spec["name"] == name).unwrap()
    }

    /// Takes a container out of the pod, for the test to run in a way of its own.
    pub fn remove(&mut self, name: &str) -> Container {
        self.containers.remove(self.containers.iter().position(|container| container.spec["name"] == name).unwrap())
    }

    /// Starts the containers that are due to start, and says whether the pod is ready. Unlike a kubelet it restarts
    /// nothing: a container that ends fails the test.
    pub async fn tend(&mut self) -> bool {
        for index in 0..self.containers.len() {
            let container = &mut self.containers[index];
            let mut command = container.command(&container.args);
            let process = container.process.get_or_insert_with(|| Process::spawn(&mut command));
            assert!(process.is_running(), "the container {} has ended", container.spec["name"]);
            if !self.passes(&self.containers[index].spec["startupProbe"]).await {
                return false;
            }
        }
        for probe in self.containers.iter().flat_map(|it| [&it.spec["livenessProbe"], &it.spec["readinessProbe"]]) {
            if !self.passes(probe).await {
                return false;
            }
        }
        true
    }

    pub async fn start(&mut self) {
        until("a pod to be ready", async || self.tend().await).await;
    }

    /// As when its node loses power: the processes end, and its emptyDirs are emptied.
    pub fn stop(&mut self) {
        self.containers.iter_mut().for_each(|container| container.process = None);
        for volume in fs::read_dir(self.folder.path("empty")).unwrap().map(|entry| entry.unwrap().path()) {
            fs::remove_dir_all(&volume).unwrap();
            fs::create_dir(volume).unwrap();
        }
    }

    /// What Prometheus would get from the ports whose name ends in `ops`.
    pub async fn metrics(&self) -> Vec<String> {
        let ports = self.containers.iter().flat_map(|container| items(&container.spec["ports"]));
        let mut pages = Vec::new();
        for port in ports.filter(|port| text(&port["name"]).ends_with("ops")) {
            pages.push(self.get(&port["containerPort"], "/metrics").await.unwrap().text);
        }
        pages
    }

    async fn passes(&self, probe: &Value) -> bool {
        let Some(request) = probe.get("httpGet") else { return true };
        self.get(&request["port"], text(&request["path"])).await.is_ok_and(|answer| answer.status == 200)
    }

    async fn get(&self, port: &Value, path: &str) -> reqwest::Result<Answer> {
        let url = format!("http://127.0.0.1:{}{path}", self.port(port.as_u64().unwrap()));
        Answer::try_to(http_client(None).build().unwrap().get(url)).await
    }

    fn rewriter(&self, mounts: Vec<(String, String)>) -> impl Fn(&str) -> String {
        let addresses = self.ports.iter().flat_map(|(inside, outside)| {
            ["[::]", "127.0.0.1"].map(|host| (format!("{host}:{inside}"), format!("127.0.0.1:{outside}")))
        });
        let changes: HashMap<_, _> = mounts.into_iter().chain(addresses).collect();
        let words: Vec<_> = changes.keys().map(|word| regex::escape(word)).collect();
        let pattern = Regex::new(&format!("({})([^-a-z0-9]|$)", words.join("|"))).unwrap();
        move |text| {
            let text = pattern.replace_all(text, |found: &Captures| format!("{}{}", changes[&found[1]], &found[2]));
            assert!(!text.contains("0.0.0.0"), "no probe would reach this in an IPv6-only pod: {text}");
            assert!(!text.contains("[::]"), "this would listen beyond loopback: {text}");
            text.into_owned()
        }
    }
}

impl Container {
    /// `kubectl exec … -- brevet <words>`.
    pub fn command(&self, words: &[impl AsRef<std::ffi::OsStr>]) -> Command {
        let mut command = brevet();
        command.args(words).envs(self.env.clone());
        command
    }
}
