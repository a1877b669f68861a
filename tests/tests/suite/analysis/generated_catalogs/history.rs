//! The course of a test. In each episode a few callers repeat a few queries after every change.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use rand::Rng;
use rand::seq::index;
use stampede_tests::{Call, Cluster, SUPERUSER};

use super::Server;
use super::caller::{Caller, Outcome, Profile, Statements, Verdict};
use super::catalog::Catalog;
use super::grammar::Generator;
use crate::preloaded::{exact, overdue};

const STEPS_PER_EPISODE: u64 = 6;
const QUERIES_PER_EPISODE: usize = 3;
const CALLERS_PER_EPISODE: usize = 3;

/// Most act as Alice, since only callers with one role can share an entry.
const LOGINS: &[&str] = &["alice", "alice", "alice", "alice", "gateway", "bob", SUPERUSER];
const SETTINGS: &[&str] = &["SET search_path = {path}", "SET app.tenant = {n}", "SET app.level = {n}"];

/// Each query with its columns for `cache_rows`, where a column list can name them.
const QUERIES: &[(&str, Option<&str>)] = &[
    ("SELECT x, {layer_one} AS y FROM generate_series(1, 2) x", Some("x int, y int")),
    ("SELECT x, {layer_two} AS y FROM generate_series(1, 2) x", Some("x int, y int")),
    ("SELECT x, {layer_two} AS y FROM generate_series(1, 2) x", Some("x int, y int")),
    ("SELECT x, {layer_four} AS y FROM generate_series(1, 2) x", Some("x int, y int")),
    ("SELECT {inner}({n}) AS y", Some("y int")),
    ("SELECT {middle}({n}) AS y", Some("y int")),
    ("SELECT {outer}({n}) AS y", Some("y int")),
    ("SELECT y FROM {outer}({n}) y", Some("y int")),
    ("SELECT id, v FROM {documents} ORDER BY id, v", Some("id int, v int")),
    ("SELECT count(*) FROM {documents}", Some("count bigint")),
    ("SELECT id, v FROM {view} ORDER BY id, v", Some("id int, v int")),
    ("SELECT g FROM {some_parcels} ORDER BY p DESC, g", Some("g int")),
    ("SELECT ROW({n}, {n})::pair_a AS y, enum_first(NULL::mood_a) AS z", Some("y pair_a, z mood_a")),
    ("SELECT {some_grade} AS y", Some("y fixed.grade")),
    ("SELECT * FROM {rates} ORDER BY id, v, c", None),
    ("SELECT {record}({n}) AS y", None),
    ("SELECT {record}({n}) AS y", None),
    ("SELECT {value} AS y FROM generate_series(1, 2) x", None),
    ("SELECT {value} AS y FROM generate_series(1, 2) x", None),
    ("SELECT fixed.visitor(0) + {pure}({n}) AS y", Some("y int")),
];

/// The statements so far, for the report of a failure.
#[derive(Clone, Default)]
pub struct Log(Rc<RefCell<Vec<Line>>>);

struct Line {
    text: String,
    /// The number of the query, for a cached call.
    query: Option<usize>,
}

impl Log {
    pub fn record(&self, who: &str, statement: &str) {
        self.0.borrow_mut().push(Line { text: format!("{who}: {statement}"), query: None });
    }

    fn record_call(&self, who: &str, statement: &str, query: usize) {
        self.0.borrow_mut().push(Line { text: format!("{who}: {statement}"), query: Some(query) });
    }

    /// Leaves out the calls of other queries.
    fn leading_to(&self, query: usize) -> String {
        let lines = self.0.borrow();
        let kept = lines.iter().filter(|line| line.query.is_none_or(|other| other == query));
        kept.map(|line| line.text.as_str()).collect::<Vec<_>>().join("\n")
    }
}

#[derive(Debug, Default)]
pub struct Tally {
    pub calls: u64,
    /// Calls that gave the direct query's value, and not an error.
    pub values: u64,
    pub excused: u64,
    /// Steps after which some direct query gave its caller another outcome than before.
    pub steps_with_effect: u64,
}

struct Query {
    text: String,
    columns: Option<&'static str>,
}

/// The callers and queries in play, by number.
struct Episode {
    callers: Vec<usize>,
    queries: Vec<usize>,
    /// By caller and direct statement, for those that ran after the last step.
    last_outcomes: HashMap<(usize, String), Outcome>,
}

pub struct History<'a> {
    cluster: &'a Cluster,
    server: Server,
    seed: u64,
    generator: Generator,
    catalog: Catalog,
    callers: Vec<Caller>,
    queries: Vec<Query>,
    log: Log,
    tally: Tally,
}

impl<'a> History<'a> {
    pub fn begin(cluster: &'a Cluster, server: Server, seed: u64) -> Self {
        let log = Log::default();
        let mut generator = Generator::new(2 * seed + u64::from(server == Server::Preloaded));
        let catalog = Catalog::create(cluster, server, generator.random.random(), log.clone());
        let connect = |(visitor, &login)| {
            let settings = SETTINGS.iter().map(|setting| generator.expand(setting, &[])).collect();
            Caller::connect(cluster, &format!("{login}{visitor}"), Profile { login, settings, visitor }, log.clone())
        };
        let callers = LOGINS.iter().enumerate().map(connect).collect();
        Self { cluster, server, seed, generator, catalog, callers, queries: Vec::new(), log, tally: Tally::default() }
    }

    pub fn run(mut self, steps: u64) -> Tally {
        for _ in 0..steps.div_ceil(STEPS_PER_EPISODE) {
            let mut episode = self.begin_episode();
            self.compare_all(&mut episode);
            for _ in 0..STEPS_PER_EPISODE {
                self.step(&episode);
                self.tally.steps_with_effect += u64::from(self.compare_all(&mut episode));
            }
        }
        self.tally
    }

    fn begin_episode(&mut self) -> Episode {
        self.catalog.repair();
        let mut callers = index::sample(&mut self.generator.random, LOGINS.len(), CALLERS_PER_EPISODE).into_vec();
        callers.sort_unstable();
        self.imitate(callers[0], callers[0]);
        self.imitate(callers[1], callers[0]);
        let queries = (0..QUERIES_PER_EPISODE).map(|_| self.choose_query()).collect();
        Episode { callers, queries, last_outcomes: HashMap::new() }
    }

    /// An earlier query may still have entries, from before many changes.
    fn choose_query(&mut self) -> usize {
        if !self.queries.is_empty() && self.generator.chance(0.25) {
            return self.generator.random.random_range(0..self.queries.len());
        }
        let &(template, columns) = self.generator.pick(QUERIES);
        let text = self.generator.expand(template, &[]);
        self.queries.iter().position(|query| query.text == text).unwrap_or_else(|| {
            self.queries.push(Query { text, columns });
            self.queries.len() - 1
        })
    }

    /// Gives a caller another's settings but for one, since a leak shows between callers that are nearly alike.
    fn imitate(&mut self, who: usize, model: usize) {
        let mut settings = self.callers[model].profile.settings.clone();
        let redrawn = *self.generator.pick(&[0, 0, 0, 1, 2]);
        settings[redrawn] = self.generator.expand(SETTINGS[redrawn], &[]);
        self.callers[who].adopt(settings);
    }

    fn step(&mut self, episode: &Episode) {
        let [who, model] = [(); 2].map(|()| *self.generator.pick(&episode.callers));
        if self.generator.chance(0.08) {
            self.imitate(who, model);
        } else if self.generator.chance(0.06) {
            self.catalog.change_roles();
            self.callers.iter_mut().for_each(Caller::resolve_search_path);
        } else if !(self.generator.chance(0.4) && self.catalog.repair()) {
            let query = *self.generator.pick(&episode.queries);
            self.catalog.change(&self.queries[query].text, self.callers[who].profile.search_path());
        }
        if self.generator.chance(0.05) {
            let Caller { name, profile, .. } = &self.callers[who];
            self.callers[who] = Caller::connect(self.cluster, name, profile.clone(), self.log.clone());
        }
    }

    /// Returns whether any answer has changed since the last time.
    fn compare_all(&mut self, episode: &mut Episode) -> bool {
        let mut outcomes = HashMap::new();
        for &query in &episode.queries {
            for &who in &episode.callers {
                let statements = self.draw_statements(query);
                let outcome = self.compare(who, query, &statements);
                outcomes.insert((who, statements.direct), outcome);
            }
        }
        let before = std::mem::replace(&mut episode.last_outcomes, outcomes);
        before.iter().any(|(call, old)| episode.last_outcomes.get(call).is_some_and(|new| new != old))
    }

    fn compare(&mut self, who: usize, query: usize, statements: &Statements) -> Outcome {
        let caller = &mut self.callers[who];
        self.log.record_call(&caller.name, &statements.cached, query);
        let (outcome, verdict) = caller.compare(self.cluster, statements);
        match verdict {
            Verdict::Equal => self.tally.values += u64::from(outcome.is_ok()),
            Verdict::Excused => self.tally.excused += 1,
            Verdict::Wrong(report) => {
                panic!(
                    "after setup.sql and\n{}\n\n{report}\nwith STAMPEDE_SEED={}",
                    self.log.leading_to(query),
                    self.seed
                )
            }
        }
        self.tally.calls += 1;
        outcome
    }

    /// All use one key, so that each way of reading meets entries that the others stored and renewed.
    fn draw_statements(&mut self, query: usize) -> Statements {
        let Query { text, columns } = &self.queries[query];
        let call = Call::new("shared", text);
        let (call, options) = match (self.server, self.generator.random.random_range(0..5)) {
            (Server::NotPreloaded, _) => (call, ""),
            (_, 0) => (overdue(&call), "ttl=0.000001"),
            (_, 1) => (overdue(&exact(&call)), "ttl=0.000001 invalidate_on_write"),
            _ => (exact(&call), "ttl=1h invalidate_on_write"),
        };
        let arguments = call.arguments();
        let (cached, direct) = match (self.generator.random.random_range(0..4), columns) {
            (0, _) if self.server == Server::Preloaded => {
                (format!("{text} /* cache: {options} key=shared */"), text.clone())
            }
            (1, Some(columns)) => {
                (format!("SELECT * FROM public.cache_rows({arguments}) AS t ({columns})"), text.clone())
            }
            (2, _) => (format!("SELECT public.cache_json({arguments})::jsonb"), call.direct_statement()),
            _ => (call.statement(), call.direct_statement()),
        };
        Statements { cached, direct }
    }
}
