//! The patch for karmada-operator, with its sidecars run as processes beside a real apiserver.

use serde_json::{Value, json};

use super::{OUT, PROJECTOR, Site, documents, from_setup::admission_checks_the_agent, setup};
use crate::{
    harness::{Apiserver, Idp, Postgres, Process, Setup, assert_contains, brevet, free_port, run, tool, until},
    install::chart::{Objects, read, text},
};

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
async fn the_sidecars_get_no_seal_and_a_volume_for_each_mount() {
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
    assert_contains(&patch["sidecarContainers"][0]["env"].to_string(), "BREVET_DATABASE_URL");
    let sidecars = &patch["sidecarContainers"];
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
async fn the_sidecars_are_those_of_the_example_but_for_the_names_of_their_files() {
    let mut config = Setup::new(&Idp::start().await).set("karmada", json!({"cluster": "karmada"}));
    config.config["clusters"][0]["authorizes"] = true.into();
    let (kms, out) = (config.folder.write("kms.yaml", "seal: {file: seal.key}"), config.folder.path(OUT));
    let server = ["--server", "https://sts.example.com", "--ca-file", &config.folder.path("ca.crt")];
    run(config.command(&["setup"]).args(OPERATOR).args(["--out", &out, "--kms-config", &kms, "--follow"]).args(server))
        .await
        .ok();

    let example = Objects::parse(&read("helm/karmada-operator/karmada.yaml")).0.remove(0);
    let components = &example["spec"]["components"];
    let essence = |mut apiserver: Value| {
        for sidecar in apiserver["sidecarContainers"].as_array_mut().unwrap() {
            sidecar["volumeMounts"].take();
        }
        let flags = apiserver["extraArgs"].as_object().unwrap().iter();
        let flags: Value = flags.map(|(flag, value)| (flag, text(value).rsplit('/').next())).collect();
        let socket = each(&apiserver["extraVolumes"]).find(|volume| volume["name"] == "brevet-kms-socket");
        json!([apiserver["sidecarContainers"], flags, socket.unwrap()])
    };
    assert_eq!(essence(patch(&config)), essence(components["karmadaAPIServer"].clone()));

    let version = text(&components["karmadaAPIServer"]["imageTag"]);
    assert!(version.split('.').nth(1).unwrap().parse::<u32>().unwrap() >= 32, "it could not talk to the KMS plugin");
    assert_eq!(components["kubeControllerManager"]["imageTag"], version);
}

#[tokio::test]
async fn a_sidecar_is_probed_only_on_a_port_of_its_own_that_the_kubelet_can_reach() {
    let config = config(&Idp::start().await);
    let kms = config.folder.write("kms.yaml", "seal: {file: seal.key}");
    for (flag, probed) in [
        ("--sidecar-port=9090", json!([9091, 9092])),
        ("--sidecar-ops-listen=0.0.0.0:9091", json!([9091, 9090])),
        ("--sidecar-ops-listen=127.0.0.1:9090", json!([null, null])),
    ] {
        setup(&config, OUT, &[&OPERATOR[..], &["--force", "--kms-config", &kms, flag]].concat()).await.ok();
        let port = |sidecar: &Value| sidecar["livenessProbe"]["httpGet"]["port"].clone();
        assert_eq!(each(&patch(&config)["sidecarContainers"]).map(port).collect::<Value>(), probed, "{flag}");
    }
}

#[tokio::test]
#[ignore = "needs kube-apiserver: tests/run"]
async fn encryption_raises_an_apiserver_of_1_31_and_changes_the_version_of_no_other() {
    let config = config(&Idp::start().await);
    let kms = config.folder.write("kms.yaml", "seal: {file: seal.key}");
    let steps =
        setup(&config, OUT, &[&OPERATOR[..], &["--namespace=default", "--kms-config", &kms]].concat()).await.ok();
    let step = steps.lines().find(|line| line.contains("imageTag")).unwrap().replace("--context host ", "");
    assert!(patch(&config)["imageTag"].is_null());

    let host = Apiserver::start(&[]).await;
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "karmadas.operator.karmada.io"},
        "spec": {
            "group": "operator.karmada.io", "scope": "Namespaced", "names": {"kind": "Karmada", "plural": "karmadas"},
            "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": schema}],
        },
    });
    host.apply(&definition.to_string()).await;
    until("the definition", async || host.kubectl(&host.admin_token, &["get", "karmadas"]).await.code == Some(0)).await;
    for (before, after, code) in
        [("v1.31.3", "v1.32.3", 0), ("v1.36.2", "v1.36.2", 0), ("v1.25.4", "v1.25.4", 1), ("latest", "latest", 0)]
    {
        let karmada = json!({
            "apiVersion": "operator.karmada.io/v1alpha1", "kind": "Karmada", "metadata": {"name": "karmada"},
            "spec": {"components": {"karmadaAPIServer": {"imageTag": before}}},
        });
        host.apply(&karmada.to_string()).await;
        let files = [("KUBECONFIG", host.admin_kubeconfig()), ("KUBECACHEDIR", host.folder.path("step-cache"))];
        assert_eq!(run(tool("sh").args(["-c", &step]).envs(files)).await.code, Some(code), "{before}");
        assert_eq!(host.admin(&["get", "karmada", "karmada", "-o=jsonpath={.spec..imageTag}"]).await, after);
        host.admin(&["delete", "karmada", "karmada"]).await;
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
    // Before there is a table, so that only the grant on future tables lets the sidecar read.
    postgres.sql(&read("helm/karmada-operator/verifier.sql")).await;
    let read_only = postgres.url().replace("brevet@", "brevet_verifier@");
    let server = config(&idp).set("database", postgres.url()).start().await;
    for sql in ["DELETE FROM revocations", "UPDATE signing_keys SET created_at = 0", "CREATE TABLE other ()"] {
        assert_contains(&run(tool("psql").args(["-Xc", sql, &read_only])).await.failed(), "permission denied");
    }
    let (folder, port) = (&server.setup.folder, free_port().to_string());
    let (kms, socket) = (folder.write("kms.yaml", "seal: {file: seal.key}"), folder.path("kms.sock"));
    let ops = format!("127.0.0.1:{}", free_port());
    let flags = ["--sidecar-port", &port, "--sidecar-ops-listen", &ops, "--kms-config", &kms, "--kms-socket", &socket];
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
        Process::spawn(command.envs(variables.map(|variable| (variable["name"].as_str().unwrap(), &read_only))))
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
