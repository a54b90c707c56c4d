//! A build daemon for Rush monorepos.
#![allow(dead_code, unused_imports)]

mod base;
mod engine;
mod inputs;
mod protocol;
mod reactor;
mod store;
mod sys;
mod workspace;
