//! The chart, `setup` and `doctor`.
