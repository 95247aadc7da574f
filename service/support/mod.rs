//! Small things that every command needs: text, files, time, YAML and signals.

pub mod clock;
pub mod duration;
pub mod files;
pub mod signals;
pub mod text;
pub mod yaml;
