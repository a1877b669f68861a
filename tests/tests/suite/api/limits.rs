//! Input at each limit works, input past it is a clear error, and no size of result exhausts memory.

use stampede_tests::{Call, Cluster, Session, Shape, Status};

use crate::fixtures::*;

const PROGRAM_LIMIT_CLASS: &str = "54";
const STATEMENT_TOO_COMPLEX: &str = "54001";

#[track_caller]
fn assert_refused_with_limit(db: &mut Session, statement: &str, limit: usize) {
    let failure = db.fails(statement, PROGRAM_LIMIT_EXCEEDED);
    let report = failure.report().to_string();
    assert!(report.contains(&limit.to_string()) && report.len() < 500, "{report}");
}

#[test]
fn every_function_refuses_a_key_past_1024_bytes_even_where_nothing_would_be_cached() {
    let (_cluster, mut db) = start();
    for length in [1025, 1_000_000] {
        let key = "k".repeat(length);
        let call = Call::new(&key, "SELECT 1 AS one");
        for shape in [Shape::Jsonb, Shape::Json, Shape::Peek, Shape::Rows("one int"), Shape::RowsAs("int")] {
            assert_refused_with_limit(&mut db, &shape.statement(&call), 1024);
        }
        assert_refused_with_limit(&mut db, &call.refresh_statement(), 1024);
        assert_refused_with_limit(&mut db, &call.ttl("0").statement(), 1024);
        assert_refused_with_limit(&mut db, &format!("SELECT cache_invalidate('{key}')"), 1024);
    }
}

#[test]
fn an_entry_may_have_256_tags_of_1024_bytes_and_each_reaches_it() {
    let (_cluster, mut db) = start();
    let tagged = |count: usize, length: usize| {
        unique().with(&format!("tags => ARRAY(SELECT lpad(n::text, {length}, '-') FROM generate_series(1, {count}) n)"))
    };
    for tag in [1, 128, 256] {
        db.fill(&tagged(256, 1024));
        db.invalidate(&format!("tag => lpad('{tag}', 1024, '-')"));
    }
    db.expect(&tagged(256, 1024), Status::Miss);
    assert_refused_with_limit(&mut db, &tagged(257, 3).statement(), 256);
    assert_refused_with_limit(&mut db, &tagged(1, 1025).statement(), 1024);
    assert_store_is_sound(&mut db);
}

#[test]
fn parameters_are_limited_by_the_width_of_a_row_and_by_their_number() {
    let (_cluster, mut db) = start();
    let with_parameters = |count: usize| {
        let list = |prefix| (1..=count).map(|n| format!("{prefix}{n}")).collect::<Vec<_>>().join(", ");
        Call::new("wide", &format!("SELECT cardinality(ARRAY[{}]) AS n", list("$")))
            .with(&format!("params => ROW({})", list("")))
    };
    assert_eq!(db.fill(&with_parameters(1664)), r#"[{"n": 1664}]"#);
    db.call_fails(&with_parameters(1665), PROGRAM_LIMIT_CLASS);
    for number in [65_536, 200_000_000, i32::MAX] {
        let sparse = Call::new("sparse", &format!("SELECT ${number}::int")).with("params => 1");
        assert_refused_with_limit(&mut db, &sparse.statement(), 65_535);
    }
}

#[test]
fn a_parameter_or_a_query_larger_than_the_cache_gives_the_right_answer() {
    let (_cluster, mut db) = start_with(Cluster::builder().setting("pg_stampede.max_memory", "1MB"));
    let long_parameter = Call::new("parameter", "SELECT length($1) AS n").with("params => repeat('x', 3000000)");
    let long_query = Call::new("query", &format!("SELECT length('{}') AS n", "x".repeat(3_000_000)));
    for call in [&long_parameter, &long_query, &long_parameter, &long_query] {
        assert_eq!(db.call(call).value, r#"[{"n": 3000000}]"#);
    }
    db.fill(&sum());
    assert_store_is_sound(&mut db);
}

#[test]
fn an_expression_of_any_depth_gives_its_value_or_the_servers_own_error() {
    let (_cluster, mut db) = start();
    let mut refusals = 0;
    for depth in (4..18).map(|exponent| 1 << exponent) {
        let call = Call::new("deep", &format!("SELECT v{} AS n FROM t WHERE id = 1", " + 1".repeat(depth)));
        match outcome(&mut db, &call.statement()) {
            Ok(value) => assert_eq!(value, format!(r#"[{{"n": {}}}]"#, 10 + depth)),
            Err(sqlstate) => {
                assert!(sqlstate == STATEMENT_TOO_COMPLEX && depth > 256, "{sqlstate} at a depth of {depth}");
                refusals += 1;
            }
        }
    }
    assert!(refusals > 0);
    db.fill_correct(&sum());
}

#[test]
fn a_call_nested_too_deep_names_the_limit_and_leaves_no_computation_behind() {
    let (_cluster, mut db) = start();
    db.run(
        "CREATE FUNCTION descend(depth int) RETURNS jsonb LANGUAGE plpgsql
         AS $$ BEGIN RETURN cache_get_or_compute('descent', 'SELECT descend($1)', 3600, depth + 1); END $$",
    );
    assert_refused_with_limit(&mut db, "SELECT descend(0)", 16);
    assert_eq!(db.value("TABLE cache_activity"), "");
    assert_store_is_sound(&mut db);
}

#[test]
fn a_result_of_ten_times_max_memory_comes_through_bounded_private_memory() {
    const MAX_MEMORY_KB: i64 = 8192;
    const WORK_MEM_KB: i64 = 1024;
    // The peak also counts the code and shared pages that the call is the first to touch.
    const SLACK_KB: i64 = 3072;
    let small = Cluster::builder().setting("pg_stampede.max_memory", &MAX_MEMORY_KB.to_string());
    let (_cluster, mut db) = start_with(small.setting("work_mem", &WORK_MEM_KB.to_string()));
    let digest = |rows: i64| {
        let query = format!("SELECT n, repeat(md5(n::text), 32) FROM (SELECT generate_series(1, {rows}) AS n) numbers");
        let sum_of = |source| format!("SELECT count(*), sum(hashtext(body) # n) FROM {source} AS r (n, body)");
        let cached = Shape::Rows("n int, body text").statement(&Call::new("huge", &query));
        [cached, query].map(|source| sum_of(format!("({source})")))
    };
    let peak_kb =
        |db: &mut Session| db.integer(r"SELECT substring(pg_read_file('/proc/self/status') FROM 'VmHWM:\s*(\d+)')");
    db.run(&digest(10).join(";"));
    let before_kb = peak_kb(&mut db);

    let [cached, direct] = digest(10 * MAX_MEMORY_KB);
    let expected = db.value(&direct);
    // The second call knows already that the result cannot be kept.
    for _ in 0..2 {
        let answer = db.answer(&cached);
        assert_eq!((answer.status, &answer.value), (Status::Bypass, &expected));
    }
    let growth_kb = peak_kb(&mut db) - before_kb;
    assert!(growth_kb < MAX_MEMORY_KB / 4 + WORK_MEM_KB + SLACK_KB, "grew by {growth_kb} kB");
}
