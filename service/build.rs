//! Generates the KMS v2 client and server. protox parses the `.proto`, so building needs no `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=service/seal/kms_v2.proto");
    let descriptors = protox::compile(["kms_v2.proto"], ["service/seal"])?;
    Ok(tonic_prost_build::configure().build_transport(false).compile_fds(descriptors)?)
}
