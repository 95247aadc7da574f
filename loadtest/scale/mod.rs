//! A large fleet within the chart's memory limit: many trusts, many clusters, many members, and many revocations.

mod clusters;
mod members;
mod peaks;
mod restore;
mod trusts;

#[derive(clap::Args)]
pub struct Args {
    /// Measure only this
    #[arg(long)]
    only: Option<Part>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    Trusts,
    Clusters,
    Members,
    Restore,
}

pub async fn run(args: Args) {
    let is_wanted = |part: Part| args.only.is_none_or(|only| only == part);
    if is_wanted(Part::Trusts) {
        trusts::run().await;
    }
    if is_wanted(Part::Clusters) {
        clusters::run().await;
    }
    if is_wanted(Part::Members) {
        members::run().await;
    }
    if is_wanted(Part::Restore) {
        restore::run().await;
    }
}
