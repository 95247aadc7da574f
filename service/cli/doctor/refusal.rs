//! Why a cluster refuses a token that Brevet has just issued, from what the apiserver or the gate says.

use serde_json::Value;

use super::report::Finding;
use crate::cli::kube_api::{Reply, sanitized};

/// `review` is the status of the cluster's own TokenReview, or why there is none.
pub fn at_the_apiserver(review: Result<Value, String>, cluster: &str) -> Finding {
    let status = match review {
        Ok(status) => status,
        Err(why) => {
            let message = format!("the cluster answers 401, and cannot be asked why ({why})");
            let fix = "run doctor with a --kubeconfig that may create TokenReviews, or look for \"Unable to \
                        authenticate the request\" in the apiserver's log";
            return Finding::failed("token-refused", message, fix);
        }
    };
    if status["authenticated"] == true {
        let message = "the cluster answers 401, though its TokenReview accepts the token";
        let fix = "every apiserver needs the webhook's flags, and a proxy in front must pass Authorization on";
        return Finding::failed("token-refused", message, fix);
    }
    let error = sanitized(status["error"].as_str().unwrap_or_default());
    let says = |words: &[&str]| words.iter().any(|words| error.contains(words));
    let url =
        format!("the URL in the webhook's kubeconfig must be Brevet's, and end in /clusters/{cluster}/tokenreview");
    let (cause, what, fix) = if says(&["it is for the cluster"]) {
        let fix = format!("{url}; or, if that other name is right, ask for the target @ that cluster");
        ("wrong-cluster-name", "the webhook asks under another cluster's name", fix)
    } else if says(&["Brevet refuses the token"]) {
        let fix = "the replica that the apiserver asks has another config or database than --server: compare them";
        ("webhook-refuses", "the webhook is asked, and refuses", fix.to_owned())
    } else if says(&["could not find the requested resource", "the config has no cluster"]) {
        ("wrong-cluster-name", "the webhook's URL names a cluster or a path that Brevet does not have", url)
    } else if says(&["provide credentials", "the caller is not"]) {
        let fix = "give the webhook's kubeconfig the cluster's caller token or certificate, as `brevet setup` does, \
                    and an https URL: over http an apiserver sends neither";
        ("caller-refused", "Brevet does not take the apiserver for this cluster's", fix.to_owned())
    } else if says(&["x509:", "tls:", "HTTP response to HTTPS"]) && says(&["Post \""]) {
        let fix = "put Brevet's CA in the webhook's kubeconfig (`brevet setup --ca-file`), and use a host name that \
                    its certificate has";
        ("webhook-tls", "the apiserver cannot set up TLS with the webhook", fix.to_owned())
    } else if says(&["Post \"", "deadline exceeded", "unable to handle the request", "error on the server"]) {
        let fix = "see that Brevet is ready, and that the apiserver's own network and DNS lead to it";
        ("webhook-unreachable", "the apiserver gets no answer from the webhook", fix.to_owned())
    } else {
        let fix = format!(
            "start every apiserver with the flags from `brevet setup --cluster {cluster}`. If it has them, its \
             webhook is not this Brevet. Where flags cannot be set, use `brevet gate`"
        );
        ("webhook-not-wired", "the cluster answers 401, and no webhook of its knows the token", fix)
    };
    Finding::failed(cause, if error.is_empty() { what.to_owned() } else { format!("{what}: {error}") }, fix)
}

/// Whether a TokenReview of a token that claims to be Brevet's shows that the apiserver calls Brevet, or tries to.
pub fn shows_a_webhook(status: Value, cluster: &str) -> bool {
    at_the_apiserver(Ok(status), cluster).cause != Some("webhook-not-wired")
}

pub fn at_the_gate(reply: &Reply, cluster: &str) -> Finding {
    let message = reply.message();
    let (cause, fix) = match reply.status.as_u16() {
        401 if message.contains("it is for the cluster") => (
            "wrong-cluster-name",
            format!("start the gate with --cluster {cluster}, or ask for the target @ its cluster"),
        ),
        401 => ("webhook-refuses", "the gate's --server must be this Brevet".to_owned()),
        403 if message.contains("impersonate") => {
            ("gate-rbac", "apply the gate's role from `brevet setup --for gate`".to_owned())
        }
        502 => ("gate-apiserver", "check the address and the credential in the gate's --kubeconfig".to_owned()),
        503 => (
            "gate-brevet",
            format!("check the gate's --server, --ca-file and caller credential, and that --cluster is {cluster}"),
        ),
        _ => ("cluster-error", "see the logs of the gate and the apiserver".to_owned()),
    };
    Finding::failed(cause, reply.error_text(), fix)
}
