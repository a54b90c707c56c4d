//! Every `unsafe` block.
#![allow(unsafe_code)]
