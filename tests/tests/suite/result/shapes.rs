//! One computation serves JSON and typed rows, and a column list must fit its query.

use stampede_tests::{Call, Shape, Status};

use crate::fixtures::*;

const DUPLICATE_COLUMN: &str = "42701";
const DATATYPE_MISMATCH: &str = "42804";

/// Those that compute, for a query with the columns of `t`.
const SHAPES_OF_T: [Shape; 4] = [Shape::Jsonb, Shape::Json, Shape::Rows("id int, v int"), Shape::RowsAs("t")];

#[test]
fn one_computation_serves_every_shape_whichever_comes_first() {
    let (cluster, mut db, probe) = start_probed();
    let mut other = cluster.connect();
    for first in SHAPES_OF_T {
        let call = Call::new(&format!("{first:?}"), "SELECT t.* FROM t, probe() ORDER BY id DESC");
        let before = probe.executions(&cluster);
        assert_eq!(db.answer(&first.statement(&call)).status, Status::Miss);
        let shapes = SHAPES_OF_T.into_iter().chain([Shape::Peek]);
        let answers: Vec<_> = shapes.map(|shape| (shape, other.answer(&shape.statement(&call)))).collect();
        assert_eq!(probe.executions(&cluster), before + 1);
        for (shape, answer) in answers {
            assert_eq!((answer.status, answer.value), (Status::Hit, other.value(&shape.direct_statement(&call))));
        }
    }
    assert_eq!(db.value("SELECT count(*) FROM cache_entries"), SHAPES_OF_T.len().to_string());
}

#[test]
fn callers_of_different_shapes_wait_for_one_computation() {
    let (cluster, mut db, probe) = start_probed();
    let call = Call::new("shared", "SELECT t.* FROM t, probe()");
    let (gate, leader) = hold_computation(&cluster, &probe, cluster.connect(), &call);
    let waiters = SHAPES_OF_T.map(|shape| cluster.connect().start(&shape.statement(&call)).wait_until_blocked(&mut db));
    gate.open();
    leader.finish();
    let values = waiters.map(|waiter| waiter.finish());
    assert_eq!(probe.executions(&cluster), 1);
    assert_eq!(values, SHAPES_OF_T.map(|shape| db.value(&shape.direct_statement(&call))));
}

#[test]
fn no_rows_and_null_rows_are_hits_in_every_shape() {
    let (_cluster, mut db) = start();
    let nothing = Call::new("nothing", "SELECT * FROM t WHERE id < 0");
    let nulls = Call::new("nulls", "SELECT NULL::int AS id, NULL::int AS v FROM t");
    for call in [&nothing, &nulls] {
        db.expect_correct(call, Status::Miss);
        for shape in SHAPES_OF_T.into_iter().chain([Shape::Peek]) {
            db.expect_shape(shape, call, Status::Hit);
        }
    }
    assert_eq!(db.value(&format!("SELECT cache_json({})", nothing.arguments())), "[]");
}

#[test]
fn every_shape_is_right_when_the_query_runs_uncached() {
    let (_cluster, mut db) = start();
    let call = Call::new("all", "TABLE t");
    db.fill(&call);
    db.run("BEGIN; UPDATE t SET v = v + 1");
    for shape in SHAPES_OF_T {
        db.expect_shape(shape, &call, Status::Bypass);
    }
    assert_eq!(db.peek(&call), None);
}

#[test]
fn json_keeps_the_column_order() {
    let (_cluster, mut db) = start();
    let call = Call::new("ordered", r#"SELECT 1 AS zebra, 2 AS a, 3 AS "quo""te", 4 AS mid"#);
    db.fill(&call);
    let answer = db.answer(&format!("SELECT json_object_keys(cache_json({}) -> 0)", call.arguments()));
    assert_eq!((answer.status, answer.value.as_str()), (Status::Hit, "zebra\na\nquo\"te\nmid"));
}

#[test]
fn two_columns_with_one_name_are_fine_as_rows_and_never_as_json() {
    let (_cluster, mut db) = start();
    let call = Call::new("twice", "SELECT id AS same, v AS same FROM t");
    for status in [Status::Miss, Status::Hit] {
        db.expect_shape(Shape::RowsAs("t"), &call, status);
        for shape in [Shape::Jsonb, Shape::Json, Shape::Peek] {
            let failure = db.fails(&shape.statement(&call), DUPLICATE_COLUMN);
            assert!(failure.report().message().contains("\"same\""), "{failure:?}");
        }
    }
}

#[test]
fn a_column_of_another_type_is_an_error_that_names_it_and_both_types() {
    let (_cluster, mut db) = start();
    db.run("CREATE TYPE labelled AS (id int, label text); CREATE DOMAIN negative AS int CHECK (VALUE < 0)");
    let misfits = [
        ("TABLE t", Shape::Rows("id int, label text"), ["\"label\"", "text", "integer"]),
        ("TABLE t", Shape::Rows("id bigint, v int"), ["\"id\"", "bigint", "integer"]),
        ("TABLE t", Shape::Rows("id int, v real"), ["\"v\"", "real", "integer"]),
        ("TABLE t", Shape::Rows("id int, v negative"), ["\"v\"", "negative", "integer"]),
        ("TABLE t", Shape::RowsAs("labelled"), ["\"label\"", "text", "integer"]),
        ("SELECT v FROM t", Shape::RowsAs("text"), ["\"v\"", "text", "integer"]),
        ("SELECT 'long' AS word", Shape::Rows("word varchar(2)"), ["\"word\"", "character varying(2)", "text"]),
        ("SELECT ARRAY[v] FROM t", Shape::Rows("list text[]"), ["\"list\"", "text[]", "integer[]"]),
        ("SELECT t FROM t", Shape::Rows("whole labelled"), ["\"whole\"", "labelled", "type t"]),
    ];
    for (query, shape, mentions) in misfits {
        let call = Call::new(&format!("{shape:?}"), query);
        let on_a_miss = db.fails(&shape.statement(&call), DATATYPE_MISMATCH);
        db.call_correct(&call);
        db.expect(&call, Status::Hit);
        let on_a_hit = db.fails(&shape.statement(&call), DATATYPE_MISMATCH);
        for failure in [on_a_miss, on_a_hit] {
            assert!(mentions.iter().all(|word| failure.report().message().contains(word)), "{failure:?}");
        }
    }
}

#[test]
fn too_few_or_too_many_columns_are_an_error_even_without_rows() {
    let (_cluster, mut db) = start();
    for query in ["TABLE t", "SELECT * FROM t WHERE false"] {
        let call = Call::new("all", query);
        db.fill(&call);
        for shape in [Shape::Rows("id int"), Shape::Rows("id int, v int, extra int"), Shape::RowsAs("int")] {
            db.fails(&shape.statement(&call), DATATYPE_MISMATCH);
        }
        db.expect_shape(Shape::RowsAs("t"), &call, Status::Hit);
    }
}

#[test]
fn a_changed_column_type_gives_the_new_values_or_an_error() {
    let (cluster, mut db) = start();
    let (call, mut reader) = (Call::new("all", "TABLE t"), cluster.connect());
    reader.fill(&call);
    db.run("ALTER TABLE t ALTER v TYPE text USING 'number ' || v");
    reader.expect_shape(Shape::RowsAs("t"), &call, Status::Miss);
    reader.fails(&Shape::Rows("id int, v int").statement(&call), DATATYPE_MISMATCH);
    reader.expect_shape(Shape::Rows("id int, v text"), &call, Status::Hit);
}

#[test]
fn rows_come_as_a_table_a_view_a_composite_or_a_scalar_type() {
    let (_cluster, mut db) = start();
    db.run(
        "CREATE VIEW doubled AS SELECT id, v * 2 AS v FROM t;
         CREATE TYPE pair AS (first int, second int);
         CREATE DOMAIN positive AS int CHECK (VALUE > 0)",
    );
    let cases = [
        ("t", "TABLE t"),
        ("doubled", "TABLE doubled"),
        ("pair", "TABLE t"),
        ("bigint", "SELECT sum(v) FROM t"),
        ("text", "VALUES ('a'), (NULL), ('')"),
        ("int[]", "SELECT array_agg(v) FROM t"),
        ("positive", "SELECT v::positive FROM t"),
    ];
    for (name, query) in cases {
        for status in [Status::Miss, Status::Hit] {
            db.expect_shape(Shape::RowsAs(name), &Call::new(name, query), status);
        }
    }
}

#[test]
fn rows_can_be_read_in_a_select_list_and_once_for_each_row_of_a_join() {
    let (_cluster, mut db) = start();
    let arguments = Call::new("all", "TABLE t").arguments();
    let one_row = Call::new("one", "SELECT * FROM t WHERE id = $1").with("params => outer_row.id").arguments();
    let direct = db.value("SELECT t FROM t");
    for statement in [
        format!("SELECT cache_rows({arguments})"),
        format!("SELECT cache_rows_as(NULL::t, {arguments})"),
        format!("SELECT found FROM t AS outer_row, cache_rows_as(NULL::t, {one_row}) AS found"),
    ] {
        assert_eq!(db.value(&statement), direct);
        let again = db.answer(&statement);
        assert_eq!((again.status, &again.value), (Status::Hit, &direct));
    }
}

#[test]
fn a_reader_that_takes_one_row_leaves_them_all() {
    let (cluster, mut db) = start();
    let call = Call::new("many", "SELECT generate_series(1, 1000)");
    let first = db.answer(&format!("SELECT cache_rows_as(NULL::int, {}) LIMIT 1", call.arguments()));
    assert_eq!((first.status, first.value.as_str()), (Status::Miss, "1"));
    cluster.connect().expect_shape(Shape::RowsAs("int"), &call, Status::Hit);
}

#[test]
fn a_slow_reader_delays_nobody_and_its_rows_stay_whole() {
    let (cluster, mut db) = start();
    let call = Call::new("large", "SELECT n AS id, (SELECT max(v) FROM t) + n AS v FROM generate_series(1, 20000) n");
    let shape = Shape::RowsAs("t");
    db.expect_shape(shape, &call, Status::Miss);
    let old = db.value(&call.query);

    let declare = format!("BEGIN; SET LOCAL work_mem = '64kB'; DECLARE slow CURSOR FOR {}", shape.statement(&call));
    let mut reader = connect_after(&cluster, "postgres", &declare);
    let first = reader.answer("FETCH 1 FROM slow");
    assert_eq!(first.status, Status::Hit);
    db.run("UPDATE t SET v = v + 1");
    db.invalidate("'large'");
    db.expect_shape(shape, &call, Status::Miss);
    assert_eq!(format!("{}\n{}", first.value, reader.value("FETCH ALL FROM slow")), old);
}
