-- pg_stat_statements is looked up at each call: it may be in any schema, and come or go at any time.
CREATE FUNCTION @extschema@.cache_list_advice() RETURNS TABLE (
    role pg_catalog.regrole,
    query pg_catalog.text,
    calls bigint,
    calls_per_second double precision,
    mean_time interval,
    mean_rows double precision,
    stampede_risk double precision,
    queryid bigint
) LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    comments_and_quotes CONSTANT text := $r$--[^\n]*|/\*([^*]|\*+[^*/])*\*+/|"[^"]*"|'[^']*'$r$;
    reads CONSTANT text := $r$^[\s(]*(select|values|table|with)\M$r$;
    writes_or_locks CONSTANT text :=
        $r$\m(into|delete\s+from|update\M.*\mset|for\s+(no\s+key\s+|key\s+)?(update|share))\M$r$;
    uses_the_cache CONSTANT text := (
        SELECT format($r$\m(cache_advice|%s)\M$r$, string_agg(proname, '|'))
        FROM pg_proc WHERE probin = 'MODULE_PATHNAME');
    source regnamespace := (SELECT extnamespace FROM pg_extension WHERE extname = 'pg_stat_statements');
    counted_since text;
BEGIN
    IF source IS NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'cache_advice needs the extension "pg_stat_statements"',
            HINT = 'Add pg_stat_statements to shared_preload_libraries, restart the server, '
                'and run CREATE EXTENSION pg_stat_statements in this database.';
    ELSIF to_regclass(source || '.pg_stat_statements_info') IS NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'cache_advice needs version 1.9 or later of the extension "pg_stat_statements"',
            HINT = 'Run ALTER EXTENSION pg_stat_statements UPDATE.';
    END IF;

    -- Each statement has a starting time of its own from PostgreSQL 17 on.
    counted_since := coalesce(
        (SELECT attname FROM pg_attribute
         WHERE attrelid = to_regclass(source || '.pg_stat_statements') AND attname = 'stats_since'),
        'stats_reset');

    RETURN QUERY EXECUTE format($q$
        SELECT userid::regrole, query, calls, calls / period_s, make_interval(secs => busy_s / calls),
            rows::float8 / calls, busy_s / period_s AS stampede_risk, queryid
        FROM %1$s.pg_stat_statements, %1$s.pg_stat_statements_info,
            regexp_replace(query, $1, ' ', 'g') AS code,
            LATERAL (SELECT (total_plan_time + total_exec_time) / 1000,
                greatest(date_part('epoch', $5 - %2$I), 1)) AS seconds (busy_s, period_s)
        WHERE dbid = (SELECT oid FROM pg_database WHERE datname = current_database())
            AND (userid = (SELECT oid FROM pg_roles WHERE rolname = current_user) OR pg_has_role('pg_monitor', 'USAGE'))
            AND toplevel AND calls > 0 AND code ~* $2 AND code !~* $3 AND query !~* $4
        ORDER BY stampede_risk DESC
    $q$, source, counted_since)
    USING comments_and_quotes, reads, writes_or_locks, uses_the_cache, clock_timestamp();
END
$$;

CREATE VIEW @extschema@.cache_advice AS SELECT * FROM @extschema@.cache_list_advice();

COMMENT ON FUNCTION @extschema@.cache_list_advice IS 'Internal: the rows of cache_advice';
COMMENT ON VIEW @extschema@.cache_advice IS
    'This database''s read-only statements in pg_stat_statements, by calls per second times run time';
