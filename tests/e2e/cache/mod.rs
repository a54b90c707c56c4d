//! Tests the local and remote build caches, and cobuilds.

mod cobuild;
mod local;
mod remote;
