-- Others may be able to create objects in the target schema, so no name is looked up there.
SET LOCAL search_path = pg_catalog, pg_temp;

CREATE TYPE @extschema@.cache_duration;

CREATE FUNCTION @extschema@.cache_duration_in(pg_catalog.cstring) RETURNS @extschema@.cache_duration
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME';
CREATE FUNCTION @extschema@.cache_duration_out(@extschema@.cache_duration) RETURNS pg_catalog.cstring
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME';

CREATE TYPE @extschema@.cache_duration (
    INPUT = @extschema@.cache_duration_in,
    OUTPUT = @extschema@.cache_duration_out,
    LIKE = pg_catalog.int8
);

COMMENT ON TYPE @extschema@.cache_duration IS 'A length of time, given as seconds or as an interval';
COMMENT ON FUNCTION @extschema@.cache_duration_in IS 'I/O';
COMMENT ON FUNCTION @extschema@.cache_duration_out IS 'I/O';

CREATE FUNCTION @extschema@.cache_duration_to_interval(@extschema@.cache_duration) RETURNS interval
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME';
CREATE CAST (@extschema@.cache_duration AS interval)
    WITH FUNCTION @extschema@.cache_duration_to_interval AS IMPLICIT;

COMMENT ON FUNCTION @extschema@.cache_duration_to_interval IS 'Converts a cache_duration to an interval';
COMMENT ON CAST (@extschema@.cache_duration AS interval) IS 'Lets durations be compared and added up';

DO $$
DECLARE
    source pg_catalog.text;
    definition pg_catalog.text;
BEGIN
    -- double precision comes first, since the other numbers are converted through it.
    FOR source, definition IN VALUES
        ('pg_catalog.float8', $c$LANGUAGE c AS 'MODULE_PATHNAME', 'cache_duration_from_seconds'$c$),
        ('pg_catalog.interval', $c$LANGUAGE c AS 'MODULE_PATHNAME', 'cache_duration_from_interval'$c$),
        ('pg_catalog.text', $c$LANGUAGE c AS 'MODULE_PATHNAME', 'cache_duration_from_text'$c$),
        ('pg_catalog.varchar', $c$LANGUAGE c AS 'MODULE_PATHNAME', 'cache_duration_from_text'$c$),
        ('pg_catalog.int2', NULL), ('pg_catalog.int4', NULL), ('pg_catalog.int8', NULL),
        ('pg_catalog.float4', NULL), ('pg_catalog.numeric', NULL)
    LOOP
        EXECUTE pg_catalog.format($f$
            CREATE FUNCTION %3$s.cache_duration_from(%1$s) RETURNS %3$s.cache_duration
                IMMUTABLE STRICT PARALLEL SAFE %2$s;
            CREATE CAST (%1$s AS %3$s.cache_duration)
                WITH FUNCTION %3$s.cache_duration_from(%1$s) AS IMPLICIT;
            COMMENT ON FUNCTION %3$s.cache_duration_from(%1$s) IS 'Converts a value to a cache_duration';
            COMMENT ON CAST (%1$s AS %3$s.cache_duration) IS 'Lets drivers bind a duration as this type'
        $f$, source, coalesce(definition, 'RETURN @extschema@.cache_duration_from($1::pg_catalog.float8)'),
            '@extschema@');
    END LOOP;
END
$$;
