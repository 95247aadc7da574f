//! The kms.
