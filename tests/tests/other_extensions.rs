//! The cache beside pgaudit, PostGIS, plpgsql_check and unit, whichever library is loaded first.
//!
//! A binary of its own behind the feature `other-extensions`, since only Debian's server has these.

#[expect(dead_code, reason = "the suite uses the rest")]
#[path = "suite/fixtures.rs"]
mod fixtures;
#[expect(dead_code, reason = "the suite uses the rest")]
#[path = "suite/preloaded.rs"]
mod preloaded;

use stampede_tests::{Call, Cluster, ClusterBuilder, Session, Shape, Status};

use crate::fixtures::*;
use crate::preloaded::*;

/// A server with another extension, which is restarted with each value of `shared_preload_libraries`.
struct Neighbour {
    cluster: Cluster,
    library: &'static str,
    /// It also works when a connection loads it at its first use.
    loads_on_demand: bool,
}

impl Neighbour {
    fn start(builder: ClusterBuilder, library: &'static str, loads_on_demand: bool, setup: &str) -> Self {
        let (cluster, mut db) = start_with(builder.setting("shared_preload_libraries", library));
        db.run(setup);
        Self { cluster, library, loads_on_demand }
    }

    /// Runs `test` with an empty cache in each load order that preloads pg_stampede.
    fn when_preloaded(&mut self, test: impl Fn(&Cluster)) {
        let library = self.library;
        self.restart_with(&format!("{library},pg_stampede"), &test);
        self.restart_with(&format!("pg_stampede,{library}"), &test);
        if self.loads_on_demand {
            self.restart_with("pg_stampede", &test);
        }
    }

    /// The same, and without preloading pg_stampede.
    fn in_every_order(&mut self, test: impl Fn(&Cluster)) {
        self.when_preloaded(&test);
        self.restart_with(self.library, &test);
        if self.loads_on_demand {
            self.restart_with("", &test);
        }
    }

    fn restart_with(&mut self, libraries: &str, test: impl Fn(&Cluster)) {
        println!("shared_preload_libraries = '{libraries}'");
        self.cluster.write_setting("shared_preload_libraries", libraries);
        self.cluster.restart();
        test(&self.cluster);
    }
}

mod pgaudit {
    use super::*;

    const OBJECTS: &str = "
        CREATE EXTENSION pgaudit;
        CREATE ROLE auditor;
        CREATE SCHEMA clinic;
        CREATE TABLE clinic.patients (id int, name text);
        CREATE TABLE clinic.visits (id int, ward text, diagnosis text);
        INSERT INTO clinic.patients VALUES (1, 'Ada'), (2, 'Ben'), (3, 'Cy');
        INSERT INTO clinic.visits VALUES (1, 'east', 'flu'), (2, 'west', 'gout');
        CREATE VIEW clinic.roster AS SELECT name FROM clinic.patients;
        CREATE FUNCTION first_name() RETURNS text LANGUAGE plpgsql STABLE AS
            'BEGIN RETURN (SELECT min(name) FROM clinic.patients); END';
        GRANT USAGE ON SCHEMA clinic TO alice;
        GRANT SELECT ON clinic.patients, clinic.roster, clinic.visits TO alice;
        GRANT SELECT ON clinic.patients TO auditor;
        GRANT SELECT (diagnosis) ON clinic.visits TO auditor";

    const OBJECT_AUDIT: &str = "SET pgaudit.role = auditor";
    const SESSION_AUDIT: &str = "SET pgaudit.log = read; SET pgaudit.log_relation = on";
    const LOG_ROWS: &str = "SET pgaudit.log_rows = on";

    const TABLE: &str = "SELECT name FROM clinic.patients";
    const FUNCTION: &str = "SELECT first_name()";
    const UNAUDITED_COLUMN: &str = "SELECT ward FROM clinic.visits";

    /// Each gives one column of type `text`.
    const QUERIES: [&str; 6] = [
        TABLE,
        FUNCTION,
        UNAUDITED_COLUMN,
        "SELECT diagnosis FROM clinic.visits",
        "SELECT name FROM clinic.roster",
        "SELECT name FROM clinic.patients WHERE id IN (SELECT id FROM clinic.visits WHERE diagnosis = 'flu')",
    ];

    /// The second hit records the client's messages and the third replays them, so each takes another path.
    const MISS_AND_HITS: [Status; 4] = [Status::Miss, Status::Hit, Status::Hit, Status::Hit];

    #[derive(Clone, Copy, Debug, PartialEq)]
    enum Way {
        Hint,
        AutoTtl,
        Json,
        Rows,
    }

    impl Way {
        fn statement(self, query: &str) -> String {
            let call = Call::new("audited", query);
            match self {
                Self::Hint => hinted(query),
                Self::AutoTtl => query.into(),
                Self::Json => format!("SELECT cache_json({})", call.arguments()),
                Self::Rows => Shape::Rows("value text").statement(&call),
            }
        }
    }

    fn start_audited() -> Neighbour {
        Neighbour::start(Cluster::builder(), "pgaudit", false, OBJECTS)
    }

    /// What `read` adds to the audit log about the schema `clinic`, without statement numbers and texts.
    fn records_of(cluster: &Cluster, with_row_count: bool, read: impl FnOnce()) -> Vec<String> {
        let start = cluster.log().len();
        read();
        let log = cluster.log();
        let describe = |line: &str| {
            let fields: Vec<_> = line.split_once("AUDIT: ")?.1.split(',').collect();
            let [kind, _, _, class, command, object_type, object, .., last] = fields[..] else { return None };
            let rows = if with_row_count { last } else { "" };
            object.starts_with("clinic.").then(|| format!("{kind} {class} {command} {object_type} {object} {rows}"))
        };
        let mut records: Vec<_> = log[start..].lines().filter_map(describe).collect();
        records.sort();
        records
    }

    /// Describes each read whose records are not those of a direct read.
    fn compare(cluster: &Cluster, settings: &str, way: Way, query: &str, with_row_count: bool) -> Vec<String> {
        let mut alice = connect_after(cluster, "postgres", &format!("SELECT cache_clear(); {settings}"));
        alice.run("SET SESSION AUTHORIZATION alice");
        let direct = records_of(cluster, with_row_count, || alice.run(query));
        let is_audited = query != UNAUDITED_COLUMN || settings.contains(SESSION_AUDIT);
        assert_eq!(!direct.is_empty(), is_audited, "{settings}; {query}");

        let mut statuses = MISS_AND_HITS.to_vec();
        if way == Way::AutoTtl {
            alice.run(CACHE_EVERYTHING);
            statuses.insert(0, Status::Bypass);
        }
        // Whether auto_ttl takes a PL/pgSQL function is not the subject here.
        let must_be_cached = (way, query) != (Way::AutoTtl, FUNCTION);
        let statement = way.statement(query);
        let mut differences = Vec::new();
        for (number, status) in statuses.into_iter().enumerate() {
            let cached = records_of(cluster, with_row_count, || {
                let answer = alice.serve(&statement);
                assert!(answer.status == status || !must_be_cached, "{settings}; {statement} gave {answer:?}");
            });
            if cached != direct {
                differences.push(format!("{settings}; {way:?} {query}, read {number}: {cached:?}, not {direct:?}"));
            }
        }
        differences
    }

    fn assert_audited(cluster: &Cluster, settings: &str, ways: [Way; 2], queries: &[&str], with_row_count: bool) {
        let reads = ways.into_iter().flat_map(|way| queries.iter().map(move |query| (way, query)));
        let differences: Vec<_> =
            reads.flat_map(|(way, query)| compare(cluster, settings, way, query, with_row_count)).collect();
        assert!(differences.is_empty(), "{}", differences.join("\n"));
    }

    fn assert_plain_statements_are_audited(audits: &[&str], queries: &[&str], with_row_count: bool) {
        let (mut pgaudit, ways) = (start_audited(), [Way::Hint, Way::AutoTtl]);
        for settings in audits {
            pgaudit.when_preloaded(|cluster| assert_audited(cluster, settings, ways, queries, with_row_count));
        }
    }

    fn assert_calls_are_audited(audits: &[&str], queries: &[&str], with_row_count: bool) {
        let (mut pgaudit, ways) = (start_audited(), [Way::Json, Way::Rows]);
        for settings in audits {
            pgaudit.in_every_order(|cluster| assert_audited(cluster, settings, ways, queries, with_row_count));
        }
    }

    /// With this setting pgaudit writes its records when the executor ends, not when it checks privileges.
    fn with_log_rows(audit: &str) -> String {
        format!("{audit}; {LOG_ROWS}")
    }

    #[test]
    fn a_plain_statement_leaves_the_records_of_a_direct_read() {
        assert_plain_statements_are_audited(&[OBJECT_AUDIT, SESSION_AUDIT], &QUERIES, false);
    }

    #[test]
    fn a_call_leaves_the_records_of_a_direct_read() {
        assert_calls_are_audited(&[OBJECT_AUDIT, SESSION_AUDIT], &QUERIES, false);
    }

    #[test]
    fn a_plain_statement_leaves_them_under_log_rows() {
        let audits = [OBJECT_AUDIT, SESSION_AUDIT].map(with_log_rows);
        assert_plain_statements_are_audited(&[&audits[0], &audits[1]], &QUERIES, false);
    }

    #[test]
    fn a_call_leaves_them_under_log_rows() {
        let audits = [OBJECT_AUDIT, SESSION_AUDIT].map(with_log_rows);
        assert_calls_are_audited(&[&audits[0], &audits[1]], &QUERIES, false);
    }

    #[test]
    fn the_record_of_a_plain_statement_counts_its_rows() {
        assert_plain_statements_are_audited(&[&with_log_rows(OBJECT_AUDIT)], &[TABLE], true);
    }

    #[test]
    fn the_record_of_a_call_counts_its_querys_rows() {
        assert_calls_are_audited(&[&with_log_rows(OBJECT_AUDIT)], &[TABLE], true);
    }

    #[test]
    fn without_log_relation_a_plain_statement_leaves_one_or_two_session_records() {
        start_audited().when_preloaded(|cluster| {
            let mut db = connect_after(cluster, "postgres", "SET pgaudit.log = read");
            let records = || cluster.count_in_log(&format!("READ,SELECT,,,{TABLE}"));
            for status in MISS_AND_HITS {
                let before = records();
                db.expect_plain(&hinted(TABLE), status);
                let added = records() - before;
                assert!((1..=2).contains(&added), "{added} records after a {status:?}");
            }
        });
    }
}

mod postgis {
    use super::*;

    const OBJECTS: &str = "
        CREATE EXTENSION postgis;
        CREATE TABLE places (id int, spot geometry(Point, 4326));
        INSERT INTO places SELECT n, ST_SetSRID(ST_MakePoint(n % 20, n / 20), 4326) FROM generate_series(1, 400) n;
        CREATE INDEX ON places USING gist (spot);
        ANALYZE places;
        GRANT SELECT ON places TO alice";

    /// Each query, and its columns.
    const QUERIES: [(&str, &str); 5] = [
        ("SELECT id, spot FROM places WHERE id < 4 ORDER BY id", "id int, spot geometry"),
        ("SELECT ST_AsText(ST_Buffer(spot, 1, 2)) FROM places WHERE id = 7", "area text"),
        ("SELECT count(*) FROM places WHERE ST_DWithin(spot, 'SRID=4326;POINT(3 3)', 2)", "n bigint"),
        ("SELECT id FROM places WHERE spot && ST_MakeEnvelope(0, 0, 2, 2, 4326) ORDER BY id", "id int"),
        ("SELECT ST_Centroid(ST_Union(spot)) FROM places WHERE id <= 40", "middle geometry"),
    ];

    const MOVE: &str = "UPDATE places SET spot = ST_Translate(spot, 1, 1)";

    fn start_spatial(builder: ClusterBuilder) -> Neighbour {
        Neighbour::start(builder, "postgis-3", true, OBJECTS)
    }

    #[test]
    fn a_call_hits_and_equals_the_direct_query_whatever_the_request_id() {
        start_spatial(Cluster::builder()).in_every_order(|cluster| {
            for (query, columns) in QUERIES {
                let call = Call::new("places", query);
                connect_after(cluster, "alice", "SET app.request_id = 'first'").fill_correct(&call);
                // This connection has not used PostGIS yet.
                let mut reader = connect_after(cluster, "alice", "SET app.request_id = 'second'");
                for shape in [Shape::Jsonb, Shape::Json, Shape::Rows(columns)] {
                    reader.expect_shape(shape, &call, Status::Hit);
                }
            }
        });
    }

    #[test]
    fn a_plain_statement_is_cached_by_a_hint_and_by_auto_ttl_whatever_the_request_id() {
        start_spatial(Cluster::builder()).when_preloaded(|cluster| {
            let request =
                |id: &str| connect_after(cluster, "alice", &format!("{CACHE_EVERYTHING}; SET app.request_id = '{id}'"));
            for (query, _) in QUERIES {
                let direct = cluster.connect().value(query);
                assert_eq!(request("first").fill_unasked(query), direct);
                assert_eq!(request("second").expect_plain(query, Status::Hit), direct);

                let statement = format!("{query} /* cache: ttl=1h key=hinted */");
                assert_eq!(request("first").fill_plain(&statement), direct);
                assert_eq!(request("second").expect_plain(&statement, Status::Hit), direct);
            }
        });
    }

    #[test]
    fn an_entry_is_renewed_until_its_table_changes() {
        start_spatial(Cluster::builder()).when_preloaded(|cluster| {
            let (mut db, mut alice) = (cluster.connect(), cluster.connect_as("alice"));
            for (query, _) in QUERIES {
                let call = Call::new("places", query);
                alice.fill_correct(&call);
                db.run("SELECT cache_stats_reset()");
                alice.expect_correct(&overdue(&call), Status::Hit);
                assert_eq!(db.value("SELECT computations, revalidations FROM cache_stats"), "0|1", "{query}");

                db.run(MOVE);
                alice.expect_correct(&overdue(&call), Status::Miss);
            }
        });
    }

    #[test]
    fn a_miss_keeps_its_parallel_plan() {
        let builder = Cluster::builder()
            .setting("log_min_messages", "debug1")
            .setting("parallel_setup_cost", "0")
            .setting("parallel_tuple_cost", "0")
            .setting("min_parallel_table_scan_size", "0");
        let query = "SELECT count(*) FROM places WHERE ST_Area(ST_Buffer(spot, 1)) > 3";
        let assert_parallel = |cluster: &Cluster, statement: &str| {
            let workers = || cluster.count_in_log("starting background worker process \"parallel");
            let (mut db, before) = (cluster.connect(), workers());
            db.expect_plain(statement, Status::Miss);
            assert!(workers() > before, "{statement}");
            assert!(db.expect_plain(statement, Status::Hit).contains("400"));
        };
        let mut postgis = start_spatial(builder);
        postgis.in_every_order(|cluster| assert_parallel(cluster, &Call::new("areas", query).statement()));
        postgis.when_preloaded(|cluster| assert_parallel(cluster, &hinted(query)));
    }
}

/// Its checker plans every statement of a function, also those that will not run.
mod plpgsql_check {
    use super::*;

    const OBJECTS: &str = "
        CREATE EXTENSION plpgsql_check;
        CREATE TABLE receipts (total bigint);
        CREATE FUNCTION total(keep_receipt boolean) RETURNS bigint LANGUAGE plpgsql AS $$
        DECLARE
            result bigint := (SELECT sum(v) FROM t);
        BEGIN
            IF keep_receipt THEN INSERT INTO receipts VALUES (result); END IF;
            RETURN result;
        END $$;
        CREATE FUNCTION broken() RETURNS int LANGUAGE plpgsql AS $$
        BEGIN
            IF random() > 2 THEN PERFORM no_such_column FROM t; END IF;
            RETURN 1;
        END $$";

    const READER: &str = "SELECT total(false)";
    const WRITER: &str = "SELECT total(true)";

    fn start_checked() -> Neighbour {
        let builder = Cluster::builder().setting("plpgsql_check.mode", "every_start");
        Neighbour::start(builder, "plpgsql_check", false, OBJECTS)
    }

    /// A connection on which the checker is shown to be at work.
    fn connect(cluster: &Cluster) -> Session {
        let mut db = connect_after(cluster, "postgres", "TRUNCATE receipts");
        let finding = db.try_value("SELECT broken()").expect_err("the checker finds the unknown column");
        assert!(finding.report().message().contains("no_such_column"));
        db
    }

    #[test]
    fn a_call_of_a_function_that_could_write_and_does_not_is_cached() {
        start_checked().in_every_order(|cluster| drop(connect(cluster).fill_correct(&Call::new("total", READER))));
    }

    #[test]
    fn a_hinted_function_that_could_write_and_does_not_is_cached() {
        start_checked().when_preloaded(|cluster| {
            let mut db = connect(cluster);
            assert_eq!(db.fill_plain(&hinted(READER)), db.value(READER));
        });
    }

    #[test]
    fn a_hinted_function_that_writes_does_so_each_time() {
        start_checked().when_preloaded(|cluster| {
            let mut db = connect(cluster);
            assert_eq!(db.expect_uncached(&hinted(WRITER)), ["30"; 3]);
            assert_eq!(db.integer("SELECT count(*) FROM receipts"), 3);
        });
    }

    #[test]
    fn a_call_of_a_function_that_writes_is_refused() {
        start_checked().in_every_order(|cluster| {
            let mut db = connect(cluster);
            db.call_fails(&Call::new("total", WRITER), READ_ONLY_TRANSACTION);
            assert_eq!(db.integer("SELECT count(*) FROM receipts"), 0);
        });
    }
}

/// Its type's output function reads a setting that its library declares.
mod unit {
    use super::*;

    const OBJECTS: &str = "CREATE EXTENSION unit; CREATE TABLE forces AS SELECT '12 N'::unit AS force";

    /// Until the library is loaded, the setting is only a placeholder.
    const BASE_UNITS: &str = "SET unit.output_base_units = on";
    const LOAD: &str = "LOAD 'unit'";

    const QUERIES: [&str; 4] = [
        "SELECT force FROM forces",
        "SELECT force::text FROM forces",
        "SELECT format('%s', force) FROM forces",
        "SELECT to_jsonb(forces) FROM forces",
    ];

    /// Each read is a new connection's first, so only `LOAD` or preloading has loaded unit's library.
    /// `forms` gives a query's cached statement and its direct one.
    fn assert_entries_differ(cluster: &Cluster, forms: impl Fn(&str) -> [String; 2]) {
        for query in QUERIES {
            let [cached, direct] = forms(query);
            let read = |setup: &str| {
                let mut reader = connect_after(cluster, "postgres", setup);
                let answer = reader.answer(&cached);
                assert_eq!(answer.value, reader.value(&direct), "{setup}; {cached} was a {:?}", answer.status);
                answer
            };
            let loaded = [LOAD.into(), format!("{LOAD}; {BASE_UNITS}")];
            let unloaded = [String::new(), BASE_UNITS.into()];
            let setups: Vec<_> = loaded.iter().chain(&unloaded).collect();
            for filler in &setups {
                cluster.connect().run("SELECT cache_clear()");
                assert_eq!(read(filler).status, Status::Miss, "{filler}; {cached}");
                // By then the entry also has the messages that its own connections were sent.
                for _ in 0..3 {
                    assert_eq!(read(filler).status, Status::Hit, "{filler}; {cached}");
                }
                let values: Vec<_> = setups.iter().map(|setup| read(setup).value).collect();
                assert_ne!(values[0], values[1], "the setting has no effect on {query}");
            }
        }
    }

    fn start_with_units() -> Neighbour {
        Neighbour::start(Cluster::builder(), "unit", true, OBJECTS)
    }

    #[test]
    fn a_call_follows_the_readers_output_setting() {
        start_with_units().in_every_order(|cluster| {
            assert_entries_differ(cluster, |query| {
                let call = Call::new("forces", query);
                [call.statement(), call.direct_statement()]
            });
        });
    }

    #[test]
    fn a_hinted_statement_follows_the_readers_output_setting() {
        let forms = |query: &str| [hinted(query), query.into()];
        start_with_units().when_preloaded(|cluster| assert_entries_differ(cluster, forms));
    }
}
