//! `brevet approver` and `brevet cert`.

mod api;
mod approving;
mod cases;
mod cluster;
mod etcd;
mod offline;
mod pair;
mod renewing;
mod server;
