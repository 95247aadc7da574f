//! `brevet join --out`: the member's file and complete manifests, for GitOps to apply.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::Value;

use super::facts::Facts;
use crate::{
    cli::{
        fleet::{
            files::{MemberFiles, Place},
            objects::{NAMESPACE, Name},
        },
        setup::{self, Plan, documents},
    },
    infra::yaml,
};

pub const NO_MIGRATION: &str = "this member has credentials or an address from before, and must be moved in a fixed \
                                order: run `brevet join` without --out once, and then with it";
const MEMBERS: &str = "members";
const SECRET_FILE: &str = "member-secret.yaml";

pub struct Manifests {
    pub files: MemberFiles,
    pub control_plane: Vec<Value>,
    pub member: Vec<Value>,
    /// The gate's key, in a file of its own so that it can be sealed.
    pub secret: Option<Value>,
}

impl Manifests {
    pub async fn write(self, facts: &Facts<'_>, folder: &Path) -> Result<()> {
        let mut plan = Plan::new(folder.to_owned());
        let purposes = ["the member, for Brevet's config to include", "a copy of its keys, to keep beside that file"];
        let names = MemberFiles::names(facts.name);
        for ((name, purpose), content) in names.iter().zip(purposes).zip([self.files.yaml, self.files.keys]) {
            if let Some(content) = content {
                plan.text(&format!("{MEMBERS}/{name}"), purpose, content);
            }
        }
        if let Some(webhooks) = facts.placement.configurations()? {
            let purpose = "to apply to the control plane first, in place of an older copy from any member";
            plan.yaml("placement-webhooks.yaml", purpose, &webhooks)?;
        }
        let sides = [
            ("control-plane", "to apply to the control plane", &facts.karmada, self.control_plane),
            ("member", "to apply to the member", &facts.member, self.member),
        ];
        for (side, purpose, cluster, objects) in sides {
            // Others keep things in these namespaces, which a tool that prunes would delete with the member's file.
            let (namespaces, objects): (Vec<_>, Vec<_>) =
                objects.into_iter().partition(|each| each["kind"] == NAMESPACE.1);
            let present = cluster.existing(namespaces.iter().map(Name::of)).await?;
            let missing: Vec<_> = namespaces.into_iter().filter(|each| !present.contains(&Name::of(each))).collect();
            if !missing.is_empty() {
                plan.yaml(&format!("{side}-namespaces.yaml"), "to create there once, and never to prune", &missing)?;
            }
            plan.yaml(&format!("{side}.yaml"), purpose, &objects)?;
        }
        if let Some(secret) = self.secret {
            plan.secret(
                SECRET_FILE,
                "the gate's key and its token for the feed, to apply to the member",
                &documents::yaml(&[secret])?,
            );
        }
        plan.write(facts.options.force)?;
        setup::command::show(&plan)
    }
}

/// The member's files from an earlier run into the same folder, so that what an operator has added stays.
pub async fn member_files(facts: &Facts<'_>) -> Result<MemberFiles> {
    Place::Folder(in_the_folder(facts, MEMBERS)).read(facts.name).await
}

/// The gate's Secret from an earlier run into the same folder.
pub fn earlier_secret(facts: &Facts<'_>) -> Option<Value> {
    yaml::load(&in_the_folder(facts, SECRET_FILE)).ok()
}

fn in_the_folder(facts: &Facts<'_>, name: &str) -> PathBuf {
    facts.options.out.clone().unwrap_or_default().join(name)
}
