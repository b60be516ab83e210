//! Any text is refused with a place, or else can be explained and given to an engine.

#![no_main]

use bdpl_compiler::QueryLimits;
use bdpl_engine::{Engine, Limits};

libfuzzer_sys::fuzz_target!(|text: &str| {
    match bdpl_compiler::compile("q", "q.bdpl", text, QueryLimits::default()) {
        Ok(plan) => {
            assert!(plan.to_string().starts_with("query q"));
            let mut engine = Engine::new(Limits::default());
            engine.add(plan.into()).unwrap();
            assert!(engine.remove("q") && engine.stats().registrations == 0);
        }
        Err(error) => assert!(error.to_string().starts_with("q.bdpl:")),
    }
});
