//! The real planner against systems that fail, in virtual time. See docs/testing.md.
//!
//! A script says what goes wrong when. The scenarios are in tests/scenarios, and [`chaos`] writes a
//! script for each seed. The [`harness`] plays a script, and a [`checker`] watches every step. The
//! result is a timeline, and the first safety rule that was broken, if any.

mod chaos;
mod checker;
mod harness;
mod markets;
mod script;
mod systems;

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};

use self::harness::Harness;

/// Plays a script, and returns its timeline if `keep_timeline`, or else an empty one.
fn play(script: &str, seed: u64, keep_timeline: bool) -> (String, Result<(), String>) {
    let (config, steps) = script::parse(script);
    let mut harness = Harness::new(&config, seed, keep_timeline);
    let result = steps.iter().try_for_each(|(line, step)| harness.perform(line, step));
    (harness.timeline(), result)
}

fn scripts_in(folder: &str) -> Vec<PathBuf> {
    let files = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let scripts: Vec<_> = files.filter(|file| file.extension() == Some("txt".as_ref())).collect();
    assert!(!scripts.is_empty());
    scripts
}

/// `EXPECTORATE=overwrite` stores the output instead of comparing it.
#[test]
fn scenarios_give_their_stored_output() {
    for script in scripts_in("tests/scenarios") {
        let (timeline, result) = play(&std::fs::read_to_string(&script).unwrap(), 0, true);
        assert_eq!(result, Ok(()), "{}\n{timeline}", script.display());
        expectorate::assert_contents(script.with_extension("out"), &timeline);
    }
}

/// `SEEDS=100000` tries more, and `SEEDS=17..18` just one.
#[test]
fn no_seed_breaks_a_safety_rule() {
    let seeds = std::env::var("SEEDS").unwrap_or_else(|_| "12000".to_owned());
    let (first, end) = seeds.split_once("..").unwrap_or(("0", &seeds));
    let (next, end) = (AtomicU64::new(first.parse().unwrap()), end.parse::<u64>().unwrap());
    let find_failure = || {
        let mut seeds = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .take_while(|&seed| seed < end);
        let failed = seeds.find(|&seed| play(&chaos::script(seed), seed, false).1.is_err());
        failed.inspect(|_| next.store(end, Ordering::Relaxed))
    };
    let failed = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..std::thread::available_parallelism().unwrap().get())
            .map(|_| scope.spawn(find_failure))
            .collect();
        threads.into_iter().filter_map(|thread| thread.join().unwrap()).min()
    });
    if let Some(seed) = failed {
        let script = chaos::script(seed);
        let (timeline, result) = play(&script, seed, true);
        let config = script.split("---").next().unwrap();
        let file = std::env::temp_dir().join(format!("{seed}.txt"));
        std::fs::write(&file, &script).unwrap();
        panic!(
            "{config}\n{timeline}\nseed {seed}: {}\nSEEDS={seed}..{} repeats it, and {} has its script",
            result.unwrap_err(),
            seed + 1,
            file.display()
        );
    }
}

/// Each file is the script that a seed gave when it found a fault, and is named after that seed. As
/// a stored script, it keeps its coincidence when [`chaos`] changes.
#[test]
fn scripts_with_rare_coincidences_break_none_either() {
    for script in scripts_in("tests/scenarios/seeds") {
        let seed = script.file_stem().unwrap().to_str().unwrap().parse().unwrap();
        let (_, result) = play(&std::fs::read_to_string(&script).unwrap(), seed, false);
        assert_eq!(result, Ok(()), "{}", script.display());
    }
}

#[test]
fn a_seed_always_plays_the_same() {
    let script = chaos::script(7);
    assert_eq!(play(&script, 7, true), play(&script, 7, true));
}
