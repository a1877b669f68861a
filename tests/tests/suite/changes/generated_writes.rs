//! Seeded histories of writes, savepoints and DDL on random schemas, in which every cached read must
//! equal the direct one.
//!
//! One thread drives all the connections, so a seed replays exactly. `STAMPEDE_SEED` picks another.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use stampede_tests::{Call, Cluster, SUPERUSER, Session};

use crate::fixtures::*;
use crate::preloaded::*;

const STEPS: usize = 1000;
const TABLES: usize = 5;
const QUERIES: usize = 6;
const ROLES: [&str; 4] = [SUPERUSER, SUPERUSER, "alice", "alice"];

// In these templates `{a}` and `{b}` are tables, `{s}` is a table or what is derived from one, `{n}`
// is a small number, and `{i}` is the number of the object being defined.

const TABLE_KINDS: &[&str] = &[
    "CREATE TABLE t{i} (id int, v int); CREATE TABLE t{i}_part (LIKE t{i})",
    "CREATE UNLOGGED TABLE t{i} (id int, v int); CREATE TABLE t{i}_part (LIKE t{i})",
    "CREATE TABLE t{i} (id int, v int); CREATE TABLE t{i}_part () INHERITS (t{i})",
    "CREATE TABLE t{i} (id int REFERENCES ids ON DELETE CASCADE, v int); CREATE TABLE t{i}_part (LIKE t{i})",
    "CREATE TABLE t{i} (id int, v int) PARTITION BY RANGE (id);
     CREATE TABLE t{i}_part PARTITION OF t{i} FOR VALUES FROM (0) TO (5);
     CREATE TABLE t{i}_rest PARTITION OF t{i} DEFAULT",
];

const VIEW: &str = "CREATE OR REPLACE VIEW view{i} AS SELECT id, v + {n} AS v FROM {a}";
const SQL_FUNCTION: &str = "CREATE OR REPLACE FUNCTION inlined{i}() RETURNS TABLE (id int, v int)
    STABLE LANGUAGE sql AS 'SELECT id, v FROM {a}'";
const OPAQUE_FUNCTION: &str =
    "CREATE OR REPLACE FUNCTION opaque{i}() RETURNS TABLE (id int, v int) LANGUAGE plpgsql AS $$
    BEGIN
        IF (SELECT count(*) % 2 = 0 FROM {a}) THEN RETURN QUERY EXECUTE 'SELECT id, v FROM {b}'; END IF;
    END $$";
const MATERIALIZED_VIEW: &str = "CREATE MATERIALIZED VIEW stored{i} AS SELECT id, v FROM {a}";
const DERIVED: &[&str] = &["view{i}", "inlined{i}()", "opaque{i}()", "stored{i}", "t{i}_part"];

const QUERY_KINDS: &[&str] = &[
    "SELECT count(*), sum(v) FROM {s}",
    "SELECT id, v FROM {s} WHERE id >= {n} ORDER BY id, v",
    "SELECT id, sum(x.v * y.v) FROM {s} x JOIN {a} y USING (id) GROUP BY id ORDER BY id",
    "SELECT sum(v) FROM {a} WHERE id NOT IN (SELECT id FROM {s} WHERE v > {n})",
    "WITH kept AS MATERIALIZED (SELECT id FROM {s}) TABLE kept UNION SELECT v FROM {a} ORDER BY 1",
];

const WRITES: &[&str] = &[
    "INSERT INTO {a} VALUES ({n}, {n}), ({n}, {n})",
    "INSERT INTO {a}_part VALUES ({n} / 2, {n})",
    "INSERT INTO {a} SELECT id, v FROM {b} ORDER BY id, v LIMIT 2",
    "UPDATE {a} SET v = v + 1 WHERE id <= {n}",
    "UPDATE {a} SET id = {n} WHERE id = {n}",
    "UPDATE view{i} SET id = {n} WHERE id = {n}",
    "DELETE FROM {a} WHERE id = {n}",
    "DELETE FROM ids WHERE id = {n}; INSERT INTO ids SELECT generate_series(0, 9) ON CONFLICT DO NOTHING",
    "MERGE INTO {a} x USING (VALUES ({n})) y (id) ON x.id = y.id
     WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT VALUES (y.id, {n})",
];

const SCHEMA_CHANGES: &[&str] = &[
    VIEW,
    SQL_FUNCTION,
    OPAQUE_FUNCTION,
    "REFRESH MATERIALIZED VIEW stored{i}",
    "TRUNCATE {a}",
    "ALTER TABLE {a} ALTER v TYPE int USING v + 1",
    "ALTER TABLE {a} RENAME TO swapped; ALTER TABLE {b} RENAME TO {a}; ALTER TABLE swapped RENAME TO {b}",
    "ALTER TABLE {a}_part INHERIT {a}",
    "ALTER TABLE {a}_part NO INHERIT {a}",
    "ALTER TABLE {a} DETACH PARTITION {a}_part",
    "ALTER TABLE {a} ATTACH PARTITION {a}_part FOR VALUES FROM (0) TO (5)",
    "DROP POLICY IF EXISTS listed ON {a};
     CREATE POLICY listed ON {a} USING (id IN (SELECT id FROM {b}));
     ALTER TABLE {a} ENABLE ROW LEVEL SECURITY",
    "ALTER TABLE {a} DISABLE ROW LEVEL SECURITY",
    "REVOKE SELECT ON {a} FROM alice",
    "GRANT SELECT ON {a}, {b} TO alice",
    "CREATE INDEX ON {a} (id); ANALYZE {a}",
];

const BEGINNINGS: &[&str] = &["BEGIN", "BEGIN", "BEGIN", "BEGIN ISOLATION LEVEL REPEATABLE READ"];

pub struct Connection {
    pub session: Session,
    /// `None` outside a transaction.
    pub savepoints: Option<usize>,
}

impl Connection {
    /// A statement's value or its SQLSTATE. A failure leaves the transaction as it was.
    pub fn attempt(&mut self, statement: &str) -> Result<String, String> {
        if self.savepoints.is_some() {
            self.session.run("SAVEPOINT attempt");
        }
        let result = self.session.try_value(statement).map_err(|failure| failure.sqlstate().to_owned());
        if self.savepoints.is_some() {
            self.session.run(if result.is_ok() { "RELEASE attempt" } else { "ROLLBACK TO attempt; RELEASE attempt" });
        }
        result
    }
}

struct History {
    random: StdRng,
    connections: Vec<Connection>,
    queries: Vec<String>,
    /// For the report of a failure.
    log: Vec<String>,
    compared: i64,
}

impl History {
    fn begin(cluster: &Cluster, seed: u64) -> Self {
        // Nobody else runs meanwhile, so a lock that is not free at once never will be.
        let connect = |role| connect_after(cluster, role, "SET lock_timeout = 1");
        let connections = ROLES.map(|role| Connection { session: connect(role), savepoints: None }).into();
        let log = vec![format!("-- seed {seed}")];
        let mut this = Self { random: StdRng::seed_from_u64(seed), connections, queries: Vec::new(), log, compared: 0 };
        this.run(0, "ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO alice");
        this.run(0, "CREATE TABLE ids (id int PRIMARY KEY); INSERT INTO ids SELECT generate_series(0, 9)");
        let rows = "INSERT INTO t{i} SELECT n, n * {n} FROM generate_series(0, 9) n";
        for kinds in [TABLE_KINDS, &[rows], &[VIEW], &[SQL_FUNCTION], &[OPAQUE_FUNCTION], &[MATERIALIZED_VIEW]] {
            for number in 0..TABLES {
                let template = this.pick(kinds).replace("{i}", &number.to_string());
                let definition = this.draw(&[&template]);
                this.run(0, &definition);
            }
        }
        this.queries = (0..QUERIES).map(|_| this.draw(QUERY_KINDS)).collect();
        this
    }

    fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices.choose(&mut self.random).expect("a choice")
    }

    /// One of the templates, filled in.
    fn draw(&mut self, templates: &[&str]) -> String {
        let source = if self.random.random_bool(0.3) { "{b}" } else { self.pick(DERIVED) };
        let [a, i, distance] = [0, 0, 1].map(|least| self.random.random_range(least..TABLES));
        let mut text = self.pick(templates).replace("{s}", source).replace("{i}", &i.to_string());
        text = text.replace("{a}", &format!("t{a}")).replace("{b}", &format!("t{}", (a + distance) % TABLES));
        while text.contains("{n}") {
            text = text.replacen("{n}", &self.random.random_range(0..10).to_string(), 1);
        }
        text
    }

    fn run(&mut self, who: usize, statement: &str) {
        self.log.push(format!("{who}: {statement}"));
        self.connections[who].session.run(statement);
    }

    fn step(&mut self) {
        let who = self.random.random_range(0..ROLES.len());
        match self.random.random_range(0..100) {
            0..7 => self.change(who, WRITES),
            7..10 if ROLES[who] == SUPERUSER => self.change(who, SCHEMA_CHANGES),
            10..20 => self.steer_transaction(who),
            _ => self.compare(who),
        }
    }

    /// It may fail, on a lock or on a table of the wrong kind.
    fn change(&mut self, who: usize, templates: &[&str]) {
        let statement = self.draw(templates);
        let result = self.connections[who].attempt(&statement);
        self.log.push(format!("{who}: {statement} -- {result:?}"));
    }

    fn steer_transaction(&mut self, who: usize) {
        let (statement, savepoints) = match (self.connections[who].savepoints, self.random.random_range(0..10)) {
            (None, 0..5) => return,
            (None, _) => (self.pick(BEGINNINGS), Some(0)),
            (Some(depth @ 1..), 0..3) => ("ROLLBACK TO mark; RELEASE mark", Some(depth - 1)),
            (Some(depth @ 1..), 3) => ("RELEASE mark", Some(depth - 1)),
            (Some(depth), 0..4) => ("SAVEPOINT mark", Some(depth + 1)),
            (Some(_), 4) => ("ROLLBACK", None),
            (Some(_), _) => ("COMMIT", None),
        };
        self.run(who, statement);
        self.connections[who].savepoints = savepoints;
        if savepoints.is_some() {
            self.change(who, WRITES);
        }
    }

    fn compare(&mut self, who: usize) {
        let query = self.queries.choose(&mut self.random).expect("a query");
        // One key, so that each way of reading meets entries that the others stored and renewed.
        let call = Call::new("shared", query);
        let (cached, direct) = match self.random.random_range(0..3) {
            0 => (exact(&call).statement(), call.direct_statement()),
            1 => (overdue(&call).statement(), call.direct_statement()),
            _ => (format!("{query} /* cache: ttl=1h key=shared invalidate_on_write=true */"), query.clone()),
        };
        let connection = &mut self.connections[who];
        let (from_cache, expected) = (connection.attempt(&cached), connection.attempt(&direct));
        self.log.push(format!("{who}: {cached}"));
        // A hit need not wait for a lock that the query would.
        if expected != Err(LOCK_NOT_AVAILABLE.into()) {
            assert_eq!(from_cache, expected, "at the end of\n{}", self.log.join("\n"));
            self.compared += i64::from(expected.is_ok());
        }
    }
}

fn assert_history_agrees(number: u64) {
    let base: u64 = std::env::var("STAMPEDE_SEED").map_or(0, |seed| seed.parse().expect("a number"));
    let (cluster, mut db) = start_preloaded();
    let mut history = History::begin(&cluster, base + number);
    (0..STEPS).for_each(|_| history.step());
    let [hits, renewals] = ["hits", "revalidations"].map(|name| db.integer(&format!("SELECT {name} FROM cache_stats")));
    let compared = history.compared;
    assert!(compared > STEPS as i64 / 3, "only {compared} reads succeeded");
    assert!(hits > compared / 3 && renewals > 0, "{hits} hits, {renewals} of them renewals, in {compared} reads");
    assert_store_is_sound(&mut db);
}

#[test]
fn cached_reads_equal_direct_ones_in_a_first_history() {
    assert_history_agrees(1);
}

#[test]
fn cached_reads_equal_direct_ones_in_a_second_history() {
    assert_history_agrees(2);
}

#[test]
fn cached_reads_equal_direct_ones_in_a_third_history() {
    assert_history_agrees(3);
}
