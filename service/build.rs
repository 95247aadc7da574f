//! Generates the KMS v2 client and server, and picks the linker's flags.

use std::{env, error::Error, process::Command};

fn main() -> Result<(), Box<dyn Error>> {
    // Both flags only save memory, so they are left out wherever they might not work.
    if env::var("PROFILE")? == "release" && has_usual_linker() && glibc_minor_version() >= Some(36) {
        // Every process reads the whole table of relocations as it starts. Packed, that is kilobytes, not megabytes.
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
        // loadtest/kms/layout.rs writes this, and says why.
        println!("cargo::rustc-link-arg-bins=-T{}/service/kms/layout.ld", env::var("CARGO_MANIFEST_DIR")?);
        println!("cargo::rerun-if-changed=service/kms/layout.ld");
    }
    // protox parses the `.proto`, so building needs no `protoc`.
    println!("cargo::rerun-if-changed=service/seal/kms_v2.proto");
    let descriptors = protox::compile(["kms_v2.proto"], ["service/seal"])?;
    Ok(tonic_prost_build::configure().build_transport(false).compile_fds(descriptors)?)
}

/// A native build with LLD or GNU ld. mold and gold take no such script.
fn has_usual_linker() -> bool {
    let flags = env::var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    let is_chosen = env::var_os("RUSTC_LINKER").is_some() || flags.contains("link");
    let is_under_mold = env::var_os("MOLD_PATH").is_some();
    env::var("HOST") == env::var("TARGET") && !is_chosen && !is_under_mold
}

fn glibc_minor_version() -> Option<u32> {
    let output = Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?;
    str::from_utf8(&output.stdout).ok()?.trim().strip_prefix("glibc 2.")?.parse().ok()
}
