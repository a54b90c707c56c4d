//! The real tracker and reactor on real checkouts, compared with what git says when it is asked afresh.

mod changed_projects;
mod event_cost;
mod fixture;
mod fresh_snapshot;
mod handles;
mod input_sets;
mod path_watches;
mod property;
mod snapshots;
