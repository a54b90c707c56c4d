//! Tests the helper processes that run a repository's own code.

mod plugin_providers;
mod plugin_verdicts;
