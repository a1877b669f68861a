DO $$
DECLARE
    -- A null record means no parameters, so that a null of any other type can be one.
    shared pg_catalog.text := $s$
        key pg_catalog.text,
        query pg_catalog.text,
        ttl @extschema@.cache_duration DEFAULT NULL,
        params pg_catalog.anycompatible DEFAULT NULL::pg_catalog.record,
        tags pg_catalog.text[] DEFAULT NULL,
        scope pg_catalog.text DEFAULT NULL,
    $s$ || (
        SELECT pg_catalog.string_agg(
            pg_catalog.format('%I %s DEFAULT NULL', attname, pg_catalog.format_type(atttypid, NULL)),
            ', ' ORDER BY attnum)
        FROM pg_catalog.pg_attribute
        WHERE attrelid = '@extschema@.cache_rules'::pg_catalog.regclass AND attnum > 3);
    f pg_catalog.record;
BEGIN
    FOR f IN SELECT * FROM (VALUES
        ('cache_get_or_compute', '%s', 'pg_catalog.jsonb', 'The rows of a query as a jsonb array, through the cache'),
        ('cache_json', '%s', 'pg_catalog.json', 'The rows of a query as a json array in column order, through the cache'),
        ('cache_rows', '%s', 'SETOF pg_catalog.record', 'The rows of a query, through the cache'),
        ('cache_rows_as', 'type pg_catalog.anyelement, %s', 'SETOF pg_catalog.anyelement',
            'The rows of a query as the type of the first argument, through the cache'),
        ('cache_peek', '%s', 'pg_catalog.jsonb', 'A cached result, or NULL; never computes or waits'),
        ('cache_refresh', '%s, background boolean DEFAULT false', 'boolean',
            'Computes and stores a result now; false if it cannot be cached'),
        ('cache_keep_warm', '%s', 'pg_catalog.void', 'Computes a result and keeps it fresh, read or not')
    ) AS f (name, arguments, result, description)
    LOOP
        EXECUTE pg_catalog.format($f$
            CREATE FUNCTION %5$s.%1$I(%2$s) RETURNS %3$s
                LANGUAGE c VOLATILE PARALLEL UNSAFE AS 'MODULE_PATHNAME';
            COMMENT ON FUNCTION %5$s.%1$I IS %4$L
        $f$, f.name, pg_catalog.format(f.arguments, shared), f.result, f.description, '@extschema@');
    END LOOP;
END
$$;

CREATE FUNCTION @extschema@.cache_invalidate(
    key pg_catalog.text DEFAULT NULL,
    prefix pg_catalog.text DEFAULT NULL,
    tag pg_catalog.text DEFAULT NULL,
    relation pg_catalog.regclass DEFAULT NULL,
    soft boolean DEFAULT false
) RETURNS pg_catalog.void LANGUAGE c AS 'MODULE_PATHNAME';

CREATE FUNCTION @extschema@.cache_stop_warming(key pg_catalog.text) RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME';

CREATE FUNCTION @extschema@.cache_clear() RETURNS pg_catalog.void LANGUAGE c AS 'MODULE_PATHNAME';

CREATE FUNCTION @extschema@.cache_stats_reset() RETURNS pg_catalog.void LANGUAGE c AS 'MODULE_PATHNAME';

COMMENT ON FUNCTION @extschema@.cache_invalidate IS
    'Removes or expires the entries of a key, key prefix, tag or relation when the transaction commits';
COMMENT ON FUNCTION @extschema@.cache_stop_warming IS 'Takes a key off the warm list; returns the number of rows removed';
COMMENT ON FUNCTION @extschema@.cache_clear IS 'Empties this database''s cache on this server, at once';
COMMENT ON FUNCTION @extschema@.cache_stats_reset IS 'Zeroes the counters of cache_stats';
