//! Every `unsafe` block.
#![allow(unsafe_code)]

pub mod descriptor;
pub mod process;
