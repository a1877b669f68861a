-- What each level of access includes. 'manage' also includes 'read' and 'watch'.
CREATE FUNCTION @extschema@.cache_privileges(VARIADIC levels pg_catalog.text[]) RETURNS SETOF pg_catalog.text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('%s @extschema@.%I', privilege, unnest(objects))
    FROM (VALUES
        ('read', 'EXECUTE ON FUNCTION',
            ARRAY['cache_get_or_compute', 'cache_json', 'cache_rows', 'cache_rows_as', 'cache_peek', 'cache_last_call']),
        ('manage', 'EXECUTE ON FUNCTION',
            ARRAY['cache_invalidate', 'cache_refresh', 'cache_keep_warm', 'cache_stop_warming']),
        ('watch', 'EXECUTE ON FUNCTION',
            ARRAY['cache_list_entries', 'cache_list_activity', 'cache_read_stats', 'cache_list_advice']),
        ('watch', 'SELECT ON', ARRAY['cache_entries', 'cache_activity', 'cache_stats', 'cache_advice']),
        ('own', 'EXECUTE ON FUNCTION', ARRAY['cache_clear', 'cache_stats_reset', 'cache_grant', 'cache_revoke']),
        ('own', 'SELECT, INSERT, UPDATE, DELETE, TRUNCATE ON', ARRAY['cache_rules']),
        ('own', 'SELECT ON', ARRAY['cache_warm_list'])
    ) AS p (level, privilege, objects)
    WHERE level = ANY (levels)
$$;

-- Takes a name as it is stored or as it is written in SQL, and gives it ready for GRANT.
CREATE FUNCTION @extschema@.cache_grantee(role pg_catalog.text) RETURNS pg_catalog.text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF role IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'role must not be null';
    ELSIF EXISTS (SELECT FROM pg_roles WHERE rolname = role) THEN
        RETURN quote_ident(role);
    ELSIF lower(btrim(role)) = 'public' THEN
        RETURN 'PUBLIC';
    END IF;
    RETURN quote_ident(pg_get_userbyid(role::regrole));
END
$$;

CREATE FUNCTION @extschema@.cache_grant(role pg_catalog.text, level pg_catalog.text DEFAULT 'read') RETURNS pg_catalog.void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    levels text[] := CASE lower(btrim(level)) WHEN 'read' THEN '{read}' WHEN 'manage' THEN '{read,manage,watch}' END;
    privilege text;
BEGIN
    IF levels IS NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('unrecognized access level %s', coalesce('"' || level || '"', 'NULL')),
            HINT = 'The levels are "read" and "manage".';
    END IF;
    FOR privilege IN SELECT @extschema@.cache_privileges(VARIADIC levels) LOOP
        EXECUTE format('GRANT %s TO %s', privilege, @extschema@.cache_grantee(role));
    END LOOP;
END
$$;

CREATE FUNCTION @extschema@.cache_revoke(role pg_catalog.text) RETURNS pg_catalog.void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    privilege text;
BEGIN
    FOR privilege IN SELECT @extschema@.cache_privileges('read', 'manage', 'watch') LOOP
        EXECUTE format('REVOKE %s FROM %s', privilege, @extschema@.cache_grantee(role));
    END LOOP;
END
$$;

COMMENT ON FUNCTION @extschema@.cache_privileges IS 'Internal: the privileges of each level of access';
COMMENT ON FUNCTION @extschema@.cache_grantee IS 'Internal: a role''s name, quoted for GRANT';
COMMENT ON FUNCTION @extschema@.cache_grant IS
    'Lets a role read through the cache; ''manage'' adds invalidating, warming and the views';
COMMENT ON FUNCTION @extschema@.cache_revoke IS 'Takes back what cache_grant gave';

-- The functions run SQL text, and API layers publish whatever their roles may execute. So whatever
-- PUBLIC or default privileges gave is taken back, except on what the duration type needs.
DO $$
DECLARE
    command pg_catalog.text;
BEGIN
    FOR command IN
        SELECT DISTINCT pg_catalog.format('REVOKE ALL ON %s FROM %s CASCADE', o.name,
            CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::pg_catalog.regrole::pg_catalog.text END)
        FROM pg_catalog.pg_depend d
        JOIN pg_catalog.pg_extension e ON e.oid = d.refobjid AND e.extname = 'pg_stampede'
        JOIN (
            SELECT tableoid, oid, 'FUNCTION ' || oid::pg_catalog.regprocedure::pg_catalog.text, proowner,
                coalesce(proacl, pg_catalog.acldefault('f', proowner))
            FROM pg_catalog.pg_proc WHERE proname NOT LIKE 'cache\_duration\_%'
            UNION ALL
            SELECT tableoid, oid, oid::pg_catalog.regclass::pg_catalog.text, relowner, relacl FROM pg_catalog.pg_class
        ) AS o (catalog, id, name, owner, acl) ON (o.catalog, o.id) = (d.classid, d.objid),
        pg_catalog.aclexplode(o.acl) a
        WHERE d.refclassid = e.tableoid AND d.deptype = 'e' AND a.grantee <> o.owner
    LOOP
        EXECUTE command;
    END LOOP;

    FOR command IN
        SELECT pg_catalog.format('GRANT %s TO pg_database_owner', p)
        FROM @extschema@.cache_privileges('read', 'manage', 'watch', 'own') p
        UNION ALL
        SELECT pg_catalog.format('GRANT %s TO pg_monitor', p) FROM @extschema@.cache_privileges('watch') p
        UNION ALL
        SELECT pg_catalog.format('GRANT EXECUTE ON FUNCTION %s TO PUBLIC', oid::pg_catalog.regprocedure)
        FROM pg_catalog.pg_proc
        WHERE '@extschema@.cache_duration'::pg_catalog.regtype IN (prorettype, proargtypes[0]) AND proname LIKE 'cache\_duration\_%'
    LOOP
        EXECUTE command;
    END LOOP;
END
$$;
