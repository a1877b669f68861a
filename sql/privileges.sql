-- Runs as the extension's owner on behalf of the database's, who can create objects in any schema
-- but pg_catalog. So it calls nothing outside pg_catalog, and finds the objects by membership.
CREATE FUNCTION @extschema@.cache_set_access(role pg_catalog.text, level pg_catalog.text, is_granted boolean)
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

-- These bodies are bound to the function above now, and not by name when they run.
CREATE FUNCTION @extschema@.cache_grant(role pg_catalog.text, level pg_catalog.text DEFAULT 'read')
RETURNS pg_catalog.void SECURITY DEFINER SET search_path = pg_catalog, pg_temp
RETURN @extschema@.cache_set_access(role, level, true);

CREATE FUNCTION @extschema@.cache_revoke(role pg_catalog.text)
RETURNS pg_catalog.void SECURITY DEFINER SET search_path = pg_catalog, pg_temp
RETURN @extschema@.cache_set_access(role, 'manage'::pg_catalog.text, false);

COMMENT ON FUNCTION @extschema@.cache_set_access(pg_catalog.text, pg_catalog.text, boolean) IS
    'Internal: grants or revokes the privileges of a level of access';
COMMENT ON FUNCTION @extschema@.cache_grant(pg_catalog.text, pg_catalog.text) IS
    'Lets a role read through the cache; ''manage'' adds invalidating, warming and the views';
COMMENT ON FUNCTION @extschema@.cache_revoke(pg_catalog.text) IS 'Takes back what cache_grant gave';

-- The functions run SQL text, and API layers publish whatever their roles may execute. So whatever
-- PUBLIC or default privileges gave is taken back, except that anyone may use the duration type.
-- Whoever adds a partition to a tracked table needs the trigger's function, which cannot be called directly.
DO $$
DECLARE
    object pg_catalog.record;
    grantee pg_catalog.oid;
BEGIN
    FOR object IN
        SELECT coalesce('FUNCTION ' || f.oid::pg_catalog.regprocedure::pg_catalog.text, c.oid::pg_catalog.regclass::pg_catalog.text) AS name,
            coalesce(f.proacl, pg_catalog.acldefault('f', f.proowner), c.relacl) AS acl,
            coalesce(f.proowner, c.relowner) AS owner,
            f.proname LIKE 'cache\_duration\_%' OR f.proname = 'cache_note_write' AS is_public
        FROM pg_catalog.pg_extension e
        JOIN pg_catalog.pg_depend d ON (d.refclassid, d.refobjid, d.deptype) = (e.tableoid, e.oid, 'e')
        LEFT JOIN pg_catalog.pg_proc f ON (f.tableoid, f.oid) = (d.classid, d.objid)
        LEFT JOIN pg_catalog.pg_class c ON (c.tableoid, c.oid) = (d.classid, d.objid)
        WHERE e.extname = 'pg_stampede'
    LOOP
        IF object.is_public THEN
            EXECUTE pg_catalog.format('GRANT EXECUTE ON %s TO PUBLIC', object.name);
            CONTINUE;
        END IF;
        FOR grantee IN SELECT DISTINCT a.grantee FROM pg_catalog.aclexplode(object.acl) a WHERE a.grantee <> object.owner LOOP
            EXECUTE pg_catalog.format('REVOKE ALL ON %s FROM %s CASCADE', object.name,
                CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::pg_catalog.regrole::pg_catalog.text END);
        END LOOP;
    END LOOP;
END
$$;

SELECT @extschema@.cache_set_access('pg_database_owner'::pg_catalog.text, 'own'::pg_catalog.text, true);
SELECT @extschema@.cache_set_access('pg_monitor'::pg_catalog.text, 'watch'::pg_catalog.text, true);
