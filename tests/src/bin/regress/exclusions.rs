//! What is left out of the comparison.

use crate::relay::first_word;

/// Statements whose rows are not compared, though their errors and warnings are.
/// Each is a test's name, and text that the statement contains.
const EXCLUSIONS: &[(&str, &str)] = &[
    // Times and sizes differ between two plain servers too, and a hit adds to no table's or function's counters.
    ("stats", "pg_stat"),
    // The extension's launcher takes a backend number, which is part of a temporary schema's name.
    ("create_index", "pg_my_temp_schema()"),
    // This counts the extension's own settings.
    ("guc", "pg_show_all_settings()"),
    // A computation holds an advisory lock of its own, which its query finds in pg_locks.
    ("advisory_lock", "FROM pg_locks"),
    // These run EXPLAIN of a parallel plan in a PL/pgSQL function, whose queries the cache runs without workers.
    ("partition_prune", "select explain_parallel_append("),
    ("explain", "select * from tenk1 order by tenthous"),
    // This counts plans of each kind, and a hit needs none.
    ("plancache", "generic_plans, custom_plans"),
    // These expect time to have passed in pg_sleep, which does not sleep when it is a hit.
    ("timestamp", "AS two FROM TIMESTAMP_TBL"),
    ("timestamptz", "AS two FROM TIMESTAMPTZ_TBL"),
    // This has no ORDER BY, and is sent again after a planner setting that changes the order of its rows.
    ("union", "(array[1, 3])) _(x) union select"),
];

pub fn covers(test: &str, sql: &str) -> bool {
    // A plan shows the cache's own node, and EXPLAIN ANALYZE shows times.
    first_word(sql) == "explain" || EXCLUSIONS.iter().any(|(name, text)| *name == test && sql.contains(text))
}

/// The one error that need not agree. A function raises it only while it keeps a plan from before `ALTER TYPE`.
/// The cache has functions planned again, as any invalidation may, and then gets what a new connection gets.
pub fn is_from_stale_plan(test: &str, sql: &str, report: &str) -> bool {
    test == "rowtypes_alter" && sql.contains("rta_func()") && report.starts_with("ERROR | 22P07")
}
