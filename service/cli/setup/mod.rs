//! `brevet setup`: the files that wire one cluster to Brevet, and the steps that put them to work.
//!
//! It reads local files and asks no server. What Brevet needs to start never depends on anything written here.

mod apiserver;
pub mod command;
pub mod documents;
mod follower;
pub mod gate;
mod kms;
pub mod member;
mod operator;
mod options;
mod placement;
mod plan;
mod pod;
mod pull;
pub mod push;
mod site;
mod users;

use anyhow::Result;

pub use self::{
    options::Options,
    plan::{Plan, shell},
};
use self::{
    options::{Host, Mode},
    site::Site,
};

/// Builds and checks every file and step. Nothing is written yet.
pub fn plan(options: &Options) -> Result<Plan> {
    let site = Site::load(options)?;
    let mut plan = Plan::new(options.folder());
    match options.mode {
        None => {
            wire(&site, &mut plan)?;
            placement::plan(&site, &mut plan)?;
            let target = users::plan(&site, &mut plan)?;
            plan.step("Test it, with an admin's kubeconfig and a company JWT:", [site.doctor(&target, "JWT")]);
        }
        Some(Mode::Push) => push::plan(&site, &mut plan)?,
        Some(Mode::Pull) => pull::plan(&site, &mut plan)?,
    }
    Ok(plan)
}

/// Makes the cluster accept Brevet's tokens.
fn wire(site: &Site<'_>, plan: &mut Plan) -> Result<()> {
    match site.options.host {
        Host::Apiserver => gate::for_agents(site, plan).and_then(|()| apiserver::plan(site, plan)),
        Host::KarmadaOperator => gate::for_agents(site, plan).and_then(|()| operator::plan(site, plan)),
        Host::Gate => gate::plan(site, plan),
    }
}
