//! The files and services that users really have. What psql, kubectl or curl accepts works with the same meaning, or is
//! refused with the cause and the fix.

mod certificates;
mod credentials;
mod grants;
mod issuers;
mod kubeconfigs;
mod mirror;
mod pem_files;
mod postgres;
