//! Schedules that interleave the steps of real misses with writes, invalidations and failures.
//!
//! `STAMPEDE_SEED=7` replays one schedule, and `STAMPEDE_SEED=0..5000` searches many.

use std::ops::Range;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::engine::scheduler::{Fault, KEYS, Scheduler, Selector, Step};
use crate::fixtures::*;

const DEFAULT_SEEDS: Range<u64> = 0..12;
const BACKENDS: usize = 4;
const ACTIONS_PER_SEED: usize = 120;
const FAULTS: [Fault; 2] = [Fault::Cancel, Fault::Terminate];

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("STAMPEDE_SEED") else { return DEFAULT_SEEDS };
    let parse = |number: &str| number.parse::<u64>().expect("STAMPEDE_SEED is a number or a range");
    text.split_once("..").map_or_else(|| parse(&text)..parse(&text) + 1, |(first, end)| parse(first)..parse(end))
}

/// Returns what happened, a line for each event.
fn simulate(scheduler: &mut Scheduler, seed: u64) -> Vec<String> {
    scheduler.reset(&format!("replay with STAMPEDE_SEED={seed}"));
    let random = &mut StdRng::seed_from_u64(seed);
    // Some seeds crowd one key or rarely disturb it, and so reach states that an even mix would not.
    let keys = random.random_range(1..=KEYS);
    let (write_odds, fault_odds) = (random.random_range(0.05..0.3), random.random_range(0.0..0.12));
    for _ in 0..ACTIONS_PER_SEED {
        let (backend, key) = (random.random_range(0..BACKENDS), random.random_range(0..keys));
        if random.random_bool(write_odds) {
            match (scheduler.is_writing(), random.random_range(0..8)) {
                (_, 0) => scheduler.clear(),
                (true, draw) => scheduler.end_write(draw > 1),
                (false, _) => scheduler.begin_write(key, *Selector::ALL.choose(random).expect("a selector")),
            }
        } else if scheduler.is_idle(backend) {
            scheduler.begin_call(backend, key);
        } else if random.random_bool(fault_odds) {
            scheduler.fail(backend, *FAULTS.choose(random).expect("a fault"));
        } else if scheduler.step_of(backend).is_some() {
            scheduler.advance(backend);
        }
    }
    scheduler.finish()
}

#[test]
fn seeded_schedules_compute_once_serve_nothing_invalidated_and_end() {
    let (cluster, _db) = start();
    let mut scheduler = Scheduler::new(&cluster, BACKENDS);
    for seed in seeds() {
        let events = simulate(&mut scheduler, seed);
        assert!(events.iter().any(|event| event.contains("Started")), "seed {seed} computed nothing");
    }
}

#[test]
fn a_seed_replays_event_for_event() {
    let (cluster, _db) = start();
    let mut scheduler = Scheduler::new(&cluster, BACKENDS);
    let [first, other, again] = [1, 2, 1].map(|seed| simulate(&mut scheduler, seed));
    assert_eq!(first, again);
    assert_ne!(first, other);
}

/// Stops backend 0 at `step`, with the others as far into their own calls as they can get.
fn hold_leader_at(scheduler: &mut Scheduler, key: usize, step: Step) {
    (0..BACKENDS).for_each(|backend| scheduler.begin_call(backend, key));
    while scheduler.step_of(0) != Some(step) {
        scheduler.advance(0);
    }
    if step != Step::Missed {
        (1..BACKENDS).for_each(|waiter| scheduler.advance(waiter));
        // One waiter stays between joining and sleeping, where a wake-up could be lost.
        for waiter in 2..BACKENDS {
            if scheduler.step_of(waiter) == Some(Step::Joined) {
                scheduler.advance(waiter);
            }
        }
    }
}

#[test]
fn whichever_step_the_leader_fails_at_the_others_get_one_computation() {
    let (cluster, _db) = start();
    let mut scheduler = Scheduler::new(&cluster, BACKENDS);
    for step in Step::OF_A_LEADER {
        for (fault, key) in FAULTS.into_iter().flat_map(|fault| (0..KEYS).map(move |key| (fault, key))) {
            scheduler.reset(&format!("{fault:?} at {step:?}"));
            hold_leader_at(&mut scheduler, key, step);
            let computations = scheduler.computations();
            scheduler.fail(0, fault);
            scheduler.finish();
            assert_eq!(scheduler.computations() - computations, usize::from(step != Step::Published));
        }
    }
}

#[test]
fn whichever_step_an_invalidation_commits_at_later_calls_see_the_write() {
    let (cluster, _db) = start();
    let mut scheduler = Scheduler::new(&cluster, BACKENDS + 1);
    for step in Step::OF_A_LEADER {
        for (selector, key) in Selector::ALL.into_iter().flat_map(|one| (0..KEYS).map(move |key| (one, key))) {
            scheduler.reset(&format!("{selector:?} at {step:?}"));
            hold_leader_at(&mut scheduler, key, step);
            scheduler.begin_write(key, selector);
            scheduler.end_write(true);
            scheduler.begin_call(BACKENDS, key);
            let events = scheduler.finish();
            assert!(events.iter().any(|event| event.starts_with(&format!("{BACKENDS} gets version 1"))));
        }
    }
}
