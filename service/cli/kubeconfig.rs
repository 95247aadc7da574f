//! `brevet kubeconfig`: a context in which kubectl gets its tokens through the saved login, or from a job's JWT.
//! It holds no secret.

use std::{
    env, fs,
    io::ErrorKind,
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Value, json};

use super::{output, setup::documents};
use crate::{
    client::{ServerArgs, SourceArgs, login::Login},
    domain::{
        certificates::bundle,
        targets::{Name, Wanted},
        text::{printable, quoted},
    },
    infra::{
        files::{self, shown},
        net::{outbound, tls},
        yaml,
    },
};

const LISTS: [&str; 3] = ["clusters", "users", "contexts"];

#[derive(clap::Args)]
pub struct Args {
    /// Brevet's URL [default: that of the current login]
    #[arg(long, env = "BREVET_SERVER", value_name = "URL", hide_env_values = true)]
    server: Option<String>,
    /// What kubectl's tokens are for: NAMESPACE/SECRET, or NAMESPACE/SECRET@CLUSTER
    #[arg(long)]
    target: String,
    /// The cluster's apiserver, or its gate
    #[arg(long, value_name = "URL")]
    apiserver: String,
    /// The CA of --apiserver, which is copied into the kubeconfig [default: the system's CAs]
    #[arg(long, value_name = "FILE")]
    apiserver_ca_file: Option<PathBuf>,
    /// The context's name [default: the target]
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    context: Option<String>,
    /// Add the context to your kubeconfig and make it the current one, in place of printing it
    #[arg(long)]
    merge: bool,
    /// The file to merge into [default: the first in KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE", requires = "merge")]
    kubeconfig: Option<PathBuf>,
    /// With a --from-*: the CA of Brevet's certificate, which the kubeconfig names by its path
    #[arg(long, value_name = "FILE", requires = "source")]
    ca_file: Option<PathBuf>,
    #[command(flatten)]
    source: SourceArgs,
}

pub fn run(args: Args) -> Result<()> {
    let is_for_a_job = args.source.is_named();
    ensure!(args.server.is_some() || !is_for_a_job, "with a --from-*, name Brevet with --server or BREVET_SERVER");
    let server = ServerArgs::url_or_current(args.server.as_deref())?;
    let wanted: Wanted = args.target.parse()?;
    outbound::secure_url(args.apiserver.trim())
        .and_then(|url| if url.scheme() == "https" { Ok(()) } else { bail!("kubectl sends a token only over https") })
        .context("cannot use --apiserver")?;
    let ca = args.apiserver_ca_file.as_deref().map(tls::certificates).transpose()?.map(bundle::to_pem);
    let context = args.context.unwrap_or_else(|| wanted.to_string());
    // A name of our own, so that a merge replaces nobody's cluster or credential.
    let entry = format!("brevet:{context}");
    let namespace = if let Name::Pair(target) = &wanted.name { Some(target.namespace()) } else { None };
    // The time limit leaves room for a person to sign in again.
    let timeout = if is_for_a_job { "30s" } else { "10m" };
    let words = ["credential", "--server", &server, "--target", &wanted.to_string(), "--timeout", timeout];
    let mut words = Vec::from(words.map(str::to_owned));
    words.extend(args.source.flags()?);
    if let Some(path) = &args.ca_file {
        tls::certificates(path)?;
        words.push(format!("--ca-file={}", files::absolute_text(path)?));
    }
    let sign_in = if is_for_a_job { String::new() } else { format!(", and run: brevet login --server {server}") };
    let exec = json!({
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": program(),
        "args": words,
        "interactiveMode": "IfAvailable",
        "installHint": format!("Install brevet{sign_in}"),
    });
    let cluster =
        json!({"server": args.apiserver.trim(), "certificate-authority-data": ca.as_deref().map(documents::base64)});
    let ours = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": context,
        "clusters": [{"name": entry, "cluster": cluster}],
        "users": [{"name": entry, "user": {"exec": exec}}],
        "contexts": [{"name": context, "context": {"cluster": entry, "user": entry, "namespace": namespace}}],
    });
    if !is_for_a_job && Login::find(&server).is_none() {
        output::warn(format_args!("the context works once its user has run `brevet login --server {server}`"));
    }
    if !args.merge {
        return output::line(documents::yaml(&[ours])?.trim_end());
    }
    let path = args.kubeconfig.or_else(usual_file).context("there is no home folder: pass --kubeconfig")?;
    merge(&path, &ours).with_context(|| format!("cannot merge into {}", shown(&path)))?;
    output::line(format_args!("the current context in {} is now {}", shown(&path), printable(&context)))
}

/// The bare name lets the file serve on other machines too, but only if kubectl would find it here.
fn program() -> String {
    let path = env::var_os("PATH").unwrap_or_default();
    let is_on_path = env::split_paths(&path).any(|folder| folder.join("brevet").is_file());
    let whole = env::current_exe().ok().filter(|_| !is_on_path);
    whole.map_or_else(|| "brevet".to_owned(), |path| path.to_string_lossy().into_owned())
}

fn usual_file() -> Option<PathBuf> {
    let list = env::var_os("KUBECONFIG").unwrap_or_default();
    let listed: Vec<_> = env::split_paths(&list).filter(|path| !path.as_os_str().is_empty()).collect();
    let first = listed.iter().find(|path| path.exists()).or(listed.first()).cloned();
    first.or_else(|| Some(env::home_dir()?.join(".kube/config")))
}

fn merge(named: &Path, ours: &Value) -> Result<()> {
    let folder = named.parent().filter(|folder| !folder.as_os_str().is_empty());
    folder.into_iter().try_for_each(|folder| fs::DirBuilder::new().recursive(true).mode(0o700).create(folder))?;
    // kubectl takes the same lock when it writes.
    let lock = named.with_added_extension("lock");
    match fs::File::create_new(&lock) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!("another program is writing it: if none is, delete {}", shown(&lock))
        }
        made => made?,
    };
    let _unlock = scopeguard::guard((), |()| drop(fs::remove_file(&lock)));

    // A kubeconfig that is a link must stay one.
    let path = fs::canonicalize(named).unwrap_or_else(|_| named.to_owned());
    let (mut documents, mut mode) = (Vec::new(), 0o600);
    if let Ok(metadata) = fs::metadata(&path) {
        ensure!(metadata.is_file(), "it is not a file: pass --kubeconfig");
        documents = yaml::parse_all::<Value>(&files::read(&path)?).map_err(|why| anyhow!(why))?;
        mode = metadata.permissions().mode() & 0o777;
    }
    let mut all = documents.pop().unwrap_or_else(|| json!({"apiVersion": "v1", "kind": "Config"}));
    let is_list = |key: &&str| all[*key].is_null() || all[*key].is_array();
    let is_kubeconfig = all.is_object() && (all["kind"].is_null() || all["kind"] == "Config");
    ensure!(documents.is_empty() && is_kubeconfig && LISTS.iter().all(is_list), "it is not a kubeconfig");

    let (context, user) = (&ours["current-context"], &ours["users"][0]["name"]);
    let is_anothers = |entry: &Value| entry["name"] == *context && entry["context"]["user"] != *user;
    ensure!(
        !all["contexts"].as_array().is_some_and(|contexts| contexts.iter().any(is_anothers)),
        "it has a context {} that Brevet did not write: choose another name with --context",
        quoted(context.as_str().unwrap_or_default())
    );
    for key in LISTS {
        let (new, mut entries) = (&ours[key][0], all[key].as_array().cloned().unwrap_or_default());
        entries.retain(|entry| entry["name"] != new["name"]);
        entries.push(new.clone());
        all[key] = entries.into();
    }
    all["current-context"] = context.clone();
    files::write_atomic(&path, documents::yaml(&[all])?.as_bytes(), mode)
}
