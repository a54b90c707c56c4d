//! Rush's configuration as plain data.
