//! `brevet gate`, between real clients and a real apiserver that has no webhook.

mod impersonation;
mod kubelet;
mod operations;
mod requests;
mod rig;
mod streams;
mod upgrades;
mod wire;

use self::rig::Rig;

/// Runs scenarios one after another behind one apiserver, and names each as it starts.
macro_rules! scenarios {
    ($rig:expr, $($scenario:path),+ $(,)?) => {
        $(eprintln!("scenario {}", stringify!($scenario)); Box::pin($scenario($rig)).await;)+
    };
}

#[tokio::test]
#[ignore = "needs kube-apiserver, etcd and kubectl: tests/run"]
async fn the_gate_serves_each_caller_as_itself_for_as_long_as_its_token_lives() {
    let rig = Rig::start(&["--http2-max-streams-per-connection=10"]).await;
    let gate = rig.gate(&[]).await;
    scenarios!(
        (&rig, &gate),
        requests::kubectl_works_and_the_cluster_sees_the_real_user,
        requests::a_name_that_is_not_ascii_arrives_as_it_is,
        requests::only_a_live_token_for_this_cluster_gets_in,
        impersonation::a_caller_without_the_right_cannot_impersonate_by_any_spelling,
        impersonation::each_part_of_an_identity_needs_its_own_right,
        impersonation::a_projected_impersonator_token_works_as_karmada_uses_it,
        streams::revocation_ends_a_tokens_watches_and_no_others,
        streams::expiry_ends_a_watch,
        streams::a_watch_that_is_cut_again_and_again_misses_nothing,
        streams::an_informer_goes_on_with_its_fresh_token,
        streams::more_watches_than_a_connection_holds_share_one_review,
        streams::a_stalled_reader_holds_back_nobody_and_is_still_cut,
        upgrades::exec_and_attach_work_by_websocket_and_by_spdy,
        upgrades::revocation_ends_exec_port_forward_and_logs,
        upgrades::expiry_ends_an_exec,
        upgrades::a_websocket_may_carry_its_token_as_a_subprotocol,
        upgrades::a_refused_upgrade_opens_no_tunnel,
    );
}

#[tokio::test]
#[ignore = "needs kube-apiserver, etcd and kubectl: tests/run"]
async fn the_gate_rides_out_rotations_outages_and_restarts() {
    let mut rig = Rig::start(&["--goaway-chance=0.02"]).await;
    scenarios!(
        &mut rig,
        operations::its_own_credential_and_its_certificate_rotate_under_an_open_watch,
        operations::an_exec_plugin_is_run_again_when_its_token_is_refused,
        operations::it_shows_brevet_the_caller_token_or_certificate,
        operations::known_tokens_ride_out_an_outage_and_new_ones_get_503,
        operations::a_brevet_that_hangs_ends_streams_when_the_grace_runs_out,
        operations::no_request_is_lost_when_the_apiserver_says_goodbye_to_a_connection,
        operations::a_stop_ends_watches_cleanly_and_lets_an_exec_finish,
        operations::an_apiserver_that_is_away_gives_502_until_it_is_back,
    );
}
