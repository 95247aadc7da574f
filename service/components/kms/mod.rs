//! `brevet kms`: a Kubernetes KMS v2 plugin on any back end of the seal.

mod back_end;
mod metrics;
mod reload;
mod service;
mod socket;

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::Result;
use axum::body::Body;
use http::{Request, Response};
use hyper::body::Incoming;
use tower::ServiceExt;

use self::{back_end::BackEnd, metrics::Metrics, reload::ConfigFile, service::Service};
use crate::infra::{
    files::shown,
    net::listener::{Budget, LARGEST_GRPC_MESSAGE, serve_grpc},
    observe::ops,
    seal::kms_v2::key_management_service_server::KeyManagementServiceServer,
    signals,
};

/// Room for some 200 calls at once.
const CONNECTION_MEMORY: usize = 16 << 20;
/// By then every call that was in progress at a stop has had its answer.
const DRAIN: Duration = Duration::from_secs(3);

pub struct Options {
    pub socket: PathBuf,
    pub config: PathBuf,
    pub socket_group: Option<u32>,
    pub ops_listen: Option<SocketAddr>,
}

/// Serves until SIGTERM. It waits for nothing to start: until the back end answers, calls fail with the reason.
pub async fn run(options: Options) -> Result<()> {
    let stop = signals::shutdown()?;
    let mut config = ConfigFile::new(options.config)?;
    let mut registry = ops::registry();
    let metrics = Metrics::register(&mut registry);
    let budget = Budget::new(CONNECTION_MEMORY, 0);
    budget.register(&mut registry);
    let back_end = Arc::new(BackEnd::new(config.open()?, metrics.back_end_up.clone()));
    let (listener, claim) = socket::listen(&options.socket, options.socket_group).await?;
    if let Some(address) = options.ops_listen {
        let back_end = Arc::clone(&back_end);
        ops::spawn(address, ops::router(registry, move || back_end.health())).await?;
    }
    tracing::info!("serving KMS v2 on {}", shown(claim.path()));
    tokio::spawn(Arc::clone(&back_end).watch());
    tokio::spawn(config.follow(Arc::clone(&back_end), metrics.clone()));

    let service = KeyManagementServiceServer::new(Service { back_end, metrics });
    // The apiserver sends 1 KiB each of ciphertext and key id, and 32 KiB of annotations, at most.
    let service = service.max_decoding_message_size(LARGEST_GRPC_MESSAGE);
    let handler = ServiceExt::<Request<Incoming>>::map_response(service, |answer: Response<_>| answer.map(Body::new));
    let drained = async {
        stop.cancelled().await;
        tokio::time::sleep(DRAIN).await;
    };
    tokio::select! {
        () = serve_grpc(listener, handler, budget, stop.clone()) => {}
        () = drained => {}
    }
    Ok(())
}
