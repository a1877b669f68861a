-- A tracked column is a row trigger whose arguments are the column's name and, for a time column, the grain in
-- microseconds. So partitions inherit it and pg_dump carries it.
CREATE FUNCTION @extschema@.cache_note_write() RETURNS trigger LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION @extschema@.cache_require_preloading() RETURNS pg_catalog.void LANGUAGE c AS 'MODULE_PATHNAME';

CREATE VIEW @extschema@.cache_tracking_triggers AS
SELECT t.tgrelid::pg_catalog.regclass AS relation, t.tgname AS trigger_name, t.tgparentid <> 0 AS is_inherited,
    pg_catalog.convert_from(substring(t.tgargs FOR name_end - 1), pg_catalog.getdatabaseencoding())::pg_catalog.name
        AS column_name,
    substring(pg_catalog.encode(substring(t.tgargs FROM name_end + 1), 'escape') FROM '^[0-9]{1,18}')::bigint AS grain_us
FROM pg_catalog.pg_trigger t, LATERAL (SELECT greatest(position('\x00'::pg_catalog.bytea IN t.tgargs), 1)) AS p (name_end)
WHERE t.tgfoid = '@extschema@.cache_note_write'::pg_catalog.regproc;

CREATE VIEW @extschema@.cache_tracked AS
SELECT t.relation, t.column_name, pg_catalog.make_interval(secs => t.grain_us / 1e6) AS grain
FROM @extschema@.cache_tracking_triggers t
JOIN pg_catalog.pg_attribute a ON (a.attrelid, a.attname) = (t.relation, t.column_name)
WHERE NOT t.is_inherited;

-- The name may be as it is stored, or as it is written in SQL.
CREATE FUNCTION @extschema@.cache_find_column(relation pg_catalog.regclass, column_name pg_catalog.text)
RETURNS pg_catalog.name LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target pg_class := (SELECT c FROM pg_class c WHERE oid = relation);
    stored name;
BEGIN
    IF relation IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'relation must not be null';
    ELSIF target.oid IS NULL THEN
        RAISE undefined_table USING MESSAGE = format('relation with OID %s does not exist', relation);
    ELSIF target.relkind NOT IN ('r', 'p') THEN
        RAISE wrong_object_type USING MESSAGE = format('"%s" is not a table', target.relname),
            HINT = 'Only the columns of tables and partitioned tables can be tracked.';
    ELSIF NOT pg_has_role(target.relowner, 'USAGE') THEN
        RAISE insufficient_privilege USING MESSAGE = format('must be owner of table %s', target.relname);
    END IF;

    SELECT attname INTO stored FROM pg_attribute
    WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped
        AND (attname = column_name OR btrim(column_name) = '"' || replace(attname, '"', '""') || '"'
            OR attname = lower(btrim(column_name)))
    ORDER BY attname = column_name DESC;
    IF stored IS NULL AND column_name IS NOT NULL THEN
        RAISE undefined_column USING
            MESSAGE = format('column "%s" of relation "%s" does not exist', column_name, target.relname);
    END IF;
    RETURN stored;
END
$$;

CREATE FUNCTION @extschema@.cache_track(
    relation pg_catalog.regclass,
    column_name pg_catalog.text,
    grain @extschema@.cache_duration DEFAULT NULL
) RETURNS pg_catalog.void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tracked name := @extschema@.cache_find_column(relation, column_name);
    base_type regtype;
    slice_us bigint;
    new_trigger name := format('cache_track_%s_%s', left(tracked, 10), left(gen_random_uuid()::text, 8));
    old_trigger record;
BEGIN
    PERFORM @extschema@.cache_require_preloading();
    IF tracked IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'column_name must not be null';
    ELSIF (SELECT relpersistence FROM pg_class WHERE oid = relation) = 't' THEN
        RAISE feature_not_supported USING MESSAGE = 'cannot track a temporary table',
            DETAIL = 'A query that reads a temporary table is never cached.';
    END IF;

    -- COALESCE with an untyped null takes a domain to its base type.
    EXECUTE format('SELECT pg_typeof(coalesce((NULL::%s).%I, NULL))', relation, tracked) INTO base_type;
    IF base_type = ANY ('{date, time, timestamp, timestamptz}'::regtype[]) THEN
        slice_us := extract(epoch FROM coalesce(grain::interval, '1 hour')) * 1000000;
        IF slice_us < 1000000 THEN
            RAISE invalid_parameter_value USING MESSAGE = 'grain must be at least one second';
        END IF;
    ELSIF grain IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = format('column "%s" of type %s cannot have a grain', tracked, base_type),
            HINT = 'Only columns of type date, time, timestamp and timestamptz are tracked by slices of time.';
    END IF;
    IF EXISTS (SELECT FROM pg_type t JOIN pg_type part ON part.oid IN (t.oid, t.typelem)
               WHERE t.oid = base_type AND part.typtype = 'c') THEN
        RAISE feature_not_supported USING MESSAGE = format('cannot track column "%s" of type %s', tracked, base_type),
            DETAIL = 'Composite types cannot be tracked.';
    END IF;
    BEGIN
        EXECUTE format('SELECT hash_record(ROW((NULL::%s).%I))', relation, tracked);
    EXCEPTION WHEN undefined_function THEN
        RAISE undefined_function USING MESSAGE = format('cannot track column "%s" of type %s', tracked, base_type),
            DETAIL = 'The type has no default hash operator class.';
    END;

    EXECUTE format('LOCK TABLE ONLY %s IN SHARE ROW EXCLUSIVE MODE', relation);
    FOR old_trigger IN
        SELECT * FROM @extschema@.cache_tracking_triggers t
        WHERE (t.relation, t.column_name) = (cache_track.relation, tracked)
    LOOP
        IF old_trigger.grain_us IS NOT DISTINCT FROM slice_us THEN
            RETURN;
        ELSIF NOT old_trigger.is_inherited THEN
            -- Unlike replacing it, this waits for the queries that go by the old grain.
            EXECUTE format('DROP TRIGGER %I ON %s', old_trigger.trigger_name, relation);
        END IF;
    END LOOP;
    PERFORM @extschema@.cache_write_trigger(relation, new_trigger, tracked, slice_us);
    EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %I', relation, new_trigger);
END
$$;

CREATE FUNCTION @extschema@.cache_write_trigger(
    relation pg_catalog.regclass, trigger_name pg_catalog.name, column_name pg_catalog.name, grain_us bigint
) RETURNS pg_catalog.void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format('CREATE OR REPLACE TRIGGER %I AFTER INSERT OR UPDATE OR DELETE ON %s FOR EACH ROW '
        'EXECUTE FUNCTION %s(%s)', trigger_name, relation, $f$@extschema@.cache_note_write$f$,
        concat_ws(', ', quote_literal(column_name), quote_literal(grain_us)));
END
$$;

CREATE FUNCTION @extschema@.cache_untrack(relation pg_catalog.regclass, column_name pg_catalog.text DEFAULT NULL)
RETURNS bigint LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tracked name := @extschema@.cache_find_column(relation, column_name);
    old_trigger record;
    removed bigint := 0;
BEGIN
    FOR old_trigger IN
        SELECT * FROM @extschema@.cache_tracking_triggers t
        WHERE t.relation = cache_untrack.relation AND t.column_name = coalesce(tracked, t.column_name)
        ORDER BY t.is_inherited
    LOOP
        IF NOT old_trigger.is_inherited THEN
            EXECUTE format('DROP TRIGGER %I ON %s', old_trigger.trigger_name, relation);
            removed := removed + 1;
        ELSIF removed = 0 THEN
            RAISE dependent_objects_still_exist USING
                MESSAGE = format('cannot untrack column "%s" of partition %s', old_trigger.column_name, relation),
                HINT = 'Untrack it on the partitioned table.';
        END IF;
    END LOOP;
    RETURN removed;
END
$$;

-- A trigger that depended on its column would make dropping the column or changing its type an error.
CREATE FUNCTION @extschema@.cache_follow_columns() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    orphan record;
    enablings text[] := '{}';
    enabling text;
BEGIN
    FOR orphan IN
        WITH RECURSIVE altered (relation, new_name) AS (
            SELECT objid, (SELECT attname FROM pg_attribute WHERE (attrelid, attnum) = (objid, objsubid))
            FROM pg_event_trigger_ddl_commands() WHERE classid = 'pg_class'::regclass
            UNION
            SELECT inhrelid, new_name FROM altered JOIN pg_inherits ON inhparent = relation)
        SELECT t.*, new_name FROM altered JOIN @extschema@.cache_tracking_triggers t ON t.relation = altered.relation
        WHERE NOT t.is_inherited
            AND NOT EXISTS (SELECT FROM pg_attribute WHERE (attrelid, attname) = (t.relation, t.column_name))
    LOOP
        IF orphan.new_name IS NULL THEN
            EXECUTE format('DROP TRIGGER %I ON %s', orphan.trigger_name, orphan.relation);
        ELSE
            PERFORM @extschema@.cache_write_trigger(orphan.relation, orphan.trigger_name, orphan.new_name, orphan.grain_us);
            enablings := enablings || format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %I', orphan.relation, orphan.trigger_name);
        END IF;
    END LOOP;
    -- Each of these runs this function again, which must find no orphan left.
    FOREACH enabling IN ARRAY enablings LOOP
        EXECUTE enabling;
    END LOOP;
END
$$;

CREATE EVENT TRIGGER cache_follow_columns ON ddl_command_end WHEN TAG IN ('ALTER TABLE')
    EXECUTE FUNCTION @extschema@.cache_follow_columns();
ALTER EVENT TRIGGER cache_follow_columns ENABLE ALWAYS;

COMMENT ON FUNCTION @extschema@.cache_track IS
    'Makes queries that select by this column depend only on the values or the times that they select';
COMMENT ON FUNCTION @extschema@.cache_untrack IS 'Stops tracking one column of a table, or all; returns how many';
COMMENT ON VIEW @extschema@.cache_tracked IS 'The columns that cache_track has been called for';
COMMENT ON FUNCTION @extschema@.cache_note_write IS 'Internal: notes the values of a tracked column in a written row';
COMMENT ON FUNCTION @extschema@.cache_require_preloading IS 'Internal: raises unless the library is preloaded';
COMMENT ON FUNCTION @extschema@.cache_find_column IS 'Internal: checks the arguments of cache_track and cache_untrack';
COMMENT ON FUNCTION @extschema@.cache_write_trigger IS 'Internal: creates or replaces the trigger of a tracked column';
COMMENT ON VIEW @extschema@.cache_tracking_triggers IS 'Internal: the triggers of tracked columns';
COMMENT ON FUNCTION @extschema@.cache_follow_columns IS 'Internal: follows tracked columns that are renamed or dropped';
COMMENT ON EVENT TRIGGER cache_follow_columns IS 'Follows tracked columns that are renamed or dropped';
