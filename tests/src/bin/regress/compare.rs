//! What counts in an answer, and how a difference is shown.

use std::fmt::Write;

use crate::exclusions;
use crate::relay::{Exchange, Message};

const LINES_SHOWN: usize = 4;
const CHARACTERS_SHOWN: usize = 300;

/// Severity, SQLSTATE, message, detail, hint, position and context.
const REPORT_FIELDS: &[u8] = b"VCMDHPW";

#[derive(PartialEq)]
enum Line {
    /// A row description, a row, a command tag or a notification.
    Result(String),
    /// An error or a warning.
    Report(String),
}

/// A statement, and its answer for each time it was sent.
pub struct Statement {
    sql: String,
    pub is_query: bool,
    runs: Vec<Vec<Line>>,
}

impl Statement {
    /// `directory` differs between servers, so it is taken out of the answers.
    pub fn new(exchange: &Exchange, directory: &str) -> Self {
        let lines = |run: &Vec<Message>| {
            // Clients discard what came before an error, and how much that is depends on when it was raised.
            let has_failed = run.iter().any(|message| message.tag == b'E');
            let kept = run.iter().filter(|message| !(has_failed && b"TD".contains(&message.tag)));
            let mut lines: Vec<_> = kept.filter_map(|message| Line::new(message, directory)).collect();
            // Nor does it matter to them whether a warning came before the rows or after.
            lines.sort_by_key(|line| matches!(line, Line::Result(_)));
            lines
        };
        let runs = exchange.runs.iter().map(lines).collect();
        Self { sql: exchange.sql.clone(), is_query: exchange.is_query(), runs }
    }

    pub fn is_excluded(&self, test: &str) -> bool {
        exclusions::covers(test, &self.sql)
    }

    /// Describes the first run in which `other` got another answer.
    pub fn difference(&self, test: &str, other: &Self, other_name: &str) -> Option<String> {
        let is_excluded = self.is_excluded(test);
        let counts = |line: &&Line| !is_excluded || matches!(line, Line::Report(_));
        (0..self.runs.len().max(other.runs.len())).find_map(|run| {
            let [expected, got] =
                [self, other].map(|side| side.runs.get(run).into_iter().flatten().filter(counts).collect::<Vec<_>>());
            let is_stale =
                |line: &&Line| matches!(line, Line::Report(report) if exclusions::is_from_stale_plan(test, &self.sql, report));
            if expected == got || expected.iter().any(is_stale) {
                return None;
            }
            let agreed = expected.iter().zip(&got).take_while(|(expected, got)| expected == got).count();
            let mut text = format!("---- {test}, {other_name}, run {}\n{}\n", run + 1, self.sql);
            for (name, lines) in [("plain", expected), (other_name, got)] {
                writeln!(text, "  {name}, from line {} of {}:", agreed + 1, lines.len()).expect("write to a string");
                for Line::Result(line) | Line::Report(line) in lines.iter().skip(agreed).take(LINES_SHOWN) {
                    writeln!(text, "    {line:.CHARACTERS_SHOWN$}").expect("write to a string");
                }
            }
            Some(text)
        })
    }
}

impl Line {
    fn new(Message { tag, body }: &Message, directory: &str) -> Option<Self> {
        let text = |bytes: &[u8]| bytes.escape_ascii().to_string().replace(directory, "DIRECTORY");
        match tag {
            b'E' | b'N' => {
                let fields = || body.split(|byte| *byte == 0).filter_map(<[u8]>::split_first);
                // A hit runs no function, so it raises none of the function's notices.
                if *tag == b'N' && !fields().any(|field| field == (&b'V', b"WARNING")) {
                    return None;
                }
                // The context of a stack overflow lists as many calls as happened to fit.
                let is_overflow = fields().any(|field| field == (&b'C', b"54001"));
                let fields =
                    fields().filter(|(code, _)| REPORT_FIELDS.contains(code) && !(is_overflow && **code == b'W'));
                let report = fields.map(|(_, value)| text(value)).collect::<Vec<_>>().join(" | ");
                // Which process meets an error first is not fixed.
                Some(Self::Report(report.replace("\\nparallel worker", "")))
            }
            b'D' => Some(Self::Result(
                columns(body).map(|value| value.map_or("\\N".into(), text)).collect::<Vec<_>>().join(" | "),
            )),
            // A notification begins with its sender's process id.
            b'A' => Some(Self::Result(format!("notification {}", text(&body[4..])))),
            _ => Some(Self::Result(format!("{} {}", char::from(*tag), text(body)))),
        }
    }
}

/// The values of a DataRow message.
fn columns(body: &[u8]) -> impl Iterator<Item = Option<&[u8]>> {
    let mut rest = &body[2..];
    std::iter::from_fn(move || {
        let (length, after) = rest.split_first_chunk()?;
        let length = usize::try_from(i32::from_be_bytes(*length)).ok();
        let value;
        (value, rest) = after.split_at(length.unwrap_or(0));
        Some(length.map(|_| value))
    })
}
