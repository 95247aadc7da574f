//! The setup.
