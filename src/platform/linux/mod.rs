//! Every `unsafe` block.
#![allow(unsafe_code)]

pub mod descriptor;
pub mod inheritance;
pub mod local_time;
pub mod memory;
pub mod notification;
pub mod process;
pub mod process_table;
mod unwinder;
