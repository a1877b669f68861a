//! Runs the soak for any length of time. `scripts/soak` sets it up.

use std::process::ExitCode;
use std::time::Duration;

use stampede_tests::soak::Soak;

const DEFAULT_DURATION: Duration = Duration::from_secs(45);

fn parse(mut arguments: impl Iterator<Item = String>) -> Option<Soak> {
    let mut soak = Soak { duration: DEFAULT_DURATION, seed: rand::random::<u32>().into(), is_preloaded: false };
    while let Some(option) = arguments.next() {
        let mut number = || arguments.next()?.parse::<u64>().ok();
        match option.as_str() {
            "--seconds" => soak.duration = Duration::from_secs(number().filter(|seconds| *seconds > 0)?),
            "--seed" => soak.seed = number()?,
            "--preload" => soak.is_preloaded = true,
            _ => return None,
        }
    }
    Some(soak)
}

fn main() -> ExitCode {
    let Some(soak) = parse(std::env::args().skip(1)) else {
        eprintln!("usage: soak [--seconds N] [--seed S] [--preload]");
        return ExitCode::FAILURE;
    };
    println!("Soaking for {} s with seed {}", soak.duration.as_secs(), soak.seed);
    println!("{}", soak.run());
    println!("Passed: no wrong value, no crash but the injected ones, no stuck lock, no lost space");
    ExitCode::SUCCESS
}
