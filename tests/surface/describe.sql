-- A line for each thing that the install script makes, in words that are the same on every major.
WITH member AS (
    SELECT classid, objid, pg_describe_object(classid, objid, 0) AS name
    FROM pg_depend
    WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'pg_stampede')
        -- Newer majors also list the array types and the tables' row types.
        AND NOT EXISTS (
            SELECT FROM pg_type t LEFT JOIN pg_class c ON c.oid = typrelid
            WHERE (t.tableoid, t.oid) = (classid, objid) AND (typcategory = 'A' OR relkind <> 'c'))
),
functions AS (SELECT name, p.* FROM member JOIN pg_proc p ON (p.tableoid, p.oid) = (classid, objid)),
relations AS (SELECT name, c.* FROM member JOIN pg_class c ON (c.tableoid, c.oid) = (classid, objid)),
line (name, detail) AS (
    SELECT name, CASE WHEN obj_description(objid, classid::regclass::name) <> '' THEN '' ELSE 'HAS NO COMMENT' END
    FROM member
    UNION ALL
    SELECT name, format('takes (%s)', pg_get_function_arguments(oid)) FROM functions
    UNION ALL
    SELECT name, 'returns ' || pg_get_function_result(oid) FROM functions
    UNION ALL
    SELECT name, concat_ws(' ', 'is', lanname,
        CASE WHEN lanname = 'c' THEN prosrc ELSE coalesce(pg_get_function_sqlbody(f.oid), 'md5=' || md5(prosrc)) END,
        'volatility=' || provolatile::text, 'parallel=' || proparallel::text, CASE WHEN proisstrict THEN 'strict' END,
        CASE WHEN prosecdef THEN 'security definer' END, array_to_string(proconfig, ' '))
    FROM functions f JOIN pg_language l ON l.oid = prolang
    UNION ALL
    SELECT name, format('length=%s input=%s output=%s', typlen, typinput, typoutput)
    FROM member JOIN pg_type t ON (t.tableoid, t.oid) = (classid, objid)
    UNION ALL
    SELECT name, format('context=%s function=%s', castcontext, castfunc::regprocedure)
    FROM member JOIN pg_cast c ON (c.tableoid, c.oid) = (classid, objid)
    UNION ALL
    SELECT name, concat_ws(' ', 'column', to_char(attnum, 'FM00'), attname, format_type(atttypid, atttypmod),
        'collate ' || nullif(attcollation, typcollation)::regcollation, CASE WHEN attnotnull THEN 'not null' END,
        'default ' || pg_get_expr(adbin, adrelid))
    FROM relations r
    JOIN pg_attribute ON attrelid = r.oid AND attnum > 0
    JOIN pg_type t ON t.oid = atttypid
    LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    UNION ALL
    SELECT name, format('constraint %s %s', conname, pg_get_constraintdef(c.oid))
    FROM relations r JOIN pg_constraint c ON conrelid = r.oid AND contype <> 'n'
    UNION ALL
    SELECT name, pg_get_indexdef(indexrelid) FROM relations r JOIN pg_index ON indrelid = r.oid
    UNION ALL
    SELECT name, format('%s enabled=%s', pg_get_triggerdef(t.oid), tgenabled)
    FROM relations r JOIN pg_trigger t ON tgrelid = r.oid
    UNION ALL
    SELECT name, 'dumped ' || condition
    FROM relations r, pg_extension, unnest(extconfig, extcondition) AS config (id, condition) WHERE id = r.oid
    UNION ALL
    SELECT name, format('grants %s to %s', string_agg(privilege_type, ', ' ORDER BY privilege_type),
        coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC'))
    FROM (
        SELECT name, proowner, coalesce(proacl, acldefault('f', proowner)) FROM functions
        UNION ALL
        SELECT name, relowner, relacl FROM relations
    ) AS object (name, owner, acl), aclexplode(acl)
    WHERE grantee <> owner
    GROUP BY name, grantee
)
SELECT name || coalesce(E'\n    ' || string_agg(rtrim(nullif(detail, '')), E'\n    ' ORDER BY detail COLLATE "C"), '')
FROM line
GROUP BY name
ORDER BY name COLLATE "C"
