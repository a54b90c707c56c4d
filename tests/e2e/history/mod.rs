//! Tests when the result of an earlier build is reused.

mod copied_skip_files;
mod outputs;
mod up_to_date;
mod up_to_date_cost;
