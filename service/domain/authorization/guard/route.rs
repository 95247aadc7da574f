//! What an agent's request is for, read from its path as an apiserver reads it.

use percent_encoding::percent_decode_str;

use super::{Objection, Write};
use crate::domain::{authorization::Agent, karmada::CLUSTER_GROUP as GROUP, text::quoted};

/// An agent sees only the Services that have this label, with the value `true`.
pub const SERVICE_LABEL: &str = "brevet.dev/agents";
/// In another version, a field of the same name could mean something else.
const VERSION: &str = "v1alpha1";
/// Go drops the whole of a query that has over 10,000 parameters, and the selector with it.
const MOST_PARAMETERS: usize = 64;

#[derive(Debug, PartialEq)]
pub enum Route {
    /// The authorizers can judge it alone.
    Unchanged,
    /// A list or a watch, which must be sent with this query in place of its own.
    Narrowed(String),
    /// Its body must be judged.
    Write(Write),
    /// It writes a Work, which may report only on Services that the member was asked to export.
    Work { is_new: bool },
}

/// `path` and `query` are as they were sent. In the API group of Clusters, whatever is not named here is refused.
pub fn route(agent: Agent<'_>, method: &str, path: &str, query: &str) -> Result<Route, Objection> {
    // Only a valid name is safe to put in a selector or a path.
    agent.check_name().map_err(Objection::forbidden)?;
    let segments = segments(path)?;
    let segments: Vec<&str> = segments.iter().map(String::as_str).collect();
    let is_read = matches!(method, "GET" | "HEAD");
    match segments[..] {
        ["apis", GROUP] | ["apis", GROUP, _] if is_read => Ok(Route::Unchanged),
        ["apis", GROUP, _, "clusters"] if is_read => {
            narrowed(query, "fieldSelector", &format!("metadata.name={}", agent.cluster))
        }
        ["apis", GROUP, version, ref rest @ ..] => one_cluster(agent.cluster, method, version, rest),
        ["apis", "work.karmada.io", _, ref rest @ ..] if !is_read => work(agent.cluster, method, rest),
        ["api", _, "services"] | ["api", _, "namespaces", _, "services"] if is_read => {
            narrowed(query, "labelSelector", &format!("{SERVICE_LABEL}=true"))
        }
        ["api", _, "watch", "services", ..] | ["api", _, "watch", "namespaces", _, "services", ..] => Err(old_watch()),
        _ => Ok(Route::Unchanged),
    }
}

fn one_cluster(own: &str, method: &str, version: &str, rest: &[&str]) -> Result<Route, Objection> {
    let refuse = |why: &str| Err(Objection::forbidden(format!("the agent of {own} may not {why}")));
    let write = match (method, rest) {
        (_, ["watch", ..]) => return Err(old_watch()),
        (_, ["clusters", name, ..]) if *name != own => return refuse(&format!("reach the Cluster {}", quoted(name))),
        ("GET" | "HEAD", ["clusters", _] | ["clusters", _, "status"]) => return Ok(Route::Unchanged),
        ("POST", ["clusters"]) => Write::Create,
        ("PUT", ["clusters", _]) => Write::Update,
        ("PUT", ["clusters", _, "status"]) => Write::UpdateStatus,
        ("PATCH", ["clusters", _] | ["clusters", _, "status"]) => {
            return refuse("patch its Cluster, since the gate cannot tell what a patch would change: send an update");
        }
        // With agentsRegister it could come back without its taints and labels.
        ("DELETE", _) => return refuse("delete a Cluster: an administrator does that"),
        _ => return refuse(&format!("do anything in {GROUP} but read, create and update its own Cluster")),
    };
    if version != VERSION {
        return refuse(&format!("write a Cluster in the version {}: the gate knows only {VERSION}", quoted(version)));
    }
    Ok(Route::Write(write))
}

fn work(own: &str, method: &str, rest: &[&str]) -> Result<Route, Objection> {
    match (method, rest) {
        ("POST", ["namespaces", _, "works"]) => Ok(Route::Work { is_new: true }),
        ("PUT", ["namespaces", _, "works", _]) => Ok(Route::Work { is_new: false }),
        ("DELETE", _) | (_, ["namespaces", _, "works", _, "status"]) => Ok(Route::Unchanged),
        (_, ["namespaces", _, "works", ..] | ["works", ..]) => Err(Objection::forbidden(format!(
            "the agent of {own} may not patch a Work, since the gate cannot tell what that would change: send an update"
        ))),
        _ => Ok(Route::Unchanged),
    }
}

fn old_watch() -> Objection {
    Objection::forbidden("an agent may not watch Clusters or Services under /watch/: use ?watch=true")
}

/// The decoded segments of a path that can be read in one way only. An apiserver authorizes the decoded path, and a
/// proxy on the way may clean it or decode it again, so whatever either step could change is refused.
fn segments(path: &str) -> Result<Vec<String>, Objection> {
    let plain = |segment: &str| {
        let text = percent_decode_str(segment).decode_utf8().ok()?;
        let is_odd =
            matches!(&*text, "" | "." | "..") || text.contains(|c: char| c.is_control() || r"/\%?#;".contains(c));
        (!is_odd).then(|| text.into_owned())
    };
    let segments = path.strip_prefix('/').and_then(|path| path.split_terminator('/').map(plain).collect());
    segments.ok_or_else(|| {
        Objection::Malformed(
            r"a part of an agent's path may not be empty or a dot, or hold any of / \ % ? # ;".to_owned(),
        )
    })
}

/// Adds a term to a selector, all of whose terms must match.
///
/// An apiserver reads only the first of a repeated parameter, and drops one that it cannot decode, so the whole query
/// is written anew. The term comes first, where no escape or bracket of the agent's can swallow it.
fn narrowed(query: &str, selector: &str, term: &str) -> Result<Route, Objection> {
    let (own, others): (Vec<_>, Vec<_>) =
        form_urlencoded::parse(query.as_bytes()).partition(|(key, _)| key == selector);
    if others.len() > MOST_PARAMETERS {
        return Err(Objection::Malformed(format!("an agent's query may have at most {MOST_PARAMETERS} parameters")));
    }
    let terms = own.iter().map(|(_, terms)| &**terms).filter(|terms| !terms.is_empty());
    let terms: Vec<&str> = std::iter::once(term).chain(terms).collect();
    let mut query = form_urlencoded::Serializer::new(String::new());
    Ok(Route::Narrowed(query.append_pair(selector, &terms.join(",")).extend_pairs(others).finish()))
}
