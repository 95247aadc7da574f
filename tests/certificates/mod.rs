//! The approver and `brevet cert`.
