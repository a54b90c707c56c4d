//! Tests how the configuration and a command line become a plan, or a hand-over to native Rush.

mod explain;
mod hand_over;
mod invalid_configuration;
