//! The inventory, what `revoke` says of its effect, the roles, and moving and refiling.

mod auditing;
mod bounds;
mod copying;
mod gaps;
mod listing;
mod older;
mod refiling;
mod revoking;
mod rig;
mod roles;
mod slips;
mod warnings;

macro_rules! on_both_stores {
    ($($module:ident::$name:ident,)*) => {
        mod sqlite {
            $(#[tokio::test]
            async fn $name() {
                super::$module::$name(super::rig::Rig::on_sqlite(|setup| setup).await).await;
            })*
        }
        mod postgres {
            $(#[tokio::test]
            #[ignore = "needs Postgres: tests/run"]
            async fn $name() {
                super::$module::$name(super::rig::Rig::on_postgres(|setup| setup).await).await;
            })*
        }
    };
}

on_both_stores! {
    listing::each_filter_finds_its_tokens_and_pages_lose_none,
    revoking::each_kind_counts_what_it_kills_and_a_dry_run_kills_nothing,
    roles::a_tenant_learns_nothing_of_a_neighbours_tokens,
    roles::a_tenant_revokes_blocks_and_lifts_only_its_own,
    bounds::old_records_are_swept_and_live_ones_never,
    bounds::a_full_inventory_trims_the_largest_namespace_and_says_so,
    gaps::a_crash_is_admitted_and_a_clean_stop_loses_nothing,
}
