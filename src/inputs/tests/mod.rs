//! The real tracker and reactor on real checkouts, compared with what git says when it is asked afresh.

mod guards;
mod lists;
mod oracle;
mod property;
mod rig;
mod selector;
mod snapshots;
