//! Feeds libFuzzer's inputs to the target that `FUZZ_TARGET` names. `../run` builds and starts it.

#![no_main]

use std::env;
use std::path::Path;
use std::sync::LazyLock;

use rushd::fuzzing::Fuzzer;

thread_local! {
    static FUZZER: Fuzzer = Fuzzer::new(Path::new(&env::var("FUZZ_SCRATCH").unwrap()));
}

static TARGET: LazyLock<String> = LazyLock::new(|| env::var("FUZZ_TARGET").unwrap());

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    FUZZER.with(|fuzzer| fuzzer.feed(&TARGET, input));
});
