//! Measures the cache against its peers and its goals. `scripts/bench` runs it.

mod cases;
mod chart;
mod duel;
mod figures;
mod keys;
mod loads;
mod page;
mod peers;
mod pgbench;
mod rounds;
mod server;

use std::env;
use std::panic::catch_unwind;
use std::process::ExitCode;
use std::time::Instant;

use cases::{CASES, Case};
use figures::Outcome;
use page::Section;
use rounds::Pace;

const USAGE: &str = "usage: bench [--quick] [--rounds=N] [--seconds=S] [--write] [--list] [CASE_FILTER...]";

struct Options {
    pace: Pace,
    writes_page: bool,
    only_lists: bool,
    cases: Vec<&'static Case>,
}

impl Options {
    fn parse(arguments: &[String]) -> Result<Self, String> {
        let has = |flag| arguments.iter().any(|argument| argument == flag);
        let mut pace = if has("--quick") { Pace::QUICK } else { Pace::FULL };
        let mut filters = Vec::new();
        for argument in arguments {
            let not_positive = || format!("{argument} needs a positive number");
            match argument.split_once('=') {
                Some(("--rounds", text)) => {
                    pace.rounds = text.parse().ok().filter(|rounds| *rounds > 0).ok_or_else(not_positive)?;
                }
                Some(("--seconds", text)) => {
                    let is_positive = |seconds: &f64| seconds.is_finite() && *seconds > 0.0;
                    pace.seconds = text.parse().ok().filter(is_positive).ok_or_else(not_positive)?;
                }
                _ if ["--quick", "--write", "--list"].contains(&argument.as_str()) => {}
                _ if CASES.iter().any(|case| case.name.contains(argument)) => filters.push(argument),
                _ => return Err(format!("\"{argument}\" is neither an option nor part of a case's name")),
            }
        }
        let is_chosen = |case: &&Case| filters.is_empty() || filters.iter().any(|filter| case.name.contains(*filter));
        let (cases, left_out): (Vec<_>, Vec<_>) = CASES.iter().partition(is_chosen);
        let is_written = |section| cases.iter().any(|case| Section::of(case.name) == section);
        if has("--write") && left_out.iter().any(|case| is_written(Section::of(case.name))) {
            return Err("--write replaces whole tables, so it takes no filter but \"live\"".into());
        }
        Ok(Self { pace, writes_page: has("--write"), only_lists: has("--list"), cases })
    }
}

fn main() -> ExitCode {
    let options = match Options::parse(&env::args().skip(1).collect::<Vec<_>>()) {
        Ok(options) => options,
        Err(complaint) => {
            eprintln!("error: {complaint}\n{USAGE}");
            return ExitCode::FAILURE;
        }
    };
    if options.only_lists {
        options.cases.iter().for_each(|case| println!("{:<23}{}", case.name, case.summary));
        return ExitCode::SUCCESS;
    }

    let (mut outcomes, mut failed) = (Vec::new(), Vec::new());
    for (index, case) in options.cases.iter().enumerate() {
        eprint!("==> [{}/{}] {} ", index + 1, options.cases.len(), case.name);
        let start = Instant::now();
        // One broken case must not cost the minutes spent on the others.
        match catch_unwind(|| (case.run)(options.pace)) {
            Ok(rows) => outcomes.push(Outcome { name: case.name, summary: case.summary, rows }),
            Err(_) => failed.push(case.name),
        }
        eprintln!(" {:.0} s", start.elapsed().as_secs_f64());
    }

    println!("\n{}", page::table(&outcomes));
    if !failed.is_empty() {
        eprintln!("error: could not measure {}", failed.join(", "));
        return ExitCode::FAILURE;
    }
    if options.writes_page {
        page::write(outcomes, options.pace);
    }
    ExitCode::SUCCESS
}
