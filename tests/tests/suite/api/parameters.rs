//! `params` are bound as in `PREPARE`, and their values are part of an entry's identity.

use postgres::types::{ToSql, Type};
use stampede_tests::{Call, Session, Shape, Status, quote, wait_for};

use crate::fixtures::*;
use crate::result::exact_types::connect_with_other_row_types;

const SYNTAX_ERROR: &str = "42601";

fn with_row(call: &Call, values: &str) -> Call {
    call.with(&format!("params => ROW({values})"))
}

/// The oracle: the call's query, prepared and then executed with `values`.
fn prepared(session: &mut Session, call: &Call, values: &str) -> String {
    session
        .value(&format!("PREPARE oracle AS {}; EXECUTE oracle({values}); DEALLOCATE oracle", call.direct_statement()))
}

/// Each list of values must get an entry of its own, which is still there after the others.
#[track_caller]
fn assert_entry_per_list(session: &mut Session, query: &str, lists: &[&str]) {
    let call = Call::new("one key", query);
    for status in [Status::Miss, Status::Hit] {
        for values in lists {
            assert_eq!(session.expect(&with_row(&call, values), status), prepared(session, &call, values), "{values}");
        }
    }
}

#[test]
fn different_values_never_share_an_entry() {
    let (_cluster, mut db) = start();
    db.run("CREATE EXTENSION citext");
    let pairs = ["'a', 'bc'", "'ab', 'c'", "'abc', ''", "'', 'abc'", "'abc', NULL", "NULL, 'abc'", "'bc', 'a'"];
    assert_entry_per_list(&mut db, "SELECT $1::text AS a, $2::text AS b", &pairs);
    assert_entry_per_list(&mut db, "SELECT $1::text AS a", &["NULL", "'NULL'", "''", "'a'", "'A'", "'a '"]);
    assert_entry_per_list(&mut db, "SELECT $1::int AS a", &["0", "NULL", "1", "-1"]);
    assert_entry_per_list(&mut db, "SELECT $1::text[] AS a", &["'{a,bc}'", "'{ab,c}'", "'{NULL}'", "'{}'", "NULL"]);
    // These are equal to their type's `=`, and still print differently.
    assert_entry_per_list(&mut db, "SELECT $1::numeric::text AS a", &["1.0", "1.00"]);
    assert_entry_per_list(&mut db, "SELECT $1::float8::text AS a", &["'0'", "'-0'"]);
    assert_entry_per_list(&mut db, "SELECT $1::interval AS a", &["'1 day'", "'24 hours'"]);
    assert_entry_per_list(&mut db, "SELECT $1::citext AS a", &["'a'", "'A'"]);
}

#[test]
fn the_same_bytes_of_another_type_are_another_value() {
    let (_cluster, mut db) = start();
    let call = Call::new("echo", "SELECT $1 AS value");
    for value in ["1", "true", "date '2000-01-02'", "1::oid", "time '00:00:00.000001'"] {
        let direct = db.direct(&Call::new("", &format!("SELECT {value} AS value")));
        assert_eq!(db.fill(&call.with(&format!("params => {value}"))), direct);
    }
}

#[test]
fn every_spelling_of_a_value_is_one_entry() {
    let (_cluster, mut db) = start();
    let forty_two = ["42", "'42'", "' 042'", "42::smallint", "'42'::text", "'42'::varchar", "ROW(42)", "ROW('42')"];
    let cases: [(&str, &[&str]); 6] = [
        ("SELECT v FROM t WHERE id < $1", &forty_two),
        ("SELECT v FROM t WHERE id::bigint < $1", &forty_two),
        ("SELECT v FROM t WHERE id::numeric < $1", &forty_two),
        ("SELECT v FROM t LIMIT $1", &forty_two),
        ("SELECT date '2025-01-01' - $1 AS days", &["'2024-02-29'", "date '2024-02-29'", "'Feb 29, 2024'"]),
        ("SELECT v FROM t WHERE id = ANY ($1)", &["'{2,3}'", "ARRAY[2, 3]", "ROW(ARRAY[2, 3])"]),
    ];
    for (query, spellings) in cases {
        let call = Call::new("spelled", query);
        let direct = prepared(&mut db, &call, spellings[0]);
        for (position, spelling) in spellings.iter().enumerate() {
            let status = if position == 0 { Status::Miss } else { Status::Hit };
            assert_eq!(db.expect(&call.with(&format!("params => {spelling}")), status), direct);
        }
    }
}

#[test]
fn a_driver_may_bind_a_value_as_any_integer_or_string() {
    let (_cluster, mut db) = start();
    let call = Call::new("bound", "SELECT v FROM t WHERE id = $1");
    let direct = prepared(&mut db, &call, "2");
    db.fill(&call.with("params => 2"));
    let bindings: [(&(dyn ToSql + Sync), Type); 4] =
        [(&2_i16, Type::INT2), (&2_i32, Type::INT4), (&"2", Type::TEXT), (&"2", Type::VARCHAR)];
    for params in ["params => $1", "params => ROW($1)"] {
        let statement = format!("{}::text, (cache_last_call()).status", call.with(params).statement());
        for binding in &bindings {
            let rows = db.client.query_typed(&statement, std::slice::from_ref(binding)).expect("a bound call");
            assert_eq!((rows[0].get(0), rows[0].get(1)), (direct.as_str(), "hit"), "{params} as {}", binding.1);
        }
    }
}

#[test]
fn an_array_a_named_row_or_a_null_is_one_value() {
    let (_cluster, mut db) = start();
    for (query, value) in [
        ("SELECT v FROM t WHERE id = ANY ($1)", "ARRAY[1, 2]"),
        ("SELECT cardinality($1::text[])", "ARRAY[['a', 'b'], ['c', NULL]]"),
        ("SELECT ($1::t).v", "ROW(1, 5)::t"),
        ("SELECT v FROM t WHERE id = coalesce($1, 1)", "NULL"),
        ("SELECT v FROM t WHERE id = coalesce($1, 2)", "NULL::int"),
    ] {
        let call = Call::new("one value", query);
        assert_eq!(db.fill(&call.with(&format!("params => {value}"))), prepared(&mut db, &call, value));
    }
}

#[test]
fn an_anonymous_record_as_a_value_is_not_mistaken_for_another_connections() {
    let (cluster, _db) = start();
    let call = Call::new("record", "SELECT to_jsonb($1) AS value");
    // Each new connection gives its own row type the same number, and the fields have the same bytes.
    for record in ["ROW(1)", "ROW(date '2000-01-02')"] {
        let mut session = cluster.connect();
        let cached = session.call(&with_row(&call, record)).value;
        assert_eq!(cached, session.direct(&Call::new("", &call.query.replace("$1", record))));
    }
}

#[test]
fn a_wrong_number_of_values_is_an_error_with_a_hint_about_row() {
    let (_cluster, mut db) = start();
    let two = Call::new("two", "SELECT v FROM t WHERE id BETWEEN $1 AND $2");
    db.fill(&with_row(&two, "1, 2"));
    let wrong = [
        two.clone(),
        two.with("params => 1"),
        two.with("params => ARRAY[1, 2]"),
        with_row(&two, "1, 2, 3"),
        two.ttl("0").with("params => 1"),
        sum().with("params => 1"),
    ];
    for call in wrong {
        for statement in [call.statement(), Shape::Peek.statement(&call), call.refresh_statement()] {
            let failure = db.fails(&statement, SYNTAX_ERROR);
            assert!(failure.report().hint().is_some_and(|hint| hint.contains("ROW(")), "{failure:?}");
        }
    }
}

#[test]
fn arguments_that_are_left_out_get_what_the_planner_would_give_them() {
    let (_cluster, mut db) = start();
    db.fill(&sum());
    let lists = ["'k', 'q'", "'k', 'q', 5, 7, jitter => 0.5", "scope => 's', query => 'q', params => 'p', key => 'k'"];
    for function in ["cache_get_or_compute", "cache_json", "cache_peek", "cache_keep_warm", "cache_rows"] {
        for call in lists.map(|arguments| format!("{function}({arguments})")) {
            // The extension does not look into a subquery.
            let [ours, planners] = [format!("SELECT {call}"), format!("SELECT * FROM (SELECT {call} IS NULL) AS s")]
                .map(|statement| db.value(&format!("EXPLAIN (VERBOSE, COSTS off) {statement}")));
            let completed = ours.lines().find_map(|line| line.trim().strip_prefix("Output: ")).expect("an output");
            assert!(completed.contains("NULL::boolean") && planners.contains(completed), "{ours}\n{planners}");
        }
    }
}

#[test]
fn a_call_that_is_grouped_by_is_recognized_inside_an_expression() {
    let (_cluster, mut db) = start();
    db.fill(&sum());
    for function in ["cache_get_or_compute", "cache_refresh"] {
        let call = format!("{function}(id::text, 'SELECT 1', 60)");
        let totals = format!("SELECT {call}, {call}::text FROM t GROUP BY ROLLUP (1) HAVING {call} IS NULL");
        assert_eq!(db.value(&totals), "NULL|NULL", "{function}");
    }
}

#[test]
fn a_value_is_never_part_of_the_text() {
    let (_cluster, mut db) = start();
    let awkward = ["' OR true --", "'; DELETE FROM t; --", "$1", r"\'", "$$", "%s"].map(quote);
    let query = "SELECT $1::text AS echo, '$1' AS literal, count(*) FROM t WHERE v::text = $1 /* $2 */";
    assert_entry_per_list(&mut db, query, &awkward.each_ref().map(String::as_str));
    assert_eq!(db.value("SELECT DISTINCT query FROM cache_entries"), query);

    let by_id = Call::new("by id", "SELECT v FROM t WHERE id = $1");
    db.call_fails(&by_id.with("params => '1 OR true'"), "22P02");
    assert_eq!(db.integer("SELECT count(*) FROM t"), 2);
}

#[test]
fn a_string_is_read_with_the_callers_settings() {
    let (_cluster, mut db) = start();
    let call = Call::new("day", "SELECT extract(month FROM $1::date) AS month");
    for order in ["MDY", "DMY"] {
        db.run(&format!("SET datestyle = 'ISO, {order}'"));
        assert_eq!(db.fill(&with_row(&call, "'01/02/2024'")), prepared(&mut db, &call, "'01/02/2024'"));
    }
}

#[test]
fn a_value_is_the_same_whether_it_comes_from_storage_or_from_an_expression() {
    let (_cluster, mut db) = start();
    let texts = ["'short'", "repeat('compressed', 1000)", "repeat('out of line', 100000)"];
    let call = Call::new("digest", "SELECT md5($1)");
    db.run("CREATE TABLE stored (body text)");
    for text in texts {
        db.run(&format!("DELETE FROM stored; INSERT INTO stored VALUES ({text})"));
        let value = db.expect(&call.with("params => (SELECT body FROM stored)"), Status::Miss);
        assert_eq!(value, prepared(&mut db, &call, text));
        assert_eq!(db.expect(&with_row(&call, "(SELECT body FROM stored)"), Status::Hit), value);
        assert_eq!(db.expect(&with_row(&call, text), Status::Hit), value);
    }
}

#[test]
fn a_worker_gets_the_values_that_its_caller_gave() {
    let (cluster, _db) = start();
    let mut caller = connect_with_other_row_types(&cluster);
    let call = Call::new("handed over", "SELECT $1::int AS a, $2::text AS b, $3::numeric[] AS c, $4::date AS d");
    let values = "-7::smallint, repeat('long', 5000), ARRAY[1.50, NULL], NULL";
    let direct = prepared(&mut caller, &call, values);
    let call = with_row(&call, values);
    assert!(caller.holds(&call.with("background => true").refresh_statement()));
    assert_eq!(wait_for("the worker publishes", || caller.peek(&call)), direct);
}

#[test]
fn a_worker_never_misreads_an_anonymous_record_among_the_values() {
    let (cluster, _db) = start();
    let mut caller = connect_with_other_row_types(&cluster);
    let call = with_row(&Call::new("record", "SELECT to_jsonb($1) AS value"), "ROW(1, 'a'::text)");
    let direct = caller.value("SELECT jsonb_build_array(jsonb_build_object('value', ROW(1, 'a'::text)))");
    if caller.holds(&call.with("background => true").refresh_statement()) {
        assert_eq!(wait_for("the worker publishes", || caller.peek(&call)), direct);
    }
    assert_eq!(caller.call(&call).value, direct);
}
