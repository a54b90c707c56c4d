//! Tests how the configuration and a command line become a plan, or a hand-over to native Rush.

mod changed_commands;
mod changed_during_build;
mod changed_project_settings;
mod changed_while_waiting;
mod explain;
mod hand_over;
mod invalid_configuration;
mod releases;
