//! The place that Brevet's config includes members' files from: a folder, or ConfigMaps in the host cluster.

use std::{
    fmt::{self, Display},
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Value, json};

use super::{
    apiserver::Apiserver,
    members::{self, Known},
    objects::{CONFIG_MAP, Name, POD, items, text},
    wait::{self, Hopeless},
};
use crate::{
    cli::admin::Session,
    domain::{self, time::Span},
    infra::{files, yaml},
};

/// The optional ConfigMap that the chart's server and the verifying sidecar include.
const CONFIG_MAP_NAME: &str = "brevet-members";

pub enum Place {
    Folder(PathBuf),
    /// The same files go into each.
    ConfigMaps(Box<Apiserver>, Vec<Name>),
}

/// `NAME.yaml`, and the copy of the member's keys in `NAME.jwks`.
#[derive(Clone, Default, PartialEq)]
pub struct MemberFiles {
    pub yaml: Option<String>,
    pub keys: Option<String>,
}

impl MemberFiles {
    pub fn names(member: &str) -> [String; 2] {
        [format!("{member}.yaml"), format!("{member}.jwks")]
    }

    /// The member's entry. It is an error if the file holds anything else, since the file is rewritten and deleted whole.
    pub fn entry(&self, member: &str) -> Result<Option<Value>> {
        let Some(text) = &self.yaml else { return Ok(None) };
        let file: Value = yaml::parse(text.as_bytes()).map_err(|why| anyhow!("cannot read {member}.yaml: {why}"))?;
        match items(&file["members"]) {
            [entry] if entry["name"] == member && file == json!({"members": [entry]}) => Ok(Some(entry.clone())),
            _ => bail!("{member}.yaml holds more than the member {member}: move the rest to another file"),
        }
    }
}

impl Place {
    /// Finds the ConfigMaps by the Deployments that mount them.
    pub fn found_in(host: Apiserver, deployments: &[Value]) -> Result<Self> {
        let mounts = |deployment: &&Value| mounts(&deployment["spec"]["template"], CONFIG_MAP_NAME);
        let readers: Vec<&Value> = deployments.iter().filter(mounts).collect();
        let servers =
            readers.iter().filter(|each| each["metadata"]["labels"]["app.kubernetes.io/component"] == "server");
        match servers.count() {
            0 => bail!(
                "no Brevet in the host cluster includes the ConfigMap {CONFIG_MAP_NAME}: set `config.karmada` in the \
                 chart's values, or name another ConfigMap with --members-config-map"
            ),
            1 => {}
            _ => bail!("the host cluster runs several Brevets: name this one's ConfigMaps with --members-config-map"),
        }
        let in_its_namespace = |each: &&Value| CONFIG_MAP.within(text(&each["metadata"]["namespace"]), CONFIG_MAP_NAME);
        let mut names: Vec<Name> = readers.iter().map(in_its_namespace).collect();
        names.dedup();
        Ok(Self::ConfigMaps(Box::new(host), names))
    }

    pub async fn read(&self, member: &str) -> Result<MemberFiles> {
        let [yaml, keys] = MemberFiles::names(member);
        match self {
            Self::Folder(folder) => {
                Ok(MemberFiles { yaml: read(&folder.join(yaml))?, keys: read(&folder.join(keys))? })
            }
            Self::ConfigMaps(host, names) => {
                for name in names {
                    let map = host.get(name).await?.unwrap_or_default();
                    let [yaml, keys] = [&yaml, &keys].map(|file| map["data"][file].as_str().map(str::to_owned));
                    if yaml.is_some() {
                        return Ok(MemberFiles { yaml, keys });
                    }
                }
                Ok(MemberFiles::default())
            }
        }
    }

    /// Writes the member's files, and waits until `is_loaded` finds the change in Brevet. If it is hopeless, the files
    /// are put back as they were: a file that Brevet refuses would block every other change, and its next start.
    pub async fn change(
        &self,
        (brevet, timeout): (&Session, Span),
        member: &str,
        files: &MemberFiles,
        is_loaded: impl Fn(&Known) -> Result<()>,
    ) -> Result<()> {
        let (before, old_error) = (self.read(member).await?, members::known(brevet, member).await?.config_error);
        if let Some(why) = &old_error {
            let is_about_the_member = MemberFiles::names(member).iter().any(|file| why.contains(file));
            ensure!(is_about_the_member, "Brevet loads no change until its config is fixed: {why}");
            ensure!(
                *files != before,
                "Brevet refuses the member's file, so fix it or run `brevet leave {member}`: {why}"
            );
        }
        self.write(member, files).await?;
        let outcome = wait::until(timeout, async || {
            let known = members::known(brevet, member).await?;
            match &known.config_error {
                None => is_loaded(&known),
                Some(why) if known.config_error == old_error => bail!("Brevet refuses its config: {why}"),
                Some(why) if *files == before => bail!(Hopeless(format!("Brevet refuses its config: {why}"))),
                Some(why) => bail!(Hopeless(format!("Brevet refuses the change, so it was taken back: {why}"))),
            }
        })
        .await;
        if outcome.as_ref().is_err_and(anyhow::Error::is::<Hopeless>) {
            self.write(member, &before).await?;
            // Otherwise the next run would find the member in Brevet, and take it for one that somebody else wrote.
            let is_back = async || {
                let known = members::known(brevet, member).await?;
                let is_forgotten = before.yaml.is_some() || known.member.is_none();
                ensure!(
                    is_forgotten && (known.config_error.is_none() || old_error.is_some()),
                    "Brevet still has the change"
                );
                Ok(())
            };
            if *files != before {
                let _ = wait::until(timeout, is_back).await;
            }
        }
        outcome
    }

    async fn write(&self, member: &str, files: &MemberFiles) -> Result<()> {
        let [yaml, keys] = MemberFiles::names(member);
        match self {
            Self::Folder(folder) => {
                // The keys come before the file that names them, and go after it.
                let mut order = [(folder.join(keys), &files.keys), (folder.join(yaml), &files.yaml)];
                if files.keys.is_none() {
                    order.reverse();
                }
                order.iter().try_for_each(|(path, content)| write(path, content.as_deref()))
            }
            Self::ConfigMaps(host, names) => {
                for name in names {
                    if files.yaml.is_some() && host.get(name).await?.is_none() {
                        host.create(&name.with(json!({}))).await?;
                    }
                    if let Some(map) = host.patch(name, json!({"data": {&yaml: files.yaml, &keys: files.keys}})).await?
                    {
                        // Without the right to patch pods, the change only takes longer to arrive.
                        let _ = hurry_kubelets(host, name, &map["metadata"]["resourceVersion"]).await;
                    }
                }
                Ok(())
            }
        }
    }
}

impl Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(folder) => f.write_str(&files::shown(folder)),
            Self::ConfigMaps(_, names) => {
                f.write_str(&names.iter().map(Name::to_string).collect::<Vec<_>>().join(" and "))
            }
        }
    }
}

/// A kubelet refreshes a pod's volumes about once a minute, and at once when the pod changes.
async fn hurry_kubelets(host: &Apiserver, map: &Name, version: &Value) -> Result<()> {
    for pod in host.list(POD, map.namespace.as_deref(), &[]).await?.iter().filter(|pod| mounts(pod, &map.name)) {
        host.patch(&Name::of(pod), json!({"metadata": {"annotations": {"brevet.dev/members-version": version}}}))
            .await?;
    }
    Ok(())
}

fn mounts(pod: &Value, config_map: &str) -> bool {
    let volumes = items(&pod["spec"]["volumes"]).iter();
    let mut sources = volumes.flat_map(|volume| items(&volume["projected"]["sources"]).iter().chain([volume]));
    sources.any(|source| source["configMap"]["name"] == config_map)
}

fn read(path: &Path) -> Result<Option<String>> {
    if !path.try_exists().with_context(|| format!("cannot read {}", files::shown(path)))? {
        return Ok(None);
    }
    let bytes = files::read(path)?;
    let text = domain::text::decode(&bytes).map_err(|why| anyhow!("cannot read {}: {why}", files::shown(path)))?;
    Ok(Some(text.into_owned()))
}

fn write(path: &Path, content: Option<&str>) -> Result<()> {
    match content {
        Some(content) if read(path)?.as_deref() == Some(content) => Ok(()),
        Some(content) => files::write_atomic(path, content.as_bytes(), 0o644),
        None => match fs::remove_file(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.with_context(|| format!("cannot delete {}", files::shown(path))),
        },
    }
}
