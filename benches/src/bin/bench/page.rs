//! The results as Markdown, and their place in the documentation.

use std::path::Path;
use std::process::Command;
use std::{fs, thread};

use stampede_tests::Installation;

use crate::chart;
use crate::figures::{Goal, Outcome, Row, Unit, median, range, three_digits};
use crate::rounds::Pace;

const DOCS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs");

const HEADINGS: [&str; 9] = ["Case", "Measured", "Figure", "Against", "Figure", "Ratio", "Rounds", "Goal", "Met"];

/// A marked part of the page, with a table and a chart of its own.
#[derive(Clone, Copy, PartialEq)]
pub enum Section {
    General,
    Live,
}

impl Section {
    pub fn of(case: &str) -> Self {
        if case.contains("live") { Self::Live } else { Self::General }
    }

    fn marker(self, edge: &str) -> String {
        let filter = if self == Self::Live { " live" } else { "" };
        format!("<!-- {edge}: written by scripts/bench --write{filter} -->")
    }

    fn chart(self) -> &'static str {
        if self == Self::Live { "performance-live.svg" } else { "performance.svg" }
    }
}

/// Padded, since it is also read in a terminal.
pub fn table(outcomes: &[Outcome]) -> String {
    let rows = outcomes.iter().flat_map(|outcome| outcome.rows.iter().map(|row| cells(outcome.name, row)));
    let mut lines = vec![HEADINGS.map(String::from)];
    lines.extend(rows);
    let widths: [usize; HEADINGS.len()] =
        std::array::from_fn(|column| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0));
    lines.insert(1, widths.map(|width| "-".repeat(width)));
    let join = |line: &[String; _]| {
        let padded: String = line.iter().zip(widths).map(|(cell, width)| format!(" {cell:<width$} |")).collect();
        format!("|{padded}\n")
    };
    lines.iter().map(join).collect()
}

fn cells(case: &str, row: &Row) -> [String; HEADINGS.len()] {
    let format_score = |score| match row.baseline {
        Some(_) => format!("{}x", three_digits(score)),
        None => row.unit.format(score),
    };
    let scores = row.scores();
    let (against, their_figure, ratio) = match &row.baseline {
        Some((name, samples)) => (name.clone(), row.unit.format(median(samples)), format_score(median(&scores))),
        None => Default::default(),
    };
    let (low, high) = range(&scores);
    let is_inverted = row.baseline.is_none() && matches!(row.unit, Unit::Throughput);
    let (low, high) = if is_inverted { (high, low) } else { (low, high) };
    let spread = (scores.len() > 1).then(|| format!("{} to {}", format_score(low), format_score(high)));
    let goal = row.goal.map(|goal| match goal {
        Goal::AtLeast(bound) => format!("≥ {}", format_score(bound)),
        Goal::AtMost(bound) => format!("≤ {}", format_score(bound)),
    });
    [
        case.into(),
        row.what.clone(),
        row.unit.format(median(&row.samples)),
        against,
        their_figure,
        ratio,
        spread.unwrap_or_default(),
        goal.unwrap_or_default(),
        row.meets_goal().map_or("", |is_met| if is_met { "met" } else { "**not met**" }).into(),
    ]
}

/// Leaves a section as it is if none of its cases ran.
pub fn write(outcomes: Vec<Outcome>, pace: Pace) {
    let (live, general): (Vec<_>, Vec<_>) =
        outcomes.into_iter().partition(|case| Section::of(case.name) == Section::Live);
    for (section, outcomes) in [(Section::General, general), (Section::Live, live)] {
        if !outcomes.is_empty() {
            write_section(section, &outcomes, pace);
        }
    }
}

fn write_section(section: Section, outcomes: &[Outcome], pace: Pace) {
    let (begin, end, chart) = (section.marker("begin"), section.marker("end"), section.chart());
    let path = Path::new(DOCS).join("performance.md");
    let page = fs::read_to_string(&path).expect("read the performance page");
    let (before, rest) = page.split_once(&begin).expect("the page has its begin marker");
    let (_, after) = rest.split_once(&end).expect("the page has its end marker");
    let legend: String = outcomes.iter().map(|case| format!("| {} | {} |\n", case.name, case.summary)).collect();
    let generated = format!(
        "{}\n\n![Each ratio of the table below, with its goal]({chart})\n\n{}\n\
         | Case | What it does |\n|---|---|\n{legend}",
        conditions(pace),
        table(outcomes),
    );
    chart::draw(outcomes, &Path::new(DOCS).join(chart)).expect("draw the chart");
    fs::write(&path, format!("{before}{begin}\n\n{generated}\n{end}{after}")).expect("write the page");
    eprintln!("==> Wrote docs/performance.md and docs/{chart}");
}

fn conditions(Pace { rounds, seconds }: Pace) -> String {
    let cpu_info = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = cpu_info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    format!(
        "PostgreSQL {}, Pgpool-II {} and Redis {} on {} cores of {}; {rounds} rounds of {seconds} s.",
        version_of(Installation::get().command("postgres")),
        version_of(Command::new("pgpool")),
        version_of(Command::new("redis-server")),
        thread::available_parallelism().expect("count the cores"),
        model.map_or(std::env::consts::ARCH, |(_, name)| name.trim()),
    )
}

fn version_of(mut program: Command) -> String {
    let output = program.arg("--version").output().expect("ask for a version");
    // Pgpool-II answers on standard error.
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    let is_version = |word: &&str| word.starts_with(|first: char| first.is_ascii_digit());
    text.split([' ', '=', '\n']).find(is_version).expect("a version number").into()
}
