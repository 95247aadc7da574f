//! The benchmark.

#[derive(clap::Args)]
pub struct Args {}

pub async fn run(_: Args) {
    panic!("this benchmark is not built yet")
}
