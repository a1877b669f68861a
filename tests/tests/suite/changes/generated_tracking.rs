//! Seeded histories of writes to tracked columns of many types, in which every exact read must equal the direct
//! one, on the primary and on a standby, with or without a snapshot of its own.
//!
//! One thread drives all the connections, so a seed replays exactly. `STAMPEDE_SEED` picks another, and
//! `STAMPEDE_STEPS` the length of each type's history.

use std::collections::HashSet;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use stampede_tests::{Call, Cluster, SUPERUSER, Session};

use super::generated_writes::Connection;
use super::tracked_types::{self, Kind};
use crate::fixtures::*;
use crate::preloaded::*;

const STEPS: u64 = 300;
const QUERIES: usize = 5;
/// The connections before this one write, and those after it are on the standby.
const PRIMARY_READER: usize = 2;
const CONNECTIONS: usize = 5;

// In these templates `{a}` and `{b}` are tables, `{w}` is a condition, `{k}` is a value to store, `{c}` is a value
// to compare with, `{i}` is an id, and `{n}` is a small number.

const TABLES: &[&str] = &["plain", "by_id", "by_k"];
const SCHEMA: &str = "
    CREATE TABLE owners (g int PRIMARY KEY);
    INSERT INTO owners SELECT generate_series(0, 9);
    CREATE TABLE plain (id int PRIMARY KEY, k {type}, g int REFERENCES owners ON DELETE CASCADE ON UPDATE SET NULL, v int);
    CREATE TABLE by_id (LIKE plain, PRIMARY KEY (id)) PARTITION BY RANGE (id);
    CREATE TABLE by_id_low PARTITION OF by_id FOR VALUES FROM (0) TO (15);
    CREATE TABLE by_id_high (v int, g int, k {type}, id int NOT NULL);
    ALTER TABLE by_id ATTACH PARTITION by_id_high DEFAULT;
    CREATE TABLE by_k (LIKE plain) PARTITION BY HASH (k);
    CREATE TABLE by_k_0 PARTITION OF by_k FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE by_k_1 PARTITION OF by_k FOR VALUES WITH (MODULUS 2, REMAINDER 1)";

/// Half of the conditions are of these kinds, since a query of the whole table says little about tracking.
const NARROW_CONDITIONS: &[&str] = &[
    "x.k = {c}",
    "{c} = x.k",
    "x.k IN ({c}, {c})",
    "x.k = ANY (ARRAY[{c}, NULL])",
    "x.k = (SELECT {c})",
    "x.k IS NULL",
];
const OTHER_CONDITIONS: &[&str] = &[
    "(x.k = {c} OR x.k IS NULL)",
    "(x.k = {c} OR x.g = {n})",
    "(x.k = {c} OR x.v = {n})",
    "(x.k = {c} AND x.g < {n} OR x.k = {c})",
    "x.k >= {c} AND x.k < {c}",
    "x.k BETWEEN SYMMETRIC {c} AND {c}",
    "x.k > {c}",
    "{c} >= x.k",
    "x.k < ANY (ARRAY[{c}])",
    "x.k NOT IN ({c}, {c})",
    "x.k IS NOT DISTINCT FROM {c}",
    "x.g = {n}",
];

const QUERY_KINDS: &[&str] = &[
    "SELECT * FROM {a} x WHERE {w}",
    "SELECT * FROM {a} x WHERE {w}",
    "SELECT * FROM {a} x WHERE {w}",
    "SELECT count(*), sum(v) FROM {a} x WHERE {w}",
    "SELECT * FROM {a} x WHERE {w} ORDER BY id, v, g, k::text COLLATE \"C\" LIMIT 1",
    "SELECT x.id, y.v FROM {a} x JOIN {b} y ON x.k = y.k WHERE {w}",
    "SELECT x.id, y.v FROM {a} x LEFT JOIN {b} y ON x.k = y.k WHERE {w}",
    "SELECT x.id, y.v FROM {b} y LEFT JOIN {a} x ON x.id = y.id AND {w} WHERE y.k = {c}",
    "SELECT x.id, y.v FROM {b} y LEFT JOIN {a} x ON x.id = y.id WHERE x.k IS NULL AND y.g = {n}",
    "SELECT x.id, y.v FROM {a} x FULL JOIN {b} y ON x.id = y.id AND {w}",
    "SELECT id, (SELECT sum(v) FROM {a} y WHERE y.g = x.g) FROM {a} x WHERE {w}",
    "SELECT id FROM {a} x WHERE {w} AND NOT EXISTS (SELECT FROM {b} y WHERE y.k = x.k AND y.v > x.v)",
    "SELECT id, v FROM {a} WHERE g = (SELECT min(g) FROM {a} x WHERE {w})",
    "SELECT id, v FROM {a} WHERE k IN (SELECT k FROM {b} x WHERE {w})",
    "SELECT id, total FROM (SELECT *, sum(v) OVER (PARTITION BY k) AS total FROM {a}) x WHERE {w}",
    "SELECT id, total FROM (SELECT *, sum(v) OVER (ORDER BY id) AS total FROM {a}) x WHERE {w}",
    "SELECT v FROM {a} x WHERE {w} EXCEPT ALL SELECT v FROM {b} x WHERE {w}",
];

const WRITES: &[&str] = &[
    "INSERT INTO {a} VALUES ({i}, {k}, {n}, {n})",
    "INSERT INTO {a} VALUES ({i}, {k}, {n}, {n}) ON CONFLICT (id) DO UPDATE SET k = excluded.k",
    "INSERT INTO {a} VALUES ({i}, {k}, {n}, {n}), ({i}, {k}, {n}, {n}) ON CONFLICT DO NOTHING",
    "INSERT INTO by_id_high (id, k, g, v) VALUES (15 + {i}, {k}, {n}, {n})",
    "COPY (VALUES (30 + {i}, {k}, {n}, {n})) TO '{file}'; COPY {a} FROM '{file}'",
    "UPDATE {a} SET v = v + 1 WHERE id = {i}",
    "UPDATE {a} x SET v = v + 1 WHERE {w}",
    "UPDATE {a} SET k = {k} WHERE id = {i}",
    "UPDATE {a} SET k = {k} WHERE id = {i}",
    "UPDATE {a} SET k = NULL WHERE id = {i}",
    "UPDATE {a} SET g = {n} WHERE id = {i}",
    "UPDATE {a} SET id = (id + 15) % 30 + {n}, k = {k} WHERE id = {i}",
    "DELETE FROM {a} WHERE id = {i}",
    "WITH gone AS (DELETE FROM {a} WHERE id = {i} RETURNING *) INSERT INTO {b} TABLE gone ON CONFLICT DO NOTHING",
    "DELETE FROM owners WHERE g = {n}; INSERT INTO owners SELECT generate_series(0, 9) ON CONFLICT DO NOTHING",
    "UPDATE owners SET g = -1 WHERE g = {n}; DELETE FROM owners WHERE g = -1;
     INSERT INTO owners SELECT generate_series(0, 9) ON CONFLICT DO NOTHING",
    "MERGE INTO {a} x USING (VALUES ({i})) y (id) ON x.id = y.id WHEN MATCHED AND v > 6 THEN DELETE
     WHEN MATCHED THEN UPDATE SET k = {k} WHEN NOT MATCHED THEN INSERT VALUES (y.id, {k}, {n}, {n})",
    "DO $$ BEGIN UPDATE {a} SET k = {k} WHERE id = {i};
     BEGIN DELETE FROM {a} WHERE id = {i}; RAISE 'undo'; EXCEPTION WHEN raise_exception THEN END; END $$",
    "SET session_replication_role = replica; UPDATE {a} SET k = {k} WHERE id = {i}; RESET session_replication_role",
];

const SCHEMA_CHANGES: &[&str] = &[
    "TRUNCATE {a}; INSERT INTO {a} TABLE {b} ON CONFLICT DO NOTHING",
    "ALTER TABLE {a} DISABLE TRIGGER USER; UPDATE {a} SET k = {k} WHERE id = {i}; ALTER TABLE {a} ENABLE TRIGGER USER",
    "ALTER TABLE {a} DISABLE TRIGGER USER",
    "ALTER TABLE {a} ENABLE TRIGGER USER",
    "SELECT cache_untrack('{a}', 'k'); UPDATE {a} SET k = {k} WHERE id = {i}; SELECT cache_track('{a}', 'k')",
    "CREATE INDEX ON {a} (k, v)",
];

const PLANNER_SETTINGS: &[&str] = &["jit", "enable_seqscan", "enable_hashjoin", "enable_nestloop"];
const TIME_ZONES: &[&str] = &["UTC", "America/New_York", "Asia/Kathmandu", "Pacific/Kiritimati"];
const REPEATABLE_READ: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ";

#[derive(Debug, Default)]
struct Figures {
    compared: usize,
    hits: usize,
    standby_hits: usize,
    repeatable_hits: usize,
    /// Hits that a query of the whole table did not get.
    hits_despite_writes: usize,
}

struct History<'a> {
    primary: &'a Cluster,
    standby: &'a Cluster,
    kind: &'a Kind,
    random: StdRng,
    connections: Vec<Connection>,
    /// Each with the table that it names first.
    queries: Vec<(String, String)>,
    has_prepared: bool,
    is_replayed: bool,
    /// For the report of a failure.
    log: Vec<String>,
    figures: &'a mut Figures,
    successful_writes: &'a mut HashSet<&'static str>,
}

impl History<'_> {
    fn begin(&mut self, number: usize) {
        let (zone, setting) = (self.pick(TIME_ZONES), self.pick(PLANNER_SETTINGS));
        for who in 0..CONNECTIONS {
            let server = if who > PRIMARY_READER { self.standby } else { self.primary };
            self.connections.push(Connection { session: server.connect(), savepoints: None });
            let zone = if who == 0 { self.pick(TIME_ZONES) } else { zone };
            // Nobody else runs meanwhile, so a lock that is not free at once never will be.
            let settings = format!("SET lock_timeout = 1; SET timezone = '{zone}'; SET {setting} = off");
            self.run(who, &format!("{settings}; SET search_path = kind_{number}, public"));
        }
        self.run(0, &format!("CREATE SCHEMA kind_{number}; {}", SCHEMA.replace("{type}", self.kind.column)));
        for table in TABLES {
            let rows: Vec<_> = (0..30).map(|id| self.fill_in(&format!("({id}, {{k}}, {{n}}, {{n}})"))).collect();
            self.run(0, &format!("INSERT INTO {table} VALUES {}", rows.join(", ")));
            let grain = self.pick(self.kind.grains);
            self.run(0, &format!("SELECT cache_track('{table}', 'k', {grain}), cache_track('{table}', 'g')"));
        }
        self.run(0, "CREATE INDEX ON plain (k); ANALYZE plain, by_id, by_k");
        self.queries = (0..QUERIES).map(|_| self.draw_query()).collect();
    }

    fn pick<'t>(&mut self, choices: &[&'t str]) -> &'t str {
        choices.choose(&mut self.random).expect("a choice")
    }

    fn fill_in(&mut self, template: &str) -> String {
        let mut text = template.replace("{a}", self.pick(TABLES)).replace("{b}", self.pick(TABLES));
        text = text.replace("{file}", &self.primary.directory().join("rows").to_string_lossy());
        for mark in ["{w}", "{c}", "{k}", "{i}", "{n}"] {
            while text.contains(mark) {
                let value = match mark {
                    "{w}" if self.random.random_bool(0.5) => self.pick(NARROW_CONDITIONS).into(),
                    "{w}" => self.pick(OTHER_CONDITIONS).into(),
                    "{c}" => self.pick(self.kind.comparands).replace("{}", self.pick(self.kind.values)),
                    "{k}" => format!("'{}'", self.pick(self.kind.values)),
                    "{i}" => self.random.random_range(0..30).to_string(),
                    _ => self.random.random_range(0..10).to_string(),
                };
                text = text.replacen(mark, &value, 1);
            }
        }
        text
    }

    fn draw_query(&mut self) -> (String, String) {
        let table = self.pick(TABLES);
        let template = self.pick(QUERY_KINDS).replace("{a}", table);
        (format!("SELECT r::text COLLATE \"C\" FROM ({}) r ORDER BY 1", self.fill_in(&template)), table.into())
    }

    fn run(&mut self, who: usize, statement: &str) {
        self.log.push(format!("{who}: {statement}"));
        self.connections[who].session.run(statement);
    }

    fn step(&mut self) {
        let (who, writer) = (self.random.random_range(0..CONNECTIONS), self.random.random_range(0..PRIMARY_READER));
        match self.random.random_range(0..200) {
            0..24 => self.change(writer, WRITES),
            24 => {
                // A reader's lock on the standby would hold up replay.
                (PRIMARY_READER..CONNECTIONS).for_each(|reader| self.end_transaction(reader));
                self.change(writer, SCHEMA_CHANGES);
            }
            25..28 => self.queries[who % QUERIES] = self.draw_query(),
            28..40 => self.steer_writer(writer),
            40..50 if who >= PRIMARY_READER => self.steer_reader(who),
            _ => self.compare(who),
        }
    }

    /// It may fail, on a lock or on a constraint.
    fn change(&mut self, who: usize, templates: &[&'static str]) {
        let template = self.pick(templates);
        let statement = self.fill_in(template);
        let result = self.connections[who].attempt(&statement);
        self.log.push(format!("{who}: {statement} -- {result:?}"));
        self.successful_writes.extend(result.is_ok().then_some(template));
        self.is_replayed = false;
        if templates == SCHEMA_CHANGES {
            self.catch_up();
        }
    }

    fn steer_writer(&mut self, who: usize) {
        let (statement, savepoints) = match (self.connections[who].savepoints, self.random.random_range(0..10)) {
            (None, 0..2) if self.has_prepared => ("ROLLBACK PREPARED 'write'", None),
            (None, _) if self.has_prepared => ("COMMIT PREPARED 'write'", None),
            (None, _) => (self.pick(&["BEGIN", "BEGIN", REPEATABLE_READ]), Some(0)),
            (Some(depth @ 1..), 0..2) => ("ROLLBACK TO mark; RELEASE mark", Some(depth - 1)),
            (Some(depth @ 1..), 2) => ("RELEASE mark", Some(depth - 1)),
            (Some(depth), 0..3) => ("SAVEPOINT mark", Some(depth + 1)),
            (Some(_), 3) => ("ROLLBACK", None),
            (Some(_), 4..7) if !self.has_prepared => ("PREPARE TRANSACTION 'write'", None),
            (Some(_), _) => ("COMMIT", None),
        };
        self.run(who, statement);
        self.has_prepared ^= statement.contains("PREPARE");
        (self.connections[who].savepoints, self.is_replayed) = (savepoints, false);
        if savepoints.is_some() {
            self.change(who, WRITES);
        }
    }

    fn steer_reader(&mut self, who: usize) {
        if self.connections[who].savepoints.is_some() {
            return self.end_transaction(who);
        }
        self.catch_up();
        self.run(who, &format!("{REPEATABLE_READ}; SELECT"));
        self.connections[who].savepoints = Some(0);
    }

    fn end_transaction(&mut self, who: usize) {
        if self.connections[who].savepoints.take().is_some() {
            self.run(who, "COMMIT");
        }
    }

    fn catch_up(&mut self) {
        if !std::mem::replace(&mut self.is_replayed, true) {
            self.standby.wait_for_replay_of(self.primary);
        }
    }

    /// A statement's value or its SQLSTATE, and whether it was a hit.
    fn read(&mut self, who: usize, statement: &str) -> (Result<String, String>, bool) {
        let connection = &mut self.connections[who];
        let hits = |session: &mut Session| session.integer("SELECT hits FROM cache_stats");
        let before = hits(&mut connection.session);
        let result = connection.attempt(statement);
        (result, hits(&mut connection.session) > before)
    }

    fn compare(&mut self, who: usize) {
        if who > PRIMARY_READER {
            self.catch_up();
        }
        let (query, table) = self.queries.choose(&mut self.random).expect("a query").clone();
        // One key, so that each way of reading meets entries that the others stored and renewed.
        let call = Call::new("shared", &query);
        let (cached, direct) = match self.random.random_range(0..3) {
            0 => (exact(&call).statement(), call.direct_statement()),
            1 => (overdue(&call).statement(), call.direct_statement()),
            _ => (format!("{query} /* cache: ttl=1h key=shared invalidate_on_write=true */"), query.clone()),
        };
        let (from_cache, is_hit) = self.read(who, &cached);
        let expected = self.connections[who].attempt(&direct);
        self.log.push(format!("{who}: {cached} -- hit: {is_hit}"));
        // A hit need not wait for a lock that the query would.
        if expected == Err(LOCK_NOT_AVAILABLE.into()) {
            return;
        }
        assert_eq!(from_cache, expected, "at the end of\n{}", self.log.join("\n"));

        let whole_table = Call::new(&query, &format!("SELECT count(*) FROM {table}"));
        let (_, is_unwritten) = self.read(who, &exact(&whole_table).statement());
        let is_repeatable = who >= PRIMARY_READER && self.connections[who].savepoints.is_some();
        self.figures.compared += usize::from(expected.is_ok());
        self.figures.hits += usize::from(is_hit);
        self.figures.standby_hits += usize::from(is_hit && who > PRIMARY_READER);
        self.figures.repeatable_hits += usize::from(is_hit && is_repeatable);
        self.figures.hits_despite_writes += usize::from(is_hit && !is_unwritten);
    }

    fn end(mut self) {
        (0..CONNECTIONS).for_each(|who| self.end_transaction(who));
        if self.has_prepared {
            self.run(0, "COMMIT PREPARED 'write'");
        }
    }
}

fn assert_histories_agree(kinds: &[Kind]) {
    let variable = |name, default| std::env::var(name).map_or(default, |text| text.parse().expect("a number"));
    let (base, steps) = (variable("STAMPEDE_SEED", 0), variable("STAMPEDE_STEPS", STEPS));
    let (primary, mut db) = start_with(Cluster::builder().preload().setting("max_prepared_transactions", "1"));
    db.run(tracked_types::DEFINITIONS);
    let standby = primary.start_standby();
    // This snapshot keeps dead rows, whose removal would conflict with the standby's readers.
    let _keeper = connect_after(&primary, SUPERUSER, &format!("{REPEATABLE_READ}; SELECT"));
    let (mut figures, mut successful_writes) = (Figures::default(), HashSet::new());
    for (number, kind) in kinds.iter().enumerate() {
        let mut history = History {
            primary: &primary,
            standby: &standby,
            kind,
            random: StdRng::seed_from_u64(base << 16 | (kinds.len() << 8 | number) as u64),
            connections: Vec::new(),
            queries: Vec::new(),
            has_prepared: false,
            is_replayed: false,
            log: vec![format!("-- seed {base}, {}", kind.column)],
            figures: &mut figures,
            successful_writes: &mut successful_writes,
        };
        history.begin(number);
        (0..steps).for_each(|_| history.step());
        history.end();
    }
    println!("{figures:?}");
    let Figures { compared, hits, standby_hits, repeatable_hits, hits_despite_writes } = figures;
    assert!(compared > kinds.len() * steps as usize / 2, "{figures:?}");
    assert!(hits > compared / 4 && hits_despite_writes > compared / 50, "{figures:?}");
    assert!(standby_hits > hits / 5 && repeatable_hits > hits / 20, "{figures:?}");
    let failed: Vec<_> = WRITES.iter().filter(|write| !successful_writes.contains(*write)).collect();
    assert!(failed.is_empty(), "these never succeeded: {failed:#?}");
    assert_store_is_sound(&mut db);
}

#[test]
fn exact_reads_equal_direct_ones_by_numbers_and_other_values() {
    assert_histories_agree(tracked_types::VALUES);
}

#[test]
fn exact_reads_equal_direct_ones_by_strings() {
    assert_histories_agree(tracked_types::STRINGS);
}

#[test]
fn exact_reads_equal_direct_ones_by_times() {
    assert_histories_agree(tracked_types::TIMES);
}
