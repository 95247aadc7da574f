//! The patch for karmada-operator, with its sidecars run as processes beside a real apiserver.

use serde_json::{Value, json};

use super::{OUT, PROJECTOR, Site, documents, from_setup::admission_checks_the_agent, setup};
use crate::harness::{Apiserver, Idp, Postgres, Process, Setup, assert_contains, brevet, free_port, run, until};

const OPERATOR: [&str; 4] = ["--cluster", "karmada", "--for", "karmada-operator"];

fn config(idp: &Idp) -> Setup {
    let agent = json!({
        "name": "agent", "trust": "corp", "targets": ["karmada-system/agent"], "when": true,
        "username": "'system:karmada:agent:m2'", "allowSystemNames": ["system:karmada:agent:m2"],
    });
    let accepts = ["*/deployer", "karmada-system/agent"];
    let own = json!({"name": "karmada", "accepts": accepts, "authorizes": true, "agents": true, "callerTokenFile": "seal.key"});
    let config = Setup::new(idp).with("rules", agent).set("clusters", json!([{"name": "another-tenant"}, own]));
    let issuer = format!("{}/sts", config.config["issuer"].as_str().unwrap());
    config.set("issuer", issuer)
}

fn patch(config: &Setup) -> Value {
    documents(&config.folder, "out/karmada-patch.yaml")[0]["spec"]["components"]["karmadaAPIServer"].take()
}

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap().iter()
}

#[tokio::test]
async fn the_sidecars_get_no_seal_no_probe_and_a_volume_for_each_mount() {
    let config = config(&Idp::start().await).set("database", "postgres://brevet:hunter2@127.0.0.1:1/brevet");
    let vault = json!({"address": "https://127.0.0.1:1", "key": "k", "caFile": "ca.crt", "jwt": {"file": "/run/vault/token", "role": "r"}});
    let kms = config.folder.write("kms.yaml", json!({"seal": {"vaultTransit": vault}}).to_string());
    let flags = [&OPERATOR[..], &["--kms-config", &kms]].concat();
    let steps = setup(&config, OUT, &flags).await.ok();
    assert_contains(
        &steps,
        &format!("brevet-karmada-kms --from-file=kms.yaml={kms} --from-file={}", config.folder.path("ca.crt")),
    );
    assert_eq!(setup(&config, OUT, &flags).await.ok(), steps, "a second run keeps the loopback key");

    let sidecar = config.folder.read("out/mounted/brevet.yaml");
    for private in ["hunter2", "seal", "another-tenant", "rules"] {
        assert!(!sidecar.contains(private), "{private} is in:\n{sidecar}");
    }
    let patch = patch(&config);
    let sidecars = &patch["sidecarContainers"];
    assert!(!sidecars.to_string().contains("Probe"));
    assert!(
        !patch["extraVolumeMounts"].to_string().contains("/etc/brevet-kms"),
        "the KMS credential is the plugin's alone"
    );
    assert_contains(&sidecars[1]["volumeMounts"].to_string(), r#""mountPath":"/run/vault""#);
    for mount in
        each(sidecars).flat_map(|sidecar| each(&sidecar["volumeMounts"])).chain(each(&patch["extraVolumeMounts"]))
    {
        assert!(each(&patch["extraVolumes"]).any(|volume| volume["name"] == mount["name"]), "{mount}");
    }
}

#[tokio::test]
async fn the_second_step_of_turning_encryption_on_changes_the_pod() {
    let config = config(&Idp::start().await);
    let kms = config.folder.write("kms.yaml", "seal: {file: seal.key}");
    let flags = [&OPERATOR[..], &["--force", "--kms-config", &kms]].concat();
    setup(&config, OUT, &[&flags[..], &["--kms-read-only"]].concat()).await.ok();
    let reading = patch(&config);
    setup(&config, OUT, &flags).await.ok();
    assert_ne!(patch(&config)["sidecarContainers"], reading["sidecarContainers"], "nothing would restart it");
}

#[tokio::test]
#[ignore = "needs kube-apiserver and Postgres: tests/run"]
async fn the_patchs_flags_and_sidecars_serve_all_three_webhooks_and_the_kms() {
    let (idp, postgres) = (Idp::start().await, Postgres::start().await);
    let server = config(&idp).set("database", postgres.url()).start().await;
    let (folder, port) = (&server.setup.folder, free_port().to_string());
    let (kms, socket) = (folder.write("kms.yaml", "seal: {file: seal.key}"), folder.path("kms.sock"));
    let flags = ["--sidecar-port", &port, "--kms-config", &kms, "--kms-socket", &socket];
    setup(&server.setup, OUT, &[&OPERATOR[..], &flags].concat()).await.ok();

    let patch = patch(&server.setup);
    let flags = patch["extraArgs"]
        .as_object()
        .unwrap()
        .iter()
        .map(|(flag, value)| format!("--{flag}={}", value.as_str().unwrap()));
    let mut apiserver = Apiserver::spawn(&flags.collect::<Vec<_>>()).await;
    let start = |sidecar: &Value| {
        let mut command = brevet();
        command
            .args(each(&sidecar["args"]).map(|word| word.as_str().unwrap().replace("/etc/brevet-kms/kms.yaml", &kms)));
        let variables = sidecar["env"].as_array().into_iter().flatten();
        Process::spawn(command.envs(variables.map(|variable| (variable["name"].as_str().unwrap(), postgres.url()))))
    };
    let _sidecars: Vec<Process> = each(&patch["sidecarContainers"]).map(start).collect();
    apiserver.wait_ready().await;
    apiserver.admin(&["apply", "-f", &folder.path("out/admission-webhook.yaml")]).await;
    apiserver.admin(&["create", "namespace", "karmada-cluster"]).await;
    let agent = server.token(&idp.jwt(json!({"sub": PROJECTOR})), "karmada-system/agent").await;
    until("the sidecar", async || apiserver.request(&agent, "GET", "/api", None).await.status == 200).await;

    let site = Site { server: &server, idp: &idp, apiserver: &apiserver };
    site.doctor("team-a/deployer", &[]).await.fails(&[]).says("refused (403)").check("bypass", "passed");
    admission_checks_the_agent(&apiserver, &agent, "m2").await;

    // The sidecars and volumes are a sound part of a pod, at the strictest Pod Security level.
    apiserver.admin(&["label", "namespace", "default", "pod-security.kubernetes.io/warn=restricted"]).await;
    let pod = json!({"containers": patch["sidecarContainers"], "volumes": patch["extraVolumes"]});
    let template =
        json!({"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "a"}, "template": {"spec": pod}});
    let file = folder.write("template.json", template.to_string());
    let create = ["create", "--validate=strict", "--warnings-as-errors", "-f", &file];
    run(apiserver.kubectl_command(&apiserver.admin_kubeconfig()).args(create)).await.ok();
}
