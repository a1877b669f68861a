//! Hits that go straight to the client, as the messages that an earlier hit was sent as.

use stampede_tests::{Call, Cluster, Format, Session, Shape, Status, Transcript, Wire};

use crate::fixtures::*;
use crate::preloaded::*;

/// The first is printed, the second recorded, and the third replayed.
pub const HITS_UNTIL_REPLAY: usize = 3;

const UNCACHED: &str = "SET pg_stampede.enabled = off";
const ITEMS: &str = "CREATE TABLE items AS
    SELECT n AS id, ('Zoë ' || n)::varchar(20) AS name, nullif(n % 3, 0) * 1.5 AS price FROM generate_series(1, 900) n";
const COLUMNS: &str = "id int, name text, price numeric";

fn items() -> Call {
    Call::new("items", "TABLE items")
}

fn start_with_items(builder: stampede_tests::ClusterBuilder) -> (Cluster, Session, [Wire; 2]) {
    let (cluster, mut db) = start_with(builder);
    db.run(ITEMS);
    let mut wires = [(); 2].map(|()| Wire::connect(&cluster));
    wires[1].query(UNCACHED);
    (cluster, db, wires)
}

fn whole_statements(call: &Call) -> Vec<String> {
    let arguments = call.arguments();
    let scalars = ["SELECT", "SELECT * FROM"]
        .map(|start| ["cache_json", "cache_get_or_compute"].map(|function| format!("{start} {function}({arguments})")));
    let sets = [Shape::Rows(COLUMNS), Shape::RowsAs("items")].map(|shape| shape.statement(call));
    [scalars.concat(), sets.into()].concat()
}

/// The first connection gets what the second, which does not cache, does: from a miss to a replay.
#[track_caller]
fn assert_alike(wires: &mut [Wire; 2], run: impl Fn(&mut Wire) -> Transcript) {
    let direct = run(&mut wires[1]);
    for hit in 0..=HITS_UNTIL_REPLAY {
        assert!(run(&mut wires[0]) == direct, "hit {hit} differs from {:.300}", direct.join("\n"));
    }
}

fn bound(statement: &str, formats: &[Format], fetch_size: i32) -> impl Fn(&mut Wire) -> Transcript {
    move |wire| [wire.prepare("", statement), wire.execute("", &[], formats, fetch_size)].concat()
}

fn stored_bytes(db: &mut Session) -> i64 {
    db.integer("SELECT bytes FROM cache_stats")
}

#[test]
fn each_function_gives_identical_bytes_under_each_protocol() {
    let (_cluster, mut db, mut wires) = start_with_items(Cluster::builder());
    let queries = ["TABLE items", "TABLE items LIMIT 1", "TABLE items LIMIT 0"];
    for statement in queries.iter().flat_map(|query| whole_statements(&Call::new("items", query))) {
        assert_alike(&mut wires, |wire| wire.query(&format!("{statement}; {statement}; SELECT 1")));
        for (format, fetch_size) in [(Format::Text, 0), (Format::Binary, 0), (Format::Text, 1), (Format::Binary, 400)] {
            db.run("SELECT cache_clear()");
            assert_alike(&mut wires, bound(&statement, &[format], fetch_size));
        }
    }
    assert_store_is_sound(&mut db);
}

#[test]
fn an_entry_gets_its_messages_at_the_second_hit() {
    let (_cluster, mut db, _) = start_with_items(Cluster::builder().preload());
    for statement in [hinted("TABLE items"), items().statement(), Shape::Rows(COLUMNS).statement(&items())] {
        db.run("SELECT cache_clear()");
        let [miss, first, second, third] = [(); 4].map(|()| {
            db.run(&statement);
            stored_bytes(&mut db)
        });
        assert!(miss == first && first < second && second == third, "{statement}: {miss} {first} {second} {third}");
    }
}

#[test]
fn a_statement_that_does_more_with_the_result_gets_it() {
    let (_cluster, _db, mut wires) = start_with_items(Cluster::builder());
    let arguments = items().arguments();
    let (json, rows) = (format!("cache_json({arguments})"), format!("cache_rows_as(NULL::items, {arguments})"));
    let jsonb = items().expression();
    // The entry has messages before the others read it.
    for statement in [
        format!("SELECT * FROM {rows}"),
        format!("SELECT * FROM {rows} WHERE id = 7"),
        format!("SELECT * FROM {rows} LIMIT 2"),
        format!("SELECT * FROM {rows} ORDER BY id DESC"),
        format!("SELECT * FROM {rows} WITH ORDINALITY"),
        format!("SELECT * FROM ROWS FROM ({rows}, generate_series(1, 2))"),
        format!("SELECT * FROM {rows} UNION ALL SELECT * FROM {rows}"),
        format!("SELECT id + 1, name, price FROM {rows}"),
        format!("SELECT FROM {rows}"),
        format!("SELECT {rows}"),
        format!("SELECT {jsonb}"),
        format!("SELECT {jsonb} -> 0"),
        format!("SELECT {jsonb}, 1"),
        format!("SELECT {jsonb} FROM t"),
        format!("SELECT {jsonb} WHERE random() > 2"),
        format!("SELECT (SELECT {jsonb})"),
        format!("SELECT {json}::text"),
        format!("SELECT cache_json(md5({json}::text), 'SELECT 1', 60)"),
        format!("COPY (SELECT * FROM {rows}) TO STDOUT"),
    ] {
        assert_alike(&mut wires, |wire| wire.query(&statement));
    }
}

#[test]
fn each_fetch_size_gives_its_batches_whoever_recorded_the_messages() {
    let (_cluster, mut db, mut wires) = start_with_items(Cluster::builder().preload());
    for statement in [hinted("TABLE items"), Shape::RowsAs("items").statement(&items())] {
        db.run("SELECT cache_clear()");
        let sizes = [899, 900, 1, 899, 901, 0].map(|fetch_size| {
            assert_alike(&mut wires, bound(&statement, &[Format::Text], fetch_size));
            stored_bytes(&mut db)
        });
        assert!(sizes[0] < sizes[1] && sizes[1] == sizes[5], "{sizes:?}");
    }
}

#[test]
fn a_cursor_can_be_read_again() {
    let (_cluster, _db, mut wires) = start_with_items(Cluster::builder());
    for statement in whole_statements(&items()) {
        assert_alike(&mut wires, |wire| {
            wire.query(&format!("BEGIN; DECLARE c SCROLL CURSOR FOR {statement}"));
            [wire.fetch("c", 0), wire.query("FETCH FIRST c; COMMIT")].concat()
        });
    }
}

#[test]
fn clients_that_mix_formats_differently_each_get_their_own() {
    use Format::{Binary, Text};
    let (_cluster, mut db, mut wires) = start_with_items(Cluster::builder().preload());
    let wide = format!("SELECT {} FROM t", ["v"; 70].join(", "));
    let only_binary = |index| (0..70).map(|column| if column == index { Binary } else { Text }).collect::<Vec<_>>();
    let layouts = [
        ("TABLE items LIMIT 9", vec![vec![Text], vec![Binary], vec![Binary, Text, Text], vec![Text, Text, Binary]]),
        (&wide, [0, 60, 61, 62, 69, 70].map(only_binary).into()),
    ];
    for (query, layouts) in layouts {
        // Long enough for each layout to take the other's place, and to enter the connection's memo.
        for formats in layouts.iter().cycle().take(2 * layouts.len()).flat_map(|formats| [formats; 10]) {
            assert_alike(&mut wires, bound(&hinted(query), formats, 0));
        }
    }
    assert_eq!(db.value("SELECT computations FROM cache_stats"), "2");
    assert_store_is_sound(&mut db);
}

#[test]
fn clients_with_other_encodings_each_get_their_own() {
    let (_cluster, mut db, mut wires) = start_with_items(Cluster::builder().preload());
    for statement in whole_statements(&items()).into_iter().chain([hinted("TABLE items")]) {
        db.run("SELECT cache_clear()");
        for encoding in ["LATIN1", "UTF8", "LATIN1", "SQL_ASCII"] {
            wires.iter_mut().for_each(|wire| _ = wire.query(&format!("SET client_encoding = {encoding}")));
            assert_alike(&mut wires, |wire| wire.query(&statement));
        }
    }
}

#[test]
fn names_in_values_follow_a_renaming() {
    let (_cluster, mut db, mut wires) = start_with_items(Cluster::builder().preload());
    db.run("CREATE TEXT SEARCH CONFIGURATION old (COPY = simple); CREATE ROLE old; CREATE TYPE mood AS ENUM ('old')");
    db.run("CREATE TABLE old (); CREATE DOMAIN relation AS regclass; CREATE TYPE holder AS (relation regclass)");
    let renamings =
        ["TABLE old", "ROLE old", "TEXT SEARCH CONFIGURATION old"].map(|old| format!("{old} RENAME TO new"));
    let values = [
        "'old'::regclass",
        "ARRAY['old'::relation]",
        "ROW('old')::holder",
        "'old=r/old'::aclitem",
        "ARRAY['old'::regconfig]",
        "'old'::regconfig",
        "ARRAY['old'::mood]",
    ];
    let mut statements = Vec::new();
    for (number, value) in values.iter().enumerate() {
        db.run(&format!("CREATE TABLE value_{number} AS SELECT {value} AS value"));
        for columns in ["value", "ROW(value)"] {
            let call = Call::new("value", &format!("SELECT {columns} FROM value_{number}"));
            statements.extend([hinted(&call.query), call.statement()]);
        }
    }
    statements.iter().for_each(|statement| assert_alike(&mut wires, |wire| wire.query(statement)));
    renamings.iter().for_each(|renaming| db.run(&format!("ALTER {renaming}")));
    db.run("ALTER TYPE mood RENAME VALUE 'old' TO 'new'");
    for statement in &statements {
        assert_alike(&mut wires, |wire| wire.query(statement));
        assert!(db.value(statement).contains("new"), "{statement}");
    }
}

#[test]
fn declared_types_decide_how_rows_print_and_whether_they_fit() {
    let (_cluster, mut db) = start();
    let call = Call::new("numbers", "SELECT -1 AS number, 1.25 AS price");
    let read = |columns| Shape::Rows(columns).statement(&call);
    for _ in 0..=HITS_UNTIL_REPLAY {
        assert_eq!(db.value(&read("number int, price numeric")), "-1|1.25");
        assert_eq!(db.value(&read("number oid, price numeric")), "4294967295|1.25");
        for columns in ["number int, price numeric(2, 1)", "number text, price numeric", "number int"] {
            db.fails(&read(columns), "42804");
        }
    }
}

#[test]
fn messages_past_the_size_limit_are_sent_and_not_kept() {
    let builder = Cluster::builder().preload().setting("pg_stampede.max_entry_size", "64kB");
    let (_cluster, mut db, mut wires) = start_with_items(builder);
    // Few enough rows to be recorded at the second hit, each of which prints as 1 kB.
    let statement = hinted("SELECT 1e1000 * id FROM items LIMIT 100");
    db.expect_plain(&statement, Status::Miss);
    let before = stored_bytes(&mut db);
    assert_alike(&mut wires, |wire| wire.query(&statement));
    assert_eq!(stored_bytes(&mut db), before);
}

#[test]
fn a_result_near_the_size_limit_gets_its_messages_at_the_sixteenth_hit() {
    let builder = Cluster::builder().preload().setting("pg_stampede.max_entry_size", "64kB");
    let (_cluster, mut db) = start_with(builder);
    let statement = hinted(&blob("", 20).query);
    let sizes = [(); 17].map(|()| {
        db.run(&statement);
        stored_bytes(&mut db)
    });
    assert!(sizes[0] == sizes[15] && sizes[15] < sizes[16], "{sizes:?}");
}

#[test]
fn a_result_larger_than_the_send_buffer_arrives_whole() {
    let (_cluster, _db, mut wires) = start_with_items(Cluster::builder().preload());
    for call in [5, 100, 700].map(|kilobytes| blob("blob", kilobytes)) {
        for statement in [hinted(&call.query), call.statement(), format!("SELECT cache_json({})", call.arguments())] {
            assert_alike(&mut wires, |wire| wire.query(&statement));
        }
    }
}

#[test]
fn a_cancellation_during_the_send_ends_that_statement_and_no_other() {
    let (cluster, mut db) = start_with(Cluster::builder().preload().setting("pg_stampede.max_memory", "128MB"));
    let mut wire = Wire::connect(&cluster);
    let [many, one] = ["SELECT md5(n::text) FROM generate_series(1, 60000) n", "SELECT repeat('x', 3000000)"];
    let json = format!("SELECT cache_json({})", Call::new("one", one).arguments());
    let rows = Shape::Rows("digest text").statement(&Call::new("many", many));
    for statement in [hinted(many), hinted(one), rows, json, Call::new("one", one).statement()] {
        (0..=HITS_UNTIL_REPLAY).for_each(|_| db.run(&statement));
        let (rows, error) = wire.query_interrupted(&statement, || {
            db.wait_until(
                "SELECT count(pg_cancel_backend(pid)) > 0 FROM pg_stat_activity WHERE wait_event = 'ClientWrite'",
            );
        });
        assert!(error.contains(QUERY_CANCELED) && rows < 60000, "{statement}: {rows} rows and {error}");
        wire.query("SELECT 1");
    }
}

#[test]
fn other_modules_count_the_rows_that_were_sent() {
    let libraries = "pg_stampede, pg_stat_statements, auto_explain";
    let (cluster, mut db, _) = start_with_items(Cluster::builder().setting("shared_preload_libraries", libraries));
    db.run("CREATE EXTENSION pg_stat_statements");
    let cases =
        [(hinted("TABLE items"), 900), (Shape::RowsAs("items").statement(&items()), 900), (items().statement(), 1)];
    for (statement, rows) in cases {
        db.run("SELECT cache_clear(), pg_stat_statements_reset()");
        let runs = 1 + HITS_UNTIL_REPLAY;
        (0..runs).for_each(|_| db.run(&statement));
        assert_eq!(db.integer(&format!("SELECT rows / calls FROM pg_stat_statements WHERE calls = {runs}")), rows);

        let before = cluster.count_in_log(&format!("(actual rows={rows}"));
        let measure = ["log_min_duration = 0", "log_analyze = on", "log_timing = off"];
        let mut measured =
            connect_after(&cluster, "postgres", &format!("SET auto_explain.{}", measure.join("; SET auto_explain.")));
        measured.run(&statement);
        assert_eq!(cluster.count_in_log(&format!("(actual rows={rows}")), before + 1, "{statement}");
    }
}
