//! Tests when the result of an earlier build is reused.

mod copied_skip_files;
mod outputs;
mod simultaneous_runs;
mod up_to_date;
mod up_to_date_cost;
