//! Makes random changes to a real checkout, and checks after each step that a warm daemon has missed none.
//!
//! `RUSHD_TEST_STEPS` makes the runs longer, and `RUSHD_TEST_SEED` picks others.

mod sources;
