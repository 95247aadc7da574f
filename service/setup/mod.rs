//! `brevet setup`: the files that wire one cluster to Brevet, and the steps that put them to work.
//!
//! It reads local files and asks no server. What Brevet needs to start never depends on anything written here.

mod apiserver;
mod documents;
mod gate;
mod kms;
mod member;
mod operator;
mod options;
mod plan;
mod pull;
mod push;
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

/// Everything that would be written, checked whole. Nothing is written yet.
pub fn plan(options: &Options) -> Result<Plan> {
    let site = Site::load(options)?;
    let mut plan = Plan::new(options.folder());
    match options.mode {
        None => {
            wire(&site, &mut plan)?;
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
        Host::Apiserver => apiserver::plan(site, plan),
        Host::KarmadaOperator => operator::plan(site, plan),
        Host::Gate => gate::plan(site, plan),
    }
}
