//! The chart, `setup` and `doctor`.

mod wiring;
