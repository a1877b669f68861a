CREATE FUNCTION @extschema@.cache_last_call(
    OUT status pg_catalog.text,
    OUT reason pg_catalog.text,
    OUT age interval
) LANGUAGE c AS 'MODULE_PATHNAME';

CREATE FUNCTION @extschema@.cache_list_entries() RETURNS TABLE (
    key pg_catalog.text,
    role pg_catalog.regrole,
    query pg_catalog.text,
    rows bigint,
    bytes bigint,
    hits bigint,
    delta interval,
    computed_at timestamp with time zone,
    expires_at timestamp with time zone,
    tags pg_catalog.text[],
    relations pg_catalog.regclass[],
    varies_on pg_catalog.text[],
    last_error pg_catalog.text,
    stampede_risk double precision
) LANGUAGE c AS 'MODULE_PATHNAME';

CREATE FUNCTION @extschema@.cache_list_activity() RETURNS TABLE (
    key pg_catalog.text,
    role pg_catalog.regrole,
    query pg_catalog.text,
    pid integer,
    state pg_catalog.text,
    background boolean,
    started_at timestamp with time zone,
    waiters integer
) LANGUAGE c AS 'MODULE_PATHNAME';

CREATE FUNCTION @extschema@.cache_read_stats(
    OUT hits bigint,
    OUT misses bigint,
    OUT coalesced bigint,
    OUT stale_hits bigint,
    OUT bypasses bigint,
    OUT computations bigint,
    OUT early_refreshes bigint,
    OUT revalidations bigint,
    OUT refresh_failures bigint,
    OUT evictions bigint,
    OUT entries bigint,
    OUT bytes bigint,
    OUT time_saved interval,
    OUT stats_reset timestamp with time zone
) LANGUAGE c AS 'MODULE_PATHNAME';

CREATE VIEW @extschema@.cache_entries AS SELECT * FROM @extschema@.cache_list_entries();
CREATE VIEW @extschema@.cache_activity AS SELECT * FROM @extschema@.cache_list_activity();
CREATE VIEW @extschema@.cache_stats AS SELECT * FROM @extschema@.cache_read_stats();

COMMENT ON FUNCTION @extschema@.cache_last_call IS 'How this connection''s last call was answered, and why';
COMMENT ON FUNCTION @extschema@.cache_list_entries IS 'Internal: the rows of cache_entries';
COMMENT ON FUNCTION @extschema@.cache_list_activity IS 'Internal: the rows of cache_activity';
COMMENT ON FUNCTION @extschema@.cache_read_stats IS 'Internal: the row of cache_stats';
COMMENT ON VIEW @extschema@.cache_entries IS 'This database''s cached results, without their values';
COMMENT ON VIEW @extschema@.cache_activity IS 'This database''s computations in progress, with their waiters';
COMMENT ON VIEW @extschema@.cache_stats IS 'This database''s counters';
