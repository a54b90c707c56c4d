//! Tests the local and remote build caches, and cobuilds.

mod cobuild;
mod later_saves;
mod local;
mod remote;
mod restore;
