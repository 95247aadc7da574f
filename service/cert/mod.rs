//! The cert.
