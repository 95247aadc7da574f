//! The addresses that the chart listens on, under each setting that a pod's network can have.

use std::fs;

use serde_json::json;

use super::{is_in_own_network, shared_library};
use crate::{
    harness::{Answer, Brevet, Idp, Process, Setup, brevet::exchange_form, run, tool},
    install::chart::{Objects, Release, text},
    release::RELEASED,
};

const IPV4: &str = "127.0.0.1";
const IPV6: &str = "[::1]";

/// What a kernel that was booted with ipv6.disable=1 answers. No namespace can be set to do that.
const NO_IPV6: &str = "
#include <errno.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>
int socket(int family, int type, int protocol) {
  if (family != AF_INET6) return syscall(SYS_socket, family, type, protocol);
  errno = EAFNOSUPPORT;
  return -1;
}";

/// A server's config with the chart's own addresses, ports and all.
async fn as_in_the_chart(idp: &Idp, values: serde_json::Value) -> Setup {
    let objects = Release::of(&["trial"], values).render().await;
    let config = Objects::parse(text(&objects.get("ConfigMap", "brevet")["data"]["brevet.yaml"])).0.remove(0);
    let setup = Setup::new(idp).without_tls().set("insecureHttp", true);
    setup.set("listen", config["listen"].clone()).set("opsListen", config["opsListen"].clone())
}

/// Waits until the kubelet's probe passes at these hosts, and checks that the API answers at them and at no other.
async fn answers_only_at(server: &mut Brevet, hosts: &[&str]) {
    let http = server.http.clone();
    let get = async |url: String| Answer::try_to(http.get(url)).await.is_ok_and(|answer| answer.status == 200);
    for host in hosts {
        server.process.wait_until("the probe", async || get(format!("http://{host}:9090/readyz")).await).await;
    }
    for host in [IPV4, IPV6] {
        assert_eq!(get(format!("http://{host}:8443/jwks")).await, hosts.contains(&host), "{host}");
    }
}

fn sysctl(name: &str, value: &str) {
    fs::write(format!("/proc/sys/net/ipv6/{name}"), value).unwrap();
}

#[tokio::test]
#[ignore = "needs Helm and user namespaces: tests/run"]
async fn the_charts_addresses_serve_whichever_families_the_pod_has() {
    if !is_in_own_network().await {
        return;
    }
    let setup = as_in_the_chart(&Idp::start().await, json!({})).await;
    let no_ipv6 = shared_library(&setup.folder, "no-ipv6.so", NO_IPV6).await;
    let mut server = setup.spawn();
    let mut restart = async |preload: &str, hosts: &[&str]| {
        server.process.kill();
        server.process = Process::spawn(server.setup.command(&["serve"]).env("LD_PRELOAD", preload));
        answers_only_at(&mut server, hosts).await;
    };
    restart("", &[IPV4, IPV6]).await;
    restart(&no_ipv6, &[IPV4]).await;
    sysctl("bindv6only", "1");
    restart("", &[IPV4, IPV6]).await;
    sysctl("conf/all/disable_ipv6", "1");
    restart("", &[IPV4]).await;
    sysctl("conf/all/disable_ipv6", "0");
    run(tool("ip").args(["address", "delete", "127.0.0.1/8", "dev", "lo"])).await.ok();
    restart("", &[IPV6]).await;
}

#[tokio::test]
#[ignore = "needs Helm, the released binary and user namespaces: tests/run"]
async fn the_released_binary_takes_the_charts_addresses_and_ipv4_only_serves_it_with_no_ipv6() {
    if !is_in_own_network().await {
        return;
    }
    let idp = Idp::start().await;
    answers_only_at(&mut as_in_the_chart(&idp, json!({})).await.run_by(&*RELEASED).spawn(), &[IPV4, IPV6]).await;

    let setup = as_in_the_chart(&idp, json!({"ipv4Only": true})).await.run_by(&*RELEASED);
    let no_ipv6 = shared_library(&setup.folder, "no-ipv6.so", NO_IPV6).await;
    let process = Process::spawn(setup.command(&["serve"]).env("LD_PRELOAD", no_ipv6));
    answers_only_at(&mut setup.attach(process), &[IPV4]).await;
}

#[tokio::test]
#[ignore = "needs Helm and user namespaces: tests/run"]
async fn an_ipv4_caller_keeps_its_own_address_for_the_audit_log_and_for_trusted_proxies() {
    if !is_in_own_network().await {
        return;
    }
    let idp = Idp::start().await;
    let mut server = as_in_the_chart(&idp, json!({})).await.set("trustedProxies", json!([IPV4])).spawn();
    answers_only_at(&mut server, &[IPV4, IPV6]).await;
    let cases = [(IPV4, "", IPV4), (IPV4, "192.0.2.7", "192.0.2.7"), (IPV6, "192.0.2.7", "::1")];
    for (number, (host, forwarded_for, expected)) in cases.into_iter().enumerate() {
        let (subject, url) = (format!("caller-{number}"), format!("http://{host}:8443/token"));
        let (jwt, request) = (idp.jwt(json!({"sub": subject})), server.http.post(url));
        let form = exchange_form(&jwt, "team-a/deployer");
        Answer::to(request.header("x-forwarded-for", forwarded_for).form(&form)).await.expect(200);
        let line = server.process.audited("exchange.granted", |line| line["subject"] == subject).await;
        assert_eq!(line["address"], expected);
    }
}
