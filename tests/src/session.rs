//! A connection that speaks in text, as `psql` does.

use std::fmt::Debug;
use std::str::FromStr;
use std::sync::mpsc::{self, Receiver};

use postgres::error::DbError;
use postgres::{Client, Config, NoTls, SimpleQueryMessage};

use crate::{Pending, wait_until};

/// Why a statement failed.
#[derive(Clone, Debug)]
pub enum Failure {
    Server(Box<DbError>),
    ConnectionLost(String),
}

impl Failure {
    /// The server's report.
    #[track_caller]
    pub fn report(&self) -> &DbError {
        match self {
            Self::Server(report) => report,
            Self::ConnectionLost(cause) => panic!("the connection was lost: {cause}"),
        }
    }

    #[track_caller]
    pub fn sqlstate(&self) -> &str {
        self.report().code().code()
    }

    #[track_caller]
    pub(crate) fn unwrap<T>(result: Result<T, Self>, what: &str) -> T {
        match result {
            Ok(value) => value,
            Err(failure) => panic!("{what}\nfailed with {failure:?}"),
        }
    }

    /// The failure in `result`, whose SQLSTATE must begin with `sqlstate`: a class or a whole code.
    #[track_caller]
    pub(crate) fn expect<T: Debug>(result: Result<T, Self>, sqlstate: &str, what: &str) -> Self {
        match result {
            Err(failure) if failure.sqlstate().starts_with(sqlstate) => failure,
            other => panic!("{what}\nshould fail with {sqlstate}, but gave {other:?}"),
        }
    }
}

impl From<postgres::Error> for Failure {
    fn from(error: postgres::Error) -> Self {
        match error.as_db_error() {
            Some(report) => Self::Server(Box::new(report.clone())),
            None => Self::ConnectionLost(error.to_string()),
        }
    }
}

/// A connection. Values come back as text, and NULL as `NULL`.
pub struct Session {
    /// For bound parameters, `COPY` and notifications.
    pub client: Client,
    pid: i32,
    notices: Receiver<DbError>,
}

impl Session {
    #[track_caller]
    pub fn open(config: &Config) -> Self {
        let (sender, notices) = mpsc::channel();
        let connected = config.clone().notice_callback(move |notice| drop(sender.send(notice))).connect(NoTls);
        let mut session =
            Self { client: Failure::unwrap(connected.map_err(Failure::from), "connecting"), pid: 0, notices };
        session.pid = session.parsed("SELECT pg_backend_pid()");
        session
    }

    pub fn pid(&self) -> i32 {
        self.pid
    }

    /// The notices and warnings received since the last time this was asked.
    pub fn take_notices(&mut self) -> Vec<DbError> {
        self.notices.try_iter().collect()
    }

    /// Runs one or more statements and returns all their rows.
    pub fn try_rows(&mut self, sql: &str) -> Result<Vec<Vec<String>>, Failure> {
        let mut rows = Vec::new();
        for message in self.client.simple_query(sql)? {
            if let SimpleQueryMessage::Row(row) = message {
                let text_of = |column| row.get(column).unwrap_or("NULL").to_owned();
                rows.push((0..row.len()).map(text_of).collect());
            }
        }
        Ok(rows)
    }

    /// The rows as `psql -At` prints them: columns joined by `|`, rows by newlines.
    pub fn try_value(&mut self, sql: &str) -> Result<String, Failure> {
        let rows = self.try_rows(sql)?;
        let lines: Vec<_> = rows.iter().map(|row| row.join("|")).collect();
        Ok(lines.join("\n"))
    }

    #[track_caller]
    pub fn run(&mut self, sql: &str) {
        self.rows(sql);
    }

    #[track_caller]
    pub fn rows(&mut self, sql: &str) -> Vec<Vec<String>> {
        Failure::unwrap(self.try_rows(sql), sql)
    }

    /// See [`try_value`](Self::try_value).
    #[track_caller]
    pub fn value(&mut self, sql: &str) -> String {
        Failure::unwrap(self.try_value(sql), sql)
    }

    #[track_caller]
    pub fn parsed<T: FromStr>(&mut self, sql: &str) -> T {
        let text = self.value(sql);
        match text.parse() {
            Ok(value) => value,
            Err(_) => panic!("{sql}\ngave {text:?}, which is of another type"),
        }
    }

    #[track_caller]
    pub fn integer(&mut self, sql: &str) -> i64 {
        self.parsed(sql)
    }

    /// Whether a query returns the single value `true`.
    #[track_caller]
    pub fn holds(&mut self, sql: &str) -> bool {
        self.value(sql) == "t"
    }

    /// Runs a statement that must fail with this SQLSTATE, or with one in this class.
    #[track_caller]
    pub fn fails(&mut self, sql: &str, sqlstate: &str) -> Failure {
        Failure::expect(self.try_value(sql), sqlstate, sql)
    }

    /// Polls until a query returns `true`.
    #[track_caller]
    pub fn wait_until(&mut self, sql: &str) {
        wait_until(sql, || self.holds(sql));
    }

    /// Runs a statement on another thread.
    pub fn start(self, sql: &str) -> Pending<String> {
        let sql = sql.to_owned();
        Pending::spawn(self, move |session| session.try_value(&sql))
    }

    #[track_caller]
    pub fn cancel_backend(&mut self, pid: i32) {
        assert!(self.holds(&format!("SELECT pg_cancel_backend({pid})")));
    }

    #[track_caller]
    pub fn terminate_backend(&mut self, pid: i32) {
        assert!(self.holds(&format!("SELECT pg_terminate_backend({pid})")));
    }

    /// The backend's private resident memory, as Linux reports it.
    pub fn private_memory_kb(&self) -> i64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid));
        let status = status.expect("read the backend's status");
        let (_, rest) = status.split_once("RssAnon:").expect("an RssAnon line");
        let kilobytes = rest.split_whitespace().next().and_then(|n| n.parse().ok());
        kilobytes.expect("a size in kB")
    }
}
