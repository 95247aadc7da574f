//! Several replicas, rotation, reloads and faults.
