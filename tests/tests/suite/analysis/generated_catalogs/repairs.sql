-- Templates of the statements that undo what makes queries fail or leaves little to change.
SELECT format('GRANT USAGE ON SCHEMA %s TO PUBLIC', nspname) FROM pg_namespace
WHERE nspname = 'base' AND NOT has_schema_privilege('public', oid, 'USAGE')
UNION ALL
SELECT format('GRANT SELECT ON %s TO PUBLIC', oid::regclass) FROM pg_class
WHERE oid >= 16384 AND relkind IN ('r', 'v') AND relnamespace <> 'public'::regnamespace
    AND EXISTS (
        SELECT FROM pg_attribute
        WHERE attrelid = pg_class.oid AND (attnum > 0 OR attname = 'ctid') AND NOT attisdropped
            AND NOT has_column_privilege('public', attrelid, attnum, 'SELECT'))
UNION ALL
SELECT 'ALTER SCHEMA away RENAME TO east' WHERE to_regnamespace('away') IS NOT NULL
UNION ALL
SELECT format('GRANT EXECUTE ON FUNCTION %s TO PUBLIC', oid::regprocedure) FROM pg_proc
WHERE oid >= 16384 AND pronamespace <> 'public'::regnamespace AND NOT has_function_privilege('public', oid, 'EXECUTE')
UNION ALL
SELECT format('ALTER DOMAIN %s DROP CONSTRAINT strict', contypid::regtype) FROM pg_constraint WHERE conname = 'strict'
UNION ALL
SELECT '{assignment_cast}'
WHERE NOT EXISTS (
    SELECT FROM pg_cast
    WHERE (castsource, casttarget) = ('fixed.grade'::regtype, 'int'::regtype) AND castcontext = 'a')
UNION ALL
SELECT '{operator_class}' WHERE NOT EXISTS (SELECT FROM pg_opclass WHERE opcname = 'by_weight')
UNION ALL
SELECT 'CREATE TEXT SEARCH CONFIGURATION fixed.prose (COPY = english)'
WHERE NOT EXISTS (SELECT FROM pg_ts_config WHERE cfgname = 'prose')
ORDER BY 1
