//! All targets in one program, which `cargo xtask fuzz` builds and runs.

#![no_main]

use std::sync::LazyLock;

use pult_fuzz::Target;

static TARGET: LazyLock<&Target> = LazyLock::new(pult_fuzz::prepare_or_list);

libfuzzer_sys::fuzz_target!(init: LazyLock::force(&TARGET), |input: &[u8]| {
    (TARGET.check)(input);
});
