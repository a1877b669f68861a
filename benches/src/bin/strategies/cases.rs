//! The workloads, and the strategies that meet each of them.

use stampede_tests::{Call, quote};

#[derive(Clone, Copy)]
pub enum Strategy {
    /// The name of a function in `classic.sql`.
    Classic(&'static str),
    /// The call's named arguments.
    Extension(Option<&'static str>),
}

pub struct Contender {
    pub name: &'static str,
    pub strategy: Strategy,
    /// Where chance decides the outcome, several keys get the same traffic and the table has their mean.
    pub trials: usize,
}

#[derive(Clone, Copy)]
pub enum Traffic {
    /// Evenly spaced reads of one key, from when it has been filled until `until` seconds after that began.
    Steady { per_second: f64, until: f64 },
    /// One read of each of many keys, all asked for at once.
    ColdStart { keys: usize, max_computations: usize },
}

/// Durations are in seconds.
pub struct Case {
    pub name: &'static str,
    pub traffic: Traffic,
    pub load: f64,
    pub ttl: f64,
    /// From and until, after the fill began.
    pub outage: Option<(f64, f64)>,
    /// Between the starts of its contenders, so that they do not all need their connections at once.
    pub stagger: f64,
    pub contenders: &'static [Contender],
}

const fn once(name: &'static str, strategy: Strategy) -> Contender {
    Contender { name, strategy, trials: 1 }
}

const PLAIN_EXPIRY: Contender = once("Plain expiry", Strategy::Classic("plain_expiry"));
const LOCK: Contender = once("Lock", Strategy::Classic("lock_per_key"));
const XFETCH: Contender = once("XFetch alone", Strategy::Classic("xfetch"));
const EXTENSION: Contender = once("pg_stampede", Strategy::Extension(None));

/// The stale window of the outage's last contender closes this long after the fill began.
pub const OUTAGE_WINDOW_CLOSES_AT: f64 = 4.0;

pub const CASES: [Case; 4] = [
    // The rate and the load time decide the outcome, so only the idle part of the lifetime is cut.
    Case {
        name: "A hot key expires",
        traffic: Traffic::Steady { per_second: 200.0, until: 33.2 },
        load: 1.5,
        ttl: 30.0,
        outage: None,
        stagger: 1.6,
        contenders: &[PLAIN_EXPIRY, LOCK, Contender { trials: 10, ..XFETCH }, EXTENSION],
    },
    Case {
        name: "The load takes as long as the ttl",
        traffic: Traffic::Steady { per_second: 100.0, until: 4.5 },
        load: 0.5,
        ttl: 0.5,
        outage: None,
        stagger: 0.0,
        contenders: &[
            LOCK,
            XFETCH,
            EXTENSION,
            once("pg_stampede, 1 s stale_while_revalidate", Strategy::Extension(Some("stale_while_revalidate => 1"))),
        ],
    },
    Case {
        name: "The load fails for three lifetimes",
        traffic: Traffic::Steady { per_second: 50.0, until: 8.0 },
        load: 0.1,
        ttl: 2.0,
        outage: Some((1.0, 7.0)),
        stagger: 0.0,
        contenders: &[
            PLAIN_EXPIRY,
            LOCK,
            once("Old value on any error", Strategy::Classic("old_value_on_error")),
            once("pg_stampede, 2 s stale_if_error", Strategy::Extension(Some("stale_if_error => 2"))),
        ],
    },
    Case {
        name: "Cold start",
        traffic: Traffic::ColdStart { keys: 500, max_computations: 50 },
        load: 0.25,
        ttl: 300.0,
        outage: None,
        stagger: 2.0,
        contenders: &[LOCK, once("pg_stampede, max_computations = 50", Strategy::Extension(None))],
    },
];

impl Case {
    pub fn title(&self) -> String {
        let traffic = match self.traffic {
            Traffic::Steady { per_second, .. } => format!("{per_second} reads/s"),
            Traffic::ColdStart { keys, .. } => format!("{keys} keys at once"),
        };
        format!("{}: {traffic}, load {} s, ttl {} s", self.name, self.load, self.ttl)
    }

    pub fn read_statement(&self, strategy: Strategy, key: &str) -> String {
        let (load, ttl) = (self.load, self.ttl);
        match strategy {
            Strategy::Classic(function) => format!("SELECT {function}({}, {load}, {ttl})", quote(key)),
            Strategy::Extension(options) => {
                let call = Call::new(key, &format!("SELECT load($1, {load})")).ttl(&ttl.to_string());
                let call = call.with(&format!("params => {}::text", quote(key)));
                let call = options.iter().fold(call, |call, options| call.with(options));
                format!("SELECT cache_rows_as(NULL::float8, {})", call.arguments())
            }
        }
    }
}
