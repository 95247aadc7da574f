//! The seal's back ends and the KMS plugin.
