//! The extension works wherever it is installed, whatever the search path.

use stampede_tests::{Cluster, Session};

use crate::fixtures::*;

/// Uses every function and view, with nothing on the search path.
fn exercise(cluster: &Cluster, schema: &str) {
    let run = |session: &mut Session, sql: &str| session.value(&sql.replace("ext.", &format!("{schema}.")));
    let status = "SELECT status FROM ext.cache_last_call()";
    let call = "'k', 'SELECT sum(v) FROM public.t WHERE id <= $1', params => 2";
    let (mut db, mut alice) = (cluster.connect(), cluster.connect_as("alice"));
    run(&mut db, "SELECT ext.cache_grant('alice', 'manage'); INSERT INTO ext.cache_rules VALUES ('k', true, 3600)");

    assert_eq!(run(&mut alice, &format!("SELECT ext.cache_get_or_compute({call})")), r#"[{"sum": 30}]"#);
    assert_eq!(run(&mut alice, status), "miss");
    for read in [
        format!("SELECT ext.cache_json({call}, ttl => 600) -> 0 -> 'sum'"),
        format!("SELECT * FROM ext.cache_rows({call}, ttl => interval '10 min') AS result (sum bigint)"),
        format!("SELECT * FROM ext.cache_rows_as(NULL::bigint, {call}, ttl => 600.5)"),
        format!("SELECT ext.cache_peek({call}, ttl => '10 min') -> 0 -> 'sum'"),
    ] {
        assert_eq!([run(&mut alice, &read), run(&mut alice, status)], ["30", "hit"], "{read}");
    }

    let entries = "SELECT count(*) FROM ext.cache_entries";
    run(&mut alice, "SELECT ext.cache_invalidate(relation => 'public.t')");
    assert_eq!(run(&mut alice, &format!("SELECT ext.cache_peek({call})")), "NULL");
    assert_eq!(run(&mut alice, &format!("SELECT ext.cache_refresh({call})")), "t");

    run(&mut alice, &format!("SELECT ext.cache_keep_warm({call})"));
    run(&mut db, "ALTER TABLE public.t ALTER v TYPE bigint; ALTER TABLE public.t ALTER v TYPE int");
    alice.wait_until(&format!("SELECT {schema}.cache_peek({call}) IS NOT NULL"));
    assert_eq!(run(&mut alice, "SELECT ext.cache_stop_warming('k')"), "1");

    assert_eq!(run(&mut alice, entries), "1");
    assert_eq!(run(&mut alice, "SELECT count(*) > 0 FROM ext.cache_advice"), "t");
    run(&mut db, "SELECT ext.cache_clear(), ext.cache_stats_reset(), ext.cache_revoke('alice')");
    assert_eq!(run(&mut db, entries), "0");
    assert_eq!(run(&mut db, "SELECT hits FROM ext.cache_stats LEFT JOIN ext.cache_activity ON true"), "0");
    alice.fails(&format!("SELECT {schema}.cache_peek({call})"), INSUFFICIENT_PRIVILEGE);
}

/// One server throughout, so that each installation also follows the removal of another.
#[test]
fn everything_works_in_any_schema_with_an_empty_search_path() {
    let builder = Cluster::builder().without_extension().setting("search_path", "");
    let cluster = builder.setting("shared_preload_libraries", "pg_stampede, pg_stat_statements").start();
    let mut db = cluster.connect();
    db.run(&format!(
        "SET search_path = public; {CREATE_T}; CREATE EXTENSION pg_stat_statements; RESET search_path;
         CREATE ROLE alice LOGIN; GRANT SELECT ON public.t TO alice"
    ));
    let objects = "SELECT count(*) FROM pg_depend";
    for schema in ["public", r#""Cache, v2.é""#, r#""select""#, r#""100%s""#] {
        if schema != "public" {
            db.run(&format!("CREATE SCHEMA {schema}; GRANT USAGE ON SCHEMA {schema} TO alice"));
        }
        let before = db.integer(objects);
        db.run(&format!("CREATE EXTENSION pg_stampede SCHEMA {schema}"));
        exercise(&cluster, schema);
        db.run("DROP EXTENSION pg_stampede");
        assert_eq!(db.integer(objects), before, "objects are left in {schema}");
    }
}
