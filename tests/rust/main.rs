//! The crate's tests. Every fast path is compared with `oracle`.

mod components;
mod extremes;
mod file;
mod model;
mod oracle;
mod problems;
mod search;
