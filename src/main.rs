//! dronekeeper lends a batch system machines that it does not own. See docs/architecture.md.

mod cli;
mod config;
mod manager;
mod planner;
mod registry;
mod simulation;

fn main() -> std::process::ExitCode {
    cli::main()
}

/// Property tests try the same cases on every run, unless `PROPTEST_RNG_SEED` says otherwise.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    let config = Config { cases, failure_persistence: None, ..Config::default() };
    let rng_seed =
        if config.rng_seed == RngSeed::Random { RngSeed::Fixed(1) } else { config.rng_seed };
    Config { rng_seed, ..config }
}
