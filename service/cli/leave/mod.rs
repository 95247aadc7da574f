//! `brevet leave`: takes a member out of Karmada and out of Brevet, with all that `join` or `karmadactl` made for it.
//!
//! Karmada deletes a member's workloads when its Cluster goes. So to keep them, Karmada first loses every way into the
//! member, and the Cluster goes last. To delete them, the Cluster goes first.

mod control_plane;
mod credentials;
mod member;

use std::io::IsTerminal;

use anyhow::{Result, bail, ensure};

use self::{control_plane::ControlPlane, credentials::Credentials, member::Member};
use super::{
    fleet::{access::Access, karmada, members, objects::text, steps::Steps},
    output,
};
use crate::{
    domain::{targets, text::nearest},
    server::members::Mode,
};

pub type Args = Box<Flags>;

#[derive(clap::Args)]
pub struct Flags {
    /// The member's name
    name: String,
    /// Have Karmada delete what it placed on the member, the namespaces that it made there included
    #[arg(long)]
    delete_workloads: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    /// Show the plan, and change nothing
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
    #[command(flatten)]
    access: Access,
}

pub async fn run(flags: Args) -> Result<()> {
    let (name, access) = (flags.name.as_str(), &flags.access);
    targets::check_namespace(name)?;
    let brevet = access.brevet().await?;
    let known = members::known(&brevet, name).await?.member;
    access.control_plane_name(members::list(&brevet, 1).await?.karmada.as_ref(), known.as_ref())?;
    let karmada = ControlPlane::inspect(access.control_plane().await?, name, access.timeout).await?;
    let id = karmada.cluster.as_ref().map(|cluster| text(&cluster["spec"]["id"]));
    let member = Member::inspect(access, name, id).await?;
    // An agent can rewrite its Cluster, so the config's word counts first.
    let mode = known.as_ref().map(|known| known.mode).or(karmada.cluster.as_ref().map(karmada::mode_of));
    let place = access.place(access.host().await?.as_ref())?;
    let credentials = Credentials::inspect(&brevet, place, name, (known, mode), access.timeout).await?;

    let (mut steps, is_cluster_first) = (Steps::default(), flags.delete_workloads && karmada.cluster.is_some());
    if is_cluster_first {
        karmada.add_deletion_with_workloads(&mut steps)?;
    }
    credentials.add_to(&mut steps);
    karmada.add_secrets(&mut steps);
    if let Ok(member) = &member {
        member.add_to(&mut steps);
    }
    if !is_cluster_first {
        let is_cut_off = member.as_ref().is_ok_and(|member| mode == Some(Mode::Push) || member.has_agent());
        karmada.add_deletion_without_workloads(&mut steps, is_cut_off);
    }
    karmada.add_leftovers(&mut steps);
    if steps.is_empty() {
        let known = members::list(&brevet, usize::MAX).await?.items;
        let near = nearest(name, known.iter().map(|member| member.name.as_str()));
        let hint = near.map(|near| format!(": did you mean {near}?")).unwrap_or_default();
        bail!("there is nothing to remove: neither Brevet nor Karmada has a member {name}{hint}");
    }

    steps.show()?;
    if let Err(why) = &member {
        output::warn(format_args!("nothing in the member can be removed, since {why}"));
    }
    if flags.dry_run {
        return output::line("This was a dry run: nothing has changed.");
    }
    if !flags.yes {
        confirm(name)?;
    }
    steps.run().await?;
    if member.is_err() {
        output::warn(format_args!(
            "left in the member: {}. To remove that once it can be reached: brevet leave {name} --member-kubeconfig FILE",
            member::what_remains(mode)
        ));
    } else if mode == Some(Mode::Push) {
        output::line("If the member's apiserver has flags from `brevet setup`, take them out.")?;
    }
    let workloads = match karmada.cluster {
        Some(_) if is_cluster_first => ", and its workloads are deleted",
        Some(_) => ", and its workloads are kept",
        None => "",
    };
    output::line(format_args!("{name} has left{workloads}"))
}

fn confirm(name: &str) -> Result<()> {
    ensure!(std::io::stdin().is_terminal(), "nothing has changed: there is no terminal to ask on, so pass --yes");
    ensure!(output::confirm(format_args!("Remove {name}?"))?, "nothing has changed");
    Ok(())
}
