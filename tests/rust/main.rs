//! The crate's tests. Every fast path is compared with `oracle`.

mod combiners;
mod components;
mod extremes;
mod file;
mod model;
mod oracle;
mod problems;
mod search;
mod serving;
mod streams;
mod tables;
