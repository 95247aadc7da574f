//! The chart's Ingresses behind a real nginx, which is set up from them as ingress-nginx's template would do it.

use serde_json::{Value, json};

use super::chart::{Release, items, text};
use crate::harness::{
    Answer, Apiserver, Brevet, Idp, Process, Setup, apiserver::kubeconfig, assert_contains, free_port, tool,
};

const ANNOTATION: &str = "nginx.ingress.kubernetes.io";

async fn ingress(name: &str, values: Value) -> Value {
    Release::of(&["production"], values).render().await.get("Ingress", name).clone()
}

fn paths(ingress: &Value) -> &[Value] {
    items(&ingress["spec"]["rules"][0]["http"]["paths"])
}

/// What no path matches gets 418, so that it cannot be taken for Brevet's own 404.
async fn nginx(ingress: &Value, server: &Brevet, port: u16) -> Process {
    let setting = |name: &str, default: &'static str| {
        ingress["metadata"]["annotations"][format!("{ANNOTATION}/{name}")].as_str().unwrap_or(default)
    };
    let proxy = format!(
        "client_max_body_size {}; proxy_request_buffering {}; proxy_http_version 1.1; proxy_pass {}://{};",
        setting("proxy-body-size", "1m"),
        setting("proxy-request-buffering", "on"),
        setting("backend-protocol", "HTTP").to_lowercase(),
        text(&server.setup.config["listen"]),
    );
    let location = |path: &Value| match (setting("use-regex", "false"), text(&path["pathType"]), text(&path["path"])) {
        ("true", _, path) => format!("location ~* \"^{path}\" {{ {proxy} }}\n"),
        (_, "Exact", path) => format!("location = {path} {{ {proxy} }}\n"),
        (_, _, path) => format!("location {path} {{ {proxy} }}\n"),
    };
    let mut locations: String = paths(ingress).iter().map(location).collect();
    if !locations.contains("location / ") {
        locations.push_str("location / { return 418; }");
    }
    let folder = &server.setup.folder;
    let scratch = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path {kind};"));
    let config = format!(
        "daemon off; master_process off; pid nginx.pid; events {{}}
         http {{ access_log off; {}
           server {{ listen 127.0.0.1:{port} ssl http2; ssl_certificate tls.crt; ssl_certificate_key tls.key; {locations} }}
         }}",
        scratch.join(" ")
    );
    let flags = ["-e", "stderr", "-p", &folder.path(""), "-c", &folder.write("nginx.conf", config)];
    let mut nginx = Process::spawn(tool("nginx").args(flags));
    nginx.wait_for_port(port).await;
    nginx
}

#[tokio::test]
#[ignore = "needs Helm, nginx and kube-apiserver: tests/run"]
async fn through_the_ingress_no_size_of_access_review_lets_rbac_decide_alone() {
    let (idp, port) = (Idp::start().await, free_port());
    let mut setup = Setup::new(&idp);
    (setup.config["rules"][0]["confine"], setup.config["clusters"][0]["authorizes"]) = (true.into(), true.into());
    let server = setup.start().await;
    let (folder, url) =
        (&server.setup.folder, format!("https://127.0.0.1:{port}/clusters/karmada/subjectaccessreview"));
    let webhook = folder.write("access.kubeconfig", kubeconfig(&url, Some(&folder.read("ca.crt")), json!({})));
    let mut flags = server.apiserver_flags("karmada");
    flags.push("--authorization-mode=Webhook,RBAC".to_owned());
    flags.push(format!("--authorization-webhook-config-file={webhook}"));

    // A limit of the user's own would only move the size at which it goes wrong.
    let limit = json!({format!("{ANNOTATION}/proxy-body-size"): "2m"});
    let mut ingress = ingress("brevet", json!({"ingress": {"annotations": limit}})).await;
    let controller = nginx(&ingress, &server, port).await;
    let apiserver = Apiserver::start(&flags).await;
    apiserver.admin(&["create", "clusterrolebinding", "ci", "--clusterrole=cluster-admin", "--user=corp:ci"]).await;
    let token = server.token(&idp.jwt(json!({})), "team-a/deployer").await;
    // Each two bytes of the selector become over thirty in the review.
    let outside = format!("/api/v1/namespaces/kube-system/secrets?labelSelector={}a", "a,".repeat(60_000));
    let read_outside = async || apiserver.kubectl(&token, &["get", "--raw", &outside]).await;
    assert_contains(&read_outside().await.failed(), "Brevet: the access review: the body is over the limit");
    let largest = Answer::to(server.http.post(&url).body(vec![b' '; 20 << 20])).await;
    assert_eq!(largest.expect(200)["status"]["denied"], true);

    // With the controller's own limit, the same confined token reads the Secrets.
    drop(controller);
    ingress["metadata"]["annotations"][format!("{ANNOTATION}/proxy-body-size")].take();
    let _controller = nginx(&ingress, &server, port).await;
    crate::harness::until("RBAC alone to decide", async || read_outside().await.stdout.contains("SecretList")).await;
}

#[tokio::test]
#[ignore = "needs Helm and nginx: tests/run"]
async fn regex_paths_pass_ingress_nginxs_strictest_check_and_expose_no_more_than_the_plain_ones() {
    let idp = Idp::start().await;
    // As versions 1.12.0 to 1.12.5, 1.13.0 and 1.13.1 have it.
    let plain = regex::Regex::new("^/[[:alnum:]_/-]*$").unwrap();
    let is_admitted =
        |path: &Value| path["pathType"] == "ImplementationSpecific" || plain.is_match(text(&path["path"]));
    for base in ["", "/fleet.one/~sts"] {
        let issuer = format!("https://sts.example.com{base}");
        let server = Setup::new(&idp).set("issuer", issuer.as_str()).set("console", true).start().await;
        let under = |route: &&str| format!("{base}{route}");
        let documents = ["/.well-known/openid-configuration", "/.well-known/oauth-authorization-server", "/jwks"];
        let mut public: Vec<_> = documents.iter().map(under).collect();
        public.push(format!("/.well-known/oauth-authorization-server{base}"));
        let others = ["/token", "/admin/v1/keys", "/jwks/", "/jwksx", "/x/jwks", "/xwell-known/openid-configuration"];
        let others = [&others[..], &["/console/", "/console/sign-in", "/login"]].concat();

        for is_regex in [false, true] {
            let switch = json!({"nginxRegexPaths": is_regex});
            let values = json!({"config": {"issuer": issuer}, "ingress": switch, "publicIngress": switch});
            for name in ["brevet", "brevet-public"] {
                let (ingress, port) = (ingress(name, values.clone()).await, free_port());
                let has_only_the_root = name == "brevet" && base.is_empty();
                assert_eq!(paths(&ingress).iter().all(is_admitted), is_regex || has_only_the_root);
                let _controller = nginx(&ingress, &server, port).await;
                let status = async |path: &str| {
                    Answer::to(server.http.get(format!("https://127.0.0.1:{port}{path}"))).await.status
                };
                for path in &public {
                    assert_eq!(status(path).await, 200, "{name} {path}");
                }
                // nginx matches this as /jwks and passes it on as it is, so no route of the console may take it.
                assert_eq!(status(&format!("{base}/console/..%2Fjwks")).await, 404);
                assert_eq!(status(&format!("{base}/console/token/..%2F..%2Fjwks")).await, 404);
                for path in others.iter().map(under) {
                    assert_eq!(status(&path).await == 418, name == "brevet-public", "{name} {path}");
                }
            }
        }
    }
}
