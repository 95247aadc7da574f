//! The recipes for CI jobs, run from their page against a real apiserver. Only GitHub and GitLab are stand-ins.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Page, as_reader};
use crate::harness::{Apiserver, Folder, Idp, Output, Process, assert_contains, free_port, run, runner::Runner, tool};

const MANIFEST: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: shop}}";

/// Brevet and a cluster, set up by the page's commands.
struct Site {
    folder: Folder,
    url: String,
    cluster: Apiserver,
    _server: Process,
}

impl Site {
    async fn new(page: &Page, preset: &str, idp: &Idp) -> Self {
        let (folder, port) = (Folder::default(), free_port());
        let url = format!("http://127.0.0.1:{port}");
        let shell = async |script: String| run(as_reader("sh", &folder).args(["-ec", &script])).await.ok();
        let init = page.block_with(&format!("init --idp {preset}")).trim().replace("https://sts.example.com", &url);
        shell(format!("{init} --idp-issuer {}", idp.url)).await;
        let mut server =
            Process::spawn(as_reader("sh", &folder).args(["-c", "exec brevet serve --config brevet.yaml"]));
        server.logged(" ready ").await;
        assert!(server.is_running());
        let setup = page.block_with("brevet setup").trim();
        shell(format!("{setup} --mount-path {}", folder.path("brevet-prod/mounted"))).await;
        let flags = Vec::from_iter(folder.read("brevet-prod/apiserver.flags").lines().map(str::to_owned));
        let cluster = Apiserver::start(&flags).await;
        cluster.admin(&["create", "namespace", "team-a"]).await;
        // There is no controller here to gather the rules of `edit`.
        let rules = json!({"rules": [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "create"]}]});
        cluster.admin(&["patch", "clusterrole", "edit", "--patch", &rules.to_string()]).await;
        cluster.apply(&folder.read("brevet-prod/rbac.yaml")).await;
        folder.write("cluster-ca.crt", &cluster.ca.cert_pem);
        folder.write("deploy/shop.yaml", MANIFEST);
        Self { folder, url, cluster, _server: server }
    }

    /// Runs a job's script, with our addresses in place of the page's.
    async fn job(&self, variables: &Value, script: &[&str], given: &[(&str, &str)]) -> Output {
        let mut variables: BTreeMap<String, String> = serde_json::from_value(variables.clone()).unwrap();
        variables.get_mut("BREVET_SERVER").unwrap().clone_from(&self.url);
        variables.get_mut("APISERVER").unwrap().clone_from(&self.cluster.url);
        let mut shell = as_reader("sh", &self.folder);
        shell.env_remove("KUBECONFIG").envs(variables).envs(given.iter().copied());
        run(shell.args(["-ec", &script.join("\n")])).await
    }
}

fn texts(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().filter_map(|step| step.as_str().or(step["run"].as_str())).collect()
}

#[tokio::test]
#[ignore = "needs actionlint: tests/run"]
async fn the_workflow_passes_actionlint() {
    let (page, folder) = (Page::read("docs/pipelines.md"), Folder::default());
    let workflow = page.block_with("id-token: write");
    run(tool("actionlint").arg(folder.write("deploy.yaml", workflow))).await.ok();
    let misspelt = folder.write("deploy.yaml", workflow.replace("id-token", "id-tokens"));
    assert_contains(&run(tool("actionlint").arg(misspelt)).await.stdout, "id-tokens");
}

#[tokio::test]
#[ignore = "needs kube-apiserver and kubectl: tests/run"]
async fn a_github_job_deploys_with_single_use_jwts_and_a_strangers_does_not() {
    let (page, idp) = (Page::read("docs/pipelines.md"), Idp::start().await);
    let site = Site::new(&page, "github", &idp).await;
    let workflow: Value = serde_saphyr::from_str(page.block_with("id-token: write")).unwrap();
    let script = texts(&workflow["jobs"]["deploy"]["steps"]);
    // The first step installs the release's archive.
    let archive = site.folder.path("brevet.tar");
    site.folder.write("archive/brevet", format!("#!/bin/sh\nexec {} \"$@\"\n", env!("CARGO_BIN_EXE_brevet")));
    run(tool("tar").args(["-czf", &archive, "--mode=755", "-C", &site.folder.path("archive"), "brevet"])).await.ok();

    let job = async |owner: &str| {
        let claims = json!({
            "repository_owner_id": owner, "repository": "example/shop", "ref": "refs/heads/main", "event_name": "push",
        });
        let runner = Runner::start(idp.claims(claims)).await;
        let (archive, temporary, path) = (format!("file://{archive}"), site.folder.path(""), site.folder.path("path"));
        let given = [("BREVET_ARCHIVE", &*archive), ("RUNNER_TEMP", &temporary), ("GITHUB_PATH", &path)];
        site.job(&workflow["env"], &script, &[&given[..], &runner.variables()].concat()).await
    };
    assert_contains(&job("666").await.failed(), "Brevet refused the target");
    assert_contains(&job("4711").await.ok(), "configmap/shop created");
    assert!(std::path::Path::new(site.folder.read("path").lines().last().unwrap()).join("brevet").is_file());
}

#[tokio::test]
#[ignore = "needs kube-apiserver and kubectl: tests/run"]
async fn a_gitlab_job_deploys_only_from_a_protected_branch() {
    let (page, idp) = (Page::read("docs/pipelines.md"), Idp::start().await);
    let site = Site::new(&page, "gitlab", &idp).await;
    let pipeline: Value = serde_saphyr::from_str(page.block_with("id_tokens:")).unwrap();
    let deploy = &pipeline["deploy"];
    let (variable, asked) = deploy["id_tokens"].as_object().unwrap().iter().next().unwrap();
    let job = async |is_protected: &str| {
        let jwt = idp.jwt(json!({
            "aud": asked["aud"], "namespace_id": "4711", "project_path": "example/shop",
            "ref_path": "refs/heads/main", "ref_protected": is_protected,
        }));
        site.job(&deploy["variables"], &texts(&deploy["script"]), &[(variable, &jwt)]).await
    };
    assert_contains(&job("false").await.failed(), "Brevet refused the target");
    assert_contains(&job("true").await.ok(), "configmap/shop created");
}
