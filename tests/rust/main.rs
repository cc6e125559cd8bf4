//! The crate's tests. Every fast path is compared with `oracle`.

mod components;
mod oracle;
mod problems;
mod search;
