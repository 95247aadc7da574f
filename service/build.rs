//! Generates the KMS v2 client and server.

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    // protox parses the `.proto`, so building needs no `protoc`.
    println!("cargo::rerun-if-changed=service/infra/seal/kms_v2.proto");
    let descriptors = protox::compile(["kms_v2.proto"], ["service/infra/seal"])?;
    Ok(tonic_prost_build::configure().build_transport(false).compile_fds(descriptors)?)
}
