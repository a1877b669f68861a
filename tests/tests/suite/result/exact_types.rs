//! Values come back exactly, in any connection, whatever has become of their source.

use stampede_tests::{Call, Cluster, Session, Shape, Status};

use crate::fixtures::*;

/// A connection whose numbers for anonymous row types are taken by types that no test uses.
pub fn connect_with_other_row_types(cluster: &Cluster) -> Session {
    let rows = (1..=8).map(|width| format!("ROW({})", vec!["point(0, 0)"; width].join(", ")));
    connect_after(cluster, "postgres", &format!("SELECT {}", rows.collect::<Vec<_>>().join(", ")))
}

/// Each is a type and an expression of it.
fn assert_values_are_exact(setup: &str, values: &[(&str, &str)]) {
    let (cluster, mut db) = start();
    db.run(setup);
    let mut other = connect_with_other_row_types(&cluster);
    for (type_name, expression) in values {
        // The columns around the value show a mistake in its alignment or length.
        let call = Call::new(type_name, &format!("SELECT true AS before, {expression} AS value, 7::int8 AS after"));
        let columns = format!("before bool, value {type_name}, after int8");
        db.expect_shape(Shape::Rows(&columns), &call, Status::Miss);
        for shape in [Shape::Rows(&columns), Shape::Json, Shape::Jsonb] {
            other.expect_shape(shape, &call, Status::Hit);
        }
    }
}

#[test]
fn built_in_types_keep_what_json_would_lose() {
    assert_values_are_exact(
        "",
        &[
            ("numeric", "factorial(1000) + 1e-1000"),
            ("numeric(12, 4)", "1.5::numeric(12, 4)"),
            ("numeric[]", "'{NaN, Infinity, -Infinity, 1.000}'::numeric[]"),
            ("float8[]", "'{-0, NaN, 5e-324, 1.7976931348623157e308}'::float8[]"),
            ("int8", "9007199254740993"),
            ("int[]", "'[-1:0][5:6]={{1, NULL}, {3, 4}}'::int[]"),
            ("char(5)", "'ab'::char(5)"),
            ("name", "'pg_class'::name"),
            ("bytea", r"'\x00ff00'::bytea"),
            ("json", r#"'{"b": 1,   "a": 2, "a": 3}'::json"#),
            ("jsonb", "'null'::jsonb"),
            ("interval", "'1 mon -30 days 0.000001 s'::interval"),
            ("timetz", "'12:00+05:45'::timetz"),
            ("timestamptz[]", "'{infinity, 4713-01-01 BC}'::timestamptz[]"),
            ("tstzrange", "'[2024-02-29,)'::tstzrange"),
            ("nummultirange", "'{(1.0, 2.50], [3,)}'::nummultirange"),
            ("tsvector", "'fat:2A cat:3'::tsvector"),
            ("varbit", "B'10110'::varbit"),
            ("tid", "'(4294967295,1)'::tid"),
        ],
    );
}

#[test]
fn user_defined_and_extension_types_are_exact() {
    assert_values_are_exact(
        "CREATE EXTENSION hstore;
         CREATE EXTENSION citext;
         CREATE TYPE mood AS ENUM ('sad', 'glad');
         CREATE DOMAIN code AS text CHECK (VALUE ~ '^[A-Z]+$');
         CREATE TYPE span AS RANGE (subtype = float8);
         CREATE TYPE person AS (name citext, moods mood[], home t);
         CREATE DOMAIN named_person AS person CHECK ((VALUE).name IS NOT NULL)",
        &[
            ("mood", "'glad'::mood"),
            ("code", "'EU'::code"),
            ("code[]", "'{EU, NULL}'::code[]"),
            ("span", "span(0.1, 0.3, '(]')"),
            ("hstore", "'a => 1, b => NULL'::hstore"),
            ("citext", "'MiXed'::citext"),
            ("person[]", "ARRAY[('Ann', '{sad, glad}', (1, NULL))::person, NULL, (NULL, NULL, NULL)::person]"),
            ("named_person", "('Bo', '{}', NULL)::named_person"),
        ],
    );
}

#[test]
fn anonymous_records_mean_the_same_in_another_connection() {
    assert_values_are_exact(
        "CREATE FUNCTION pair(OUT word text, OUT number numeric) LANGUAGE plpgsql
             AS $$ BEGIN word := 'a'; number := 1.50; END $$",
        &[
            ("record", "ROW(1, 'a'::text, NULL::date)"),
            ("record", "ROW()"),
            ("record", "ROW(ROW(ROW(1.10, ARRAY[2]), 'b'::text), ROW(1, 2)::t)"),
            ("record", "(SELECT named FROM (SELECT id AS first, v::text AS second FROM t) named LIMIT 1)"),
            ("record", "pair()"),
            ("record[]", "(SELECT array_agg(ROW(id, ARRAY[ROW(v::text)])) FROM t)"),
            ("record[]", "ARRAY[ROW(1), NULL, ROW('wider'::text, 2.5)]"),
        ],
    );
}

#[test]
fn one_column_may_hold_records_of_several_types() {
    let (cluster, mut db) = start();
    let call = Call::new("mixed", "SELECT CASE id WHEN 1 THEN ROW(v) ELSE ROW(v::text, 0.5) END AS value FROM t");
    db.fill_correct(&call);
    connect_with_other_row_types(&cluster).expect_shape(Shape::Rows("value record"), &call, Status::Hit);
}

#[test]
fn out_of_line_values_outlive_their_row_at_any_depth() {
    let (cluster, mut db) = start();
    db.run(
        "CREATE TABLE documents (external text, compressed text, numbers int[]);
         ALTER TABLE documents ALTER external SET STORAGE EXTERNAL, ALTER numbers SET STORAGE EXTERNAL;
         INSERT INTO documents
         SELECT string_agg(md5(n::text), ''), repeat('z', 300000), array_agg(n) FROM generate_series(1, 2000) n",
    );
    let call = Call::new("documents", "SELECT *, d AS whole, ROW(ROW(external)), ARRAY[d] FROM documents d");
    let rows = Shape::Rows("a text, b text, c int[], whole documents, nested record, list documents[]");
    db.expect_shape(rows, &call, Status::Miss);
    let originals = [rows, Shape::Json, Shape::Jsonb].map(|shape| (shape, db.value(&shape.direct_statement(&call))));

    db.run("DELETE FROM documents");
    db.run("VACUUM (TRUNCATE false) documents");
    let storage = db.value("SELECT reltoastrelid::regclass FROM pg_class WHERE relname = 'documents'");
    assert_eq!(db.integer(&format!("SELECT count(*) FROM {storage}")), 0);
    let mut other = connect_with_other_row_types(&cluster);
    for (shape, original) in originals {
        let answer = other.answer(&shape.statement(&call));
        assert_eq!(answer.status, Status::Hit);
        assert!(answer.value == original, "{shape:?} differs");
    }
}

#[test]
fn a_table_with_dropped_and_added_columns_is_a_row_type_like_any_other() {
    let (cluster, mut db) = start();
    db.run(
        "CREATE TABLE worn (first text, id int, middle numeric, label text, last int8);
         INSERT INTO worn VALUES ('gone', 1, 1.5, 'one', 1), (NULL, 2, NULL, NULL, 2);
         ALTER TABLE worn DROP first, DROP middle, ADD added text DEFAULT 'not in the rows', DROP last",
    );
    let mut other = connect_with_other_row_types(&cluster);
    let cases = [
        (Call::new("columns", "TABLE worn"), Shape::RowsAs("worn")),
        (Call::new("whole", "SELECT worn, ROW(worn) FROM worn"), Shape::Rows("whole worn, nested record")),
    ];
    for (call, rows) in cases {
        db.expect_shape(rows, &call, Status::Miss);
        for shape in [rows, Shape::Json, Shape::Jsonb] {
            other.expect_shape(shape, &call, Status::Hit);
        }
    }
}

#[test]
fn stored_rows_are_not_read_with_a_type_that_has_changed_since() {
    let (cluster, mut db) = start();
    db.run(
        "CREATE TYPE mood AS ENUM ('sad');
         CREATE TYPE detail AS (number int, mood mood);
         CREATE FUNCTION hidden() RETURNS record LANGUAGE plpgsql
             AS $$ BEGIN RETURN ROW(json_populate_record(NULL::detail, '{\"number\": 7, \"mood\": null}')); END $$",
    );
    let visible = "SELECT ROW(json_populate_record(NULL::detail, '{\"number\": 7}'), enum_first(NULL::mood)) AS value";
    let calls = [Call::new("visible", visible), Call::new("hidden", "SELECT hidden() AS value")];
    let shape = Shape::Rows("value record");
    for change in [
        "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'",
        "ALTER TYPE detail ALTER ATTRIBUTE number TYPE text",
        "DROP TYPE detail; CREATE TYPE detail AS (other int, number numeric)",
    ] {
        for call in &calls {
            cluster.connect().run(&shape.statement(call));
            cluster.connect().expect_shape(shape, call, Status::Hit);
        }
        db.run(change);
        let mut reader = cluster.connect();
        for call in &calls {
            assert_eq!(reader.value(&shape.statement(call)), reader.value(&call.query), "{}: {change}", call.key);
        }
    }
}
