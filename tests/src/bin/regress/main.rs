//! Runs PostgreSQL's regression suite with and without the cache, and compares the answers.
//! `scripts/test-regress` sets it up.
//!
//! Repeating each query also repeats its effects, so the suite's expected files do not apply.
//! The oracle is a server that has not loaded the library and is sent the same statements.

mod compare;
mod exclusions;
mod relay;
mod server;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs, thread};

use server::{Mode, Server};

/// The schedule's tests, in an order in which they can run one at a time.
fn scheduled_tests(source: &Path) -> Vec<String> {
    let schedule = fs::read_to_string(source.join("parallel_schedule")).expect("read the suite's schedule");
    let groups = schedule.lines().filter_map(|line| line.strip_prefix("test:"));
    groups.flat_map(str::split_whitespace).map(String::from).collect()
}

fn main() -> ExitCode {
    let mut arguments = env::args().skip(1).peekable();
    let is_control = arguments.next_if_eq("--control").is_some();
    let Some(source) = arguments.next().map(PathBuf::from) else {
        eprintln!("usage: regress [--control] SUITE_FOLDER [TEST...]");
        return ExitCode::FAILURE;
    };
    let mut tests: Vec<_> = arguments.collect();
    if tests.is_empty() {
        tests = scheduled_tests(&source);
    }

    let modes: &[Mode] = if is_control { &[Mode::Plain; 2] } else { &[Mode::Plain, Mode::Hinted, Mode::Auto] };
    let servers: Vec<_> = modes.iter().copied().map(Server::start).collect();
    let (mut queries, mut others, mut excluded) = (0, 0, 0);
    let mut differences = vec![0; servers.len()];
    for test in &tests {
        let answers: Vec<_> = thread::scope(|scope| {
            let runs: Vec<_> = servers.iter().map(|server| scope.spawn(|| server.run(&source, test))).collect();
            runs.into_iter().map(|run| run.join().expect("run a test")).collect()
        });
        let plain = &answers[0];
        for statement in plain {
            match (statement.is_excluded(test), statement.is_query) {
                (true, _) => excluded += 1,
                (false, true) => queries += 1,
                (false, false) => others += 1,
            }
        }
        for ((server, got), count) in servers.iter().zip(&answers).zip(&mut differences).skip(1) {
            let name = server.mode.name();
            let mut found: Vec<_> =
                plain.iter().zip(got).filter_map(|(plain, got)| plain.difference(test, got, name)).collect();
            if got.len() != plain.len() {
                found.push(format!("---- {test}, {name}\n{} statements instead of {}\n", got.len(), plain.len()));
            }
            found.iter().for_each(|difference| println!("{difference}"));
            *count += found.len();
        }
    }

    println!(
        "Compared {queries} queries, each sent three times, and {others} other statements in {} tests.",
        tests.len()
    );
    println!("Of {excluded} more, EXPLAIN and the exclusions, only errors and warnings were compared.");
    let mut has_passed = true;
    for (server, differences) in servers.iter().zip(differences).skip(1) {
        let hits = if is_control { 0 } else { server.hits() };
        println!("{}: {hits} hits, {differences} differences", server.mode.name());
        // A cache that stores nothing would agree on everything.
        has_passed &= differences == 0 && (is_control || hits > 0);
    }
    if has_passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
