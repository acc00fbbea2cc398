//! Hands the harnesses of src/fuzzing to libFuzzer.

use std::path::Path;

use indivis::fuzzing::{TARGETS, Target};

pub fn target(name: &str) -> &'static Target {
    TARGETS.iter().find(|target| target.name == name).expect("a harness has the binary's name")
}

/// Writes the seeds into the corpus, which is the first folder among the arguments.
pub fn sow(target: &Target) {
    let Some(corpus) = std::env::args().find(|argument| Path::new(argument).is_dir()) else { return };
    for (number, seed) in (target.seeds)().iter().enumerate() {
        std::fs::write(format!("{corpus}/seed-{number}"), seed).expect("the corpus can be written");
    }
}

/// Makes a binary run the harness of its own name.
#[macro_export]
macro_rules! harness {
    () => {
        libfuzzer_sys::fuzz_target!(
            init: $crate::sow($crate::target(env!("CARGO_BIN_NAME"))),
            |input: &[u8]| ($crate::target(env!("CARGO_BIN_NAME")).check)(input)
        );
    };
}
