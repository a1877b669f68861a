\echo Use "ALTER EXTENSION pg_stampede UPDATE" to load this file. \quit

-- Others may be able to create objects in the extension's schema, so no name is looked up there.
SET LOCAL search_path = pg_catalog, pg_temp;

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

CREATE OR REPLACE FUNCTION @extschema@.cache_set_access(role pg_catalog.text, level pg_catalog.text, is_granted boolean)
RETURNS pg_catalog.void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    grantee text;
    command text;
    levels text[] := CASE
        WHEN lower(btrim(level)) = 'read' THEN '{read}'
        WHEN lower(btrim(level)) = 'manage' THEN '{read,manage,watch}'
        WHEN (role, level) = ('pg_monitor', 'watch') THEN '{watch}'
        WHEN (role, level) = ('pg_database_owner', 'own') THEN '{read,manage,watch,own}'
    END;
BEGIN
    IF role IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'role must not be null';
    ELSIF levels IS NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('unrecognized access level %s', coalesce('"' || level || '"', 'NULL')),
            HINT = 'The levels are "read" and "manage".';
    END IF;

    -- The name may be as it is stored, or as it is written in SQL.
    IF EXISTS (SELECT FROM pg_roles WHERE rolname = role) THEN
        grantee := quote_ident(role);
    ELSIF lower(btrim(role)) = 'public' THEN
        grantee := 'PUBLIC';
    ELSE
        grantee := quote_ident(pg_get_userbyid(role::regrole));
    END IF;

    IF NOT is_granted AND grantee IN ('pg_database_owner', 'pg_monitor') THEN
        RAISE reserved_name USING MESSAGE = format('cannot revoke the access of role "%s"', grantee);
    END IF;

    FOR command IN
        SELECT format(CASE WHEN is_granted THEN 'GRANT %s %s TO %s' ELSE 'REVOKE %s %s FROM %s' END,
            p.privilege, coalesce(f.oid::regprocedure::text, c.oid::regclass::text), grantee)
        FROM pg_extension e
        JOIN pg_depend d ON (d.refclassid, d.refobjid, d.deptype) = (e.tableoid, e.oid, 'e')
        LEFT JOIN pg_proc f ON (f.tableoid, f.oid) = (d.classid, d.objid)
        LEFT JOIN pg_class c ON (c.tableoid, c.oid) = (d.classid, d.objid)
        JOIN (VALUES
            ('read', 'EXECUTE ON FUNCTION', '{cache_get_or_compute, cache_json, cache_rows, cache_rows_as,
                cache_peek, cache_last_call}'::name[]),
            ('manage', 'EXECUTE ON FUNCTION', '{cache_invalidate, cache_refresh, cache_keep_warm, cache_stop_warming,
                cache_track, cache_untrack, cache_find_column, cache_write_trigger, cache_require_preloading}'),
            ('manage', 'SELECT ON', '{cache_tracking_triggers}'),
            ('watch', 'EXECUTE ON FUNCTION', '{cache_list_entries, cache_list_activity, cache_read_stats,
                cache_list_advice}'),
            ('watch', 'SELECT ON', '{cache_entries, cache_activity, cache_stats, cache_advice, cache_tracked}'),
            ('own', 'EXECUTE ON FUNCTION', '{cache_clear, cache_stats_reset, cache_grant, cache_revoke}'),
            ('own', 'SELECT, INSERT, UPDATE, DELETE, TRUNCATE ON', '{cache_rules}'),
            ('own', 'SELECT ON', '{cache_warm_list}')
        ) AS p (part, privilege, objects) ON coalesce(f.proname, c.relname) = ANY (p.objects)
        WHERE e.extname = 'pg_stampede' AND p.part = ANY (levels)
    LOOP
        EXECUTE command;
    END LOOP;
END
$$;

-- Whoever adds a partition to a tracked table needs the trigger's function, which cannot be called directly.
GRANT EXECUTE ON FUNCTION @extschema@.cache_note_write TO PUBLIC;

-- Takes back what PUBLIC and default privileges gave on the other new objects, and grants those to pg_database_owner,
-- pg_monitor and the roles that have the manage level.
--
-- A GRANT in this script records the object's whole access list in pg_init_privs, and pg_dump leaves out what is
-- recorded there, since it expects CREATE EXTENSION to grant it again. So cache_set_access, which also grants on
-- the old objects, is not called here, and the grants to this database's own roles are taken out of that record.
DO $$
DECLARE
    managers oid[] := ARRAY(
        SELECT a.grantee
        FROM pg_extension e
        JOIN pg_depend d ON (d.refclassid, d.refobjid, d.deptype) = (e.tableoid, e.oid, 'e')
        JOIN pg_proc f ON (f.tableoid, f.oid) = (d.classid, d.objid), aclexplode(f.proacl) a
        WHERE e.extname = 'pg_stampede' AND a.grantee <> f.proowner
            AND f.proname IN ('cache_invalidate', 'cache_refresh', 'cache_keep_warm', 'cache_stop_warming')
        GROUP BY a.grantee HAVING count(DISTINCT f.proname) = 4);
    object record;
    grantee oid;
    initial_acl aclitem[];
BEGIN
    FOR object IN
        SELECT d.classid, d.objid, added.privilege, added.initial_grantees,
            coalesce('FUNCTION ' || f.oid::regprocedure::text, c.oid::regclass::text) AS name,
            coalesce(f.proacl, acldefault('f', f.proowner), c.relacl) AS acl,
            coalesce(f.proowner, c.relowner) AS owner
        FROM pg_extension e
        JOIN pg_depend d ON (d.refclassid, d.refobjid, d.deptype) = (e.tableoid, e.oid, 'e')
        LEFT JOIN pg_proc f ON (f.tableoid, f.oid) = (d.classid, d.objid)
        LEFT JOIN pg_class c ON (c.tableoid, c.oid) = (d.classid, d.objid)
        JOIN (VALUES
            ('EXECUTE', 'pg_database_owner', '{cache_track, cache_untrack, cache_find_column,
                cache_write_trigger, cache_require_preloading}'::name[]),
            ('SELECT', 'pg_database_owner', '{cache_tracking_triggers}'),
            ('SELECT', 'pg_database_owner, pg_monitor', '{cache_tracked}'),
            (NULL, NULL, '{cache_follow_columns}')
        ) AS added (privilege, initial_grantees, objects)
            ON coalesce(f.proname, c.relname) = ANY (added.objects)
        WHERE e.extname = 'pg_stampede'
    LOOP
        FOR grantee IN SELECT DISTINCT a.grantee FROM aclexplode(object.acl) a WHERE a.grantee <> object.owner LOOP
            EXECUTE format('REVOKE ALL ON %s FROM %s CASCADE', object.name,
                CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END);
        END LOOP;
        CONTINUE WHEN object.privilege IS NULL;
        EXECUTE format('GRANT %s ON %s TO %s', object.privilege, object.name, object.initial_grantees);

        SELECT initprivs INTO STRICT initial_acl FROM pg_init_privs
        WHERE (classoid, objoid, objsubid) = (object.classid, object.objid, 0);
        FOREACH grantee IN ARRAY managers LOOP
            EXECUTE format('GRANT %s ON %s TO %s', object.privilege, object.name,
                CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END);
        END LOOP;
        UPDATE pg_init_privs SET initprivs = initial_acl
        WHERE (classoid, objoid, objsubid) = (object.classid, object.objid, 0);
        -- From PostgreSQL 17 on, a role that was named in that record cannot be dropped while this row remains.
        DELETE FROM pg_shdepend
        WHERE dbid = (SELECT oid FROM pg_database WHERE datname = current_database())
            AND (classid, objid, deptype) = (object.classid, object.objid, 'i')
            AND refobjid = ANY (managers) AND refobjid <> object.owner;
    END LOOP;
END
$$;
