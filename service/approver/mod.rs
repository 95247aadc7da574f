//! The approver.
