//! Delivering tokens: files, kubectl and Secrets.
