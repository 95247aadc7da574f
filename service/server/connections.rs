//! How much memory the server's connections may hold.

use super::config::Config;
use crate::infra::container;

/// For each of the two pools: a base, and room for the idle connections of each cluster's apiservers.
const BASE: usize = 40 << 20;
const FOR_EACH_CLUSTER: usize = 128 << 10;
/// The largest admission review must fit, with room to spare.
const SMALLEST_POOL: usize = 16 << 20;

/// The limit of each pool, in bytes.
pub fn pool_size(config: &Config) -> usize {
    let by_default = || default_pool_size(config.clusters().len(), container::memory_limit());
    config.settings.connection_memory.map_or_else(by_default, |both| both / 2)
}

/// Together the pools take two fifths of a container at most, which leaves the rest for revocations and caches.
fn default_pool_size(clusters: usize, container: Option<usize>) -> usize {
    (BASE + clusters * FOR_EACH_CLUSTER).min(container.unwrap_or(usize::MAX) / 5).max(SMALLEST_POOL)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_grows_with_the_fleet_but_not_past_the_container() {
        let mib =
            |clusters, container: Option<usize>| default_pool_size(clusters, container.map(|mib| mib << 20)) >> 20;
        assert_eq!([mib(1, None), mib(1, Some(256)), mib(1, Some(64))], [40, 40, 16]);
        assert_eq!([mib(5000, None), mib(5000, Some(256)), mib(5000, Some(8192))], [665, 51, 665]);
    }
}
