//! A client cannot tell a cached statement from one that ran: every byte that it receives is the same.

use postgres::types::Type;
use stampede_tests::{Cluster, Format, Session, Status, Transcript, Wire};

use crate::changes::invalidation::CHANGE_T;
use crate::fixtures::*;
use crate::preloaded::*;
use crate::result::delivery::HITS_UNTIL_REPLAY;

const CORPUS: &str = include_str!("corpus.sql");

struct Example {
    query: &'static str,
    params: Vec<Option<&'static str>>,
}

impl Example {
    fn read(paragraph: &'static str) -> Self {
        let Some((values, query)) = paragraph.strip_prefix("-- $ ").and_then(|rest| rest.split_once('\n')) else {
            return Self { query: paragraph, params: Vec::new() };
        };
        Self { query, params: values.split(" | ").map(|value| (value != "NULL").then_some(value)).collect() }
    }
}

fn start_with_corpus() -> (Cluster, Session, Vec<Example>) {
    let (cluster, mut db) = start_preloaded();
    let mut paragraphs = CORPUS.split("\n\n");
    db.run(paragraphs.next().expect("the tables"));
    (cluster, db, paragraphs.map(Example::read).collect())
}

fn misses_and_hits(db: &mut Session) -> String {
    db.value("SELECT misses, hits FROM cache_stats")
}

/// Runs each example without a hint, then with one for a miss, hits, and another connection's hit.
fn assert_identical(takes_params: bool, run: impl Fn(&mut Wire, &str, &Example) -> Transcript) {
    let (cluster, mut db, examples) = start_with_corpus();
    let [mut first, mut second] = [(); 2].map(|()| Wire::connect(&cluster));
    for example in examples.iter().filter(|example| takes_params || example.params.is_empty()) {
        db.run("SELECT cache_stats_reset()");
        let (direct, statement) = (run(&mut first, example.query, example), hinted(example.query));
        assert_eq!(run(&mut first, &statement, example), direct, "a miss of {statement}");
        for hit in 1..=HITS_UNTIL_REPLAY {
            assert_eq!(run(&mut first, &statement, example), direct, "hit {hit} of {statement}");
        }
        assert_eq!(run(&mut second, &statement, example), direct, "another's hit of {statement}");
        assert_eq!(misses_and_hits(&mut db), format!("1|{}", HITS_UNTIL_REPLAY + 1), "{statement}");
    }
}

fn assert_identical_when_bound(format: Format, fetch_size: i32) {
    assert_identical(true, |wire, statement, example| {
        [wire.prepare("", statement), wire.execute("", &example.params, &[format], fetch_size)].concat()
    });
}

#[test]
fn the_simple_protocol_gives_identical_bytes() {
    assert_identical(false, |wire, statement, _| wire.query(statement));
}

#[test]
fn the_extended_protocol_gives_identical_text() {
    assert_identical_when_bound(Format::Text, 0);
}

#[test]
fn the_extended_protocol_gives_identical_binary_values() {
    assert_identical_when_bound(Format::Binary, 0);
}

#[test]
fn a_fetch_size_gives_identical_batches() {
    assert_identical_when_bound(Format::Binary, 3);
}

#[test]
fn statements_planned_before_auto_ttl_was_set_give_identical_bytes() {
    let (cluster, mut db, examples) = start_with_corpus();
    let mut wire = Wire::connect(&cluster);
    wire.query("SET plan_cache_mode = force_generic_plan");
    let mut cached = 0;
    for (number, example) in examples.iter().enumerate() {
        db.run("SELECT cache_stats_reset()");
        let name = format!("example_{number}");
        wire.query("RESET pg_stampede.auto_ttl");
        wire.prepare(&name, example.query);
        let direct = wire.execute(&name, &example.params, &[Format::Text], 0);
        wire.query(CACHE_EVERYTHING);
        for run in 1..=3 {
            assert_eq!(
                wire.execute(&name, &example.params, &[Format::Text], 0),
                direct,
                "run {run} of {}",
                example.query
            );
        }
        cached += usize::from(misses_and_hits(&mut db) == "1|1");
    }
    assert!(cached > examples.len() / 2, "only {cached} were cached");
}

#[test]
fn each_set_of_bound_values_has_its_entry_under_custom_and_generic_plans() {
    let (cluster, mut db) = start_preloaded();
    let query = "SELECT $1::text, $2::text, sum(v) FROM t";
    let mut wire = Wire::connect(&cluster);
    wire.prepare("direct", query);
    wire.prepare("cached", &hinted(query));
    let values = [["a", "bc"], ["ab", "c"], ["A", "bc"], ["", "NULL"]].map(|pair| pair.map(Some));
    for mode in ["auto", "force_custom_plan", "force_generic_plan"] {
        wire.query(&format!("SET plan_cache_mode = {mode}"));
        for params in values.iter().chain(&[[Some(""), None], [None, None]]) {
            for format in [Format::Text, Format::Binary] {
                assert_eq!(wire.execute("cached", params, &[format], 0), wire.execute("direct", params, &[format], 0));
            }
        }
    }
    assert_eq!(misses_and_hits(&mut db), "6|30");
}

#[test]
fn a_parameters_declared_type_is_part_of_identity() {
    let (_cluster, mut db) = start_preloaded();
    let statement = hinted("SELECT $1");
    for _ in 0..2 {
        let [small, large, text] =
            [Type::INT2, Type::INT4, Type::TEXT].map(|kind| db.client.prepare_typed(&statement, &[kind]).unwrap());
        assert_eq!(db.client.query_one(&small, &[&7_i16]).unwrap().get::<_, i16>(0), 7);
        assert_eq!(db.client.query_one(&large, &[&7_i32]).unwrap().get::<_, i32>(0), 7);
        assert_eq!(db.client.query_one(&text, &[&"7"]).unwrap().get::<_, &str>(0), "7");
    }
    assert_eq!(misses_and_hits(&mut db), "3|3");
}

#[test]
fn sql_prepare_keeps_the_hint_and_follows_schema_changes() {
    let (cluster, mut db) = start_preloaded();
    db.run(&format!("PREPARE above (int, text) AS SELECT {HINT} sum(v) FROM t WHERE v > $1"));
    assert_eq!(db.fill_plain("EXECUTE above(0, 'unused')"), "30");
    assert_eq!(db.fill_plain("EXECUTE above(5 + 5, 'unused')"), "20");
    db.run(CHANGE_T);
    assert_eq!(db.expect_plain("EXECUTE above(10, 'unused')", Status::Hit), "20");
    cluster.connect().run("DROP TABLE t; CREATE TABLE t AS SELECT 99 AS v");
    assert_eq!(db.fill_plain("EXECUTE above(10, 'unused')"), "99");
}

#[test]
fn open_portals_keep_their_rows_while_the_entry_is_replaced() {
    let (cluster, mut db) = start_preloaded();
    db.run("INSERT INTO t SELECT n, 0 FROM generate_series(3, 500) n");
    let query = "SELECT v FROM t ORDER BY id";
    let statement = hinted(query);
    let old = db.value(query);
    let mut reader = cluster.connect();
    let mut transaction = reader.client.transaction().unwrap();
    let portals = [(); 3].map(|()| transaction.bind(&statement, &[]).unwrap());
    let mut fetched = portals.each_ref().map(|portal| transaction.query_portal(portal, 1).unwrap());
    // One row was fetched, and yet the entry is whole.
    assert_eq!(db.expect_plain(&statement, Status::Hit), old);

    db.run(&format!("{CHANGE_T}; SELECT cache_invalidate('auto')"));
    assert_ne!(db.fill_plain(&statement), old);
    // The last portal is abandoned.
    for (portal, rows) in portals.iter().zip(&mut fetched).take(2) {
        rows.extend(transaction.query_portal(portal, 0).unwrap());
        let values: Vec<_> = rows.iter().map(|row| row.get::<_, i32>(0).to_string()).collect();
        assert_eq!(values.join("\n"), old);
    }
    transaction.commit().unwrap();
    assert_store_is_sound(&mut db);
}

#[test]
fn a_portal_does_not_see_what_its_transaction_writes_after_binding_it() {
    let (_cluster, mut db) = start_preloaded();
    for statement in [PLAIN_SUM, &hinted(PLAIN_SUM)] {
        let mut transaction = db.client.transaction().unwrap();
        let portal = transaction.bind(statement, &[]).unwrap();
        transaction.batch_execute(CHANGE_T).unwrap();
        assert_eq!(transaction.query_portal(&portal, 0).unwrap()[0].get::<_, i64>(0), 30, "{statement}");
    }
    assert_eq!(db.value(&hinted(PLAIN_SUM)), "30");
}
