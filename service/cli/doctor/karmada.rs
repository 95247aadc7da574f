//! Whether a Karmada control plane reads a member's Secret again. Its API does not tell its version; its image does.

use std::path::PathBuf;

use super::report::{Finding, Status};
use crate::{
    cli::kube_api::{Api, FULL_OBJECTS},
    domain::text::quoted,
    infra::kubernetes,
};

const PROGRAM: &str = "karmada-controller-manager";
/// The last (minor, patch) of each release series that never reloads a member's token. Older series never reload, and
/// newer ones always do.
const LAST_WITHOUT_RELOAD: [(u32, u32); 3] = [(16, 8), (17, 5), (18, 2)];

pub enum VersionSource {
    Given(String),
    /// The cluster that runs the control plane's pods.
    Host {
        kubeconfig: PathBuf,
        namespace: String,
    },
}

pub async fn examine(source: Option<&VersionSource>) -> Finding {
    let versions = match source {
        None => Err("Karmada's API does not tell it: give --host-kubeconfig or --karmada-version".to_owned()),
        Some(VersionSource::Given(version)) => Ok(vec![version.clone()]),
        Some(VersionSource::Host { kubeconfig, namespace }) => image_tags(kubeconfig, namespace).await,
    };
    let badness = |finding: &Finding| (finding.status == Status::Failed, finding.status == Status::Skipped);
    match versions.map(|versions| versions.iter().map(|version| judge(version)).max_by_key(badness)) {
        Ok(Some(worst)) => worst,
        Ok(None) => Finding::skipped(format!("no Deployment in --host-namespace runs {PROGRAM}")),
        Err(why) => Finding::skipped(why),
    }
}

async fn image_tags(kubeconfig: &std::path::Path, namespace: &str) -> Result<Vec<String>, String> {
    let api = Api::new(kubernetes::config(Some(kubeconfig)).await.map_err(|why| format!("{why:#}"))?)?;
    let deployments = api.list(&format!("/apis/apps/v1/namespaces/{namespace}/deployments"), &[], FULL_OBJECTS).await?;
    let containers = deployments.iter().filter_map(|each| each["spec"]["template"]["spec"]["containers"].as_array());
    let tag = |image: &str| {
        let name = image.split('@').next()?.rsplit('/').next()?;
        let (name, tag) = name.split_once(':').unwrap_or((name, "latest"));
        name.ends_with(PROGRAM).then(|| tag.to_owned())
    };
    Ok(containers.flatten().filter_map(|container| tag(container["image"].as_str()?)).collect())
}

pub fn judge(version: &str) -> Finding {
    let shown = quoted(version);
    match reloads(version) {
        Some(true) => Finding::passed(format!("Karmada {shown} reads its members' tokens again")),
        Some(false) => Finding::failed(
            "karmada-does-not-reload",
            format!("Karmada {shown} keeps a push-mode member's first token: its informers stop when that expires"),
            "upgrade to 1.19, or to a release after 1.16.8, 1.17.5 or 1.18.2; until then, project no push-mode token",
        ),
        None => Finding::skipped(format!("{shown} does not tell whether this Karmada reloads tokens")),
    }
}

/// `None` for a tag such as `latest`, and for a build that may be from before or after Karmada began to reload tokens.
fn reloads(version: &str) -> Option<bool> {
    let version = version.trim().trim_start_matches('v');
    let (numbers, suffix) = version.split_once(['-', '+']).unwrap_or((version, ""));
    let numbers: Vec<u32> = numbers.split('.').map(str::parse).collect::<Result<_, _>>().ok()?;
    let (&major, &minor, patch) = (numbers.first()?, numbers.get(1)?, numbers.get(2).copied());
    match LAST_WITHOUT_RELOAD.into_iter().find(|(series, _)| (1, *series) == (major, minor)) {
        Some((_, last)) if patch? == last && !suffix.is_empty() => None,
        Some((_, last)) => Some(patch? > last),
        None if (major, minor, patch) == (1, 19, Some(0)) && !suffix.is_empty() && !suffix.starts_with("rc") => None,
        None => Some((major, minor) >= (1, 19)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_judged_only_when_it_tells() {
        let cases = [
            (
                Some(true),
                &["v1.19.0", "1.19", "v1.19.0-rc.0", "v1.16.9", "v1.17.6", "v1.18.3", "v1.20.0-alpha.1", "2.0.0"][..],
            ),
            (Some(false), &["v1.15.9", "v1.16.8", "v1.17.5", "v1.18.2", "v1.18.0-rc.0", "1.9", "v0.20.0"]),
            (None, &["latest", "", "v1", "1.18", "v1.18.2-14-gabcdef0", "v1.19.0-alpha.1"]),
        ];
        for (expected, versions) in cases {
            versions.iter().for_each(|version| assert_eq!(reloads(version), expected, "{version}"));
        }
    }
}
