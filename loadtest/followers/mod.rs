//! What followers cost their server, and what they save an apiserver.

mod fleet;
mod near;

#[derive(clap::Args)]
pub struct Args {
    /// Simulated followers, each of its own cluster
    #[arg(long, default_value_t = 5000, value_parser = clap::value_parser!(u32).range(1..=15_000))]
    followers: u32,
    /// Revocations that concern all of them
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..=200))]
    revocations: u32,
    /// Requests to the apiserver on each path
    #[arg(long, default_value_t = 2000, value_parser = clap::value_parser!(u32).range(10..=100_000))]
    requests: u32,
}

pub async fn run(args: Args) {
    near::run(args.requests).await;
    fleet::run(args.followers as usize, args.revocations).await;
}

fn row(what: &str, figure: f64, unit: &str, limit: Option<f64>) {
    let target = limit.map(|limit| format!("target: under {limit}, {}", crate::latency::verdict(figure < limit)));
    println!("  {what:<58} {figure:>8.2} {unit:<6}{}", target.unwrap_or_default());
}
