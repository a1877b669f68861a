//! Runs the literature's stampedes against the classic strategies and the extension, prints a
//! Markdown table and draws a chart. `scripts/strategies` runs it.

mod cases;
mod chart;
mod record;
mod simulation;
mod stage;

use std::env;
use std::path::Path;
use std::process::ExitCode;

use cases::{CASES, Case, OUTAGE_WINDOW_CLOSES_AT};
use record::Trial;
use stage::Stage;

struct Outcome {
    case: &'static Case,
    /// For each contender.
    trials: Vec<Vec<Trial>>,
    refresh_failures: i64,
}

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let [chart_path] = &arguments[..] else {
        eprintln!("usage: strategies CHART.svg");
        return ExitCode::FAILURE;
    };

    eprintln!("==> Starting a throwaway cluster");
    let mut stage = Stage::start();
    let outcomes = CASES.each_ref().map(|case| {
        eprintln!("==> {}", case.title());
        let trials = stage.play(case);
        Outcome { case, trials, refresh_failures: stage.db.integer("SELECT refresh_failures FROM cache_stats") }
    });

    println!("\nPostgreSQL {}\n", stage.db.value("SHOW server_version"));
    print_table(&outcomes);
    outcomes.iter().filter(|outcome| outcome.case.outage.is_some()).for_each(print_retries);
    println!("\n{}", simulation::summary());
    if let Err(error) = chart::draw(&outcomes, Path::new(chart_path)) {
        eprintln!("could not draw {}: {error}", chart_path.display());
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn print_table(outcomes: &[Outcome]) {
    println!("| Strategy | Reads | Loads | Most at once | Reads that waited | Errors | Slowest read | Oldest value |");
    println!("|---|--:|--:|--:|--:|--:|--:|--:|");
    for Outcome { case, trials, .. } in outcomes {
        println!("| **{}** | | | | | | | |", case.title());
        for (contender, trials) in case.contenders.iter().zip(trials) {
            let mean = |measure: fn(&Trial) -> f64| trials.iter().map(measure).sum::<f64>() / trials.len() as f64;
            let counts: [fn(&Trial) -> f64; 5] = [
                |trial| trial.reads.len() as f64,
                |trial| trial.loads.len() as f64,
                |trial| trial.most_loads_at_once() as f64,
                |trial| trial.waits().len() as f64,
                |trial| trial.errors().len() as f64,
            ];
            let counts = counts.map(|count| ((mean(count) * 10.0).round() / 10.0).to_string()).join(" | ");
            let remark = if trials.len() > 1 { format!(", mean of {} keys", trials.len()) } else { String::new() };
            let (slowest, oldest) = (mean(Trial::longest_read), mean(Trial::oldest_served));
            println!("| {}{remark} | {counts} | {slowest:.2} s | {oldest:.2} s |", contender.name);
        }
    }
}

fn print_retries(outcome: &Outcome) {
    let trial = outcome.trials.iter().flatten().last().expect("a contender");
    let failed = || trial.loads.iter().filter(|load| load.failed);
    let early = failed().filter(|load| load.span.began < trial.origin + OUTAGE_WINDOW_CLOSES_AT).count();
    println!(
        "\nIn the outage, {early} of pg_stampede's loads failed before its window closed and {} after; \
         refresh_failures reached {}.",
        failed().count() - early,
        outcome.refresh_failures
    );
}
