-- The columns from ttl on are the options. The functions' signatures are made from them.
CREATE TABLE @extschema@.cache_rules (
    key_prefix pg_catalog.text COLLATE pg_catalog."C" PRIMARY KEY
        CONSTRAINT key_prefix_fits_a_key CHECK (pg_catalog.octet_length(key_prefix) <= 1024),
    enabled boolean NOT NULL DEFAULT true,
    ttl @extschema@.cache_duration,
    beta double precision CONSTRAINT beta_is_finite_and_not_negative CHECK (beta >= 0 AND beta < 'Infinity'),
    stale_while_revalidate @extschema@.cache_duration,
    stale_if_error @extschema@.cache_duration,
    wait_timeout @extschema@.cache_duration,
    max_waiters integer CONSTRAINT max_waiters_is_not_negative CHECK (max_waiters >= 0),
    empty_ttl @extschema@.cache_duration,
    jitter double precision CONSTRAINT jitter_is_a_fraction CHECK (jitter BETWEEN 0 AND 1),
    invalidate_on_write boolean
);

COMMENT ON TABLE @extschema@.cache_rules IS
    'Options for the calls that leave them out; the row with the longest key_prefix that matches applies';

CREATE FUNCTION @extschema@.cache_announce_rules() RETURNS trigger LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.cache_announce_rules IS 'Makes every connection read cache_rules again';

-- For each row, since logical replication fires no statement triggers.
CREATE TRIGGER announce_change AFTER INSERT OR UPDATE OR DELETE ON @extschema@.cache_rules
    FOR EACH ROW EXECUTE FUNCTION @extschema@.cache_announce_rules();
ALTER TABLE @extschema@.cache_rules ENABLE ALWAYS TRIGGER announce_change;

-- The library writes the columns by position.
CREATE TABLE @extschema@.cache_warm_list (
    id pg_catalog.bytea PRIMARY KEY,
    key pg_catalog.text NOT NULL,
    query pg_catalog.text NOT NULL,
    role pg_catalog.regrole NOT NULL,
    login pg_catalog.regrole NOT NULL,
    settings pg_catalog.text[] NOT NULL,
    params pg_catalog.text[] NOT NULL,
    param_types pg_catalog.regtype[] NOT NULL,
    tags pg_catalog.text[] NOT NULL,
    scope pg_catalog.text,
    LIKE @extschema@.cache_rules INCLUDING CONSTRAINTS
);
ALTER TABLE @extschema@.cache_warm_list DROP key_prefix, DROP enabled;

COMMENT ON TABLE @extschema@.cache_warm_list IS 'The calls that cache_keep_warm keeps fresh';

CREATE FUNCTION @extschema@.cache_announce_warm_list() RETURNS trigger LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.cache_announce_warm_list IS 'Has cache_warm_list read again';

CREATE TRIGGER announce_change AFTER INSERT OR UPDATE ON @extschema@.cache_warm_list
    FOR EACH ROW EXECUTE FUNCTION @extschema@.cache_announce_warm_list();
ALTER TABLE @extschema@.cache_warm_list ENABLE ALWAYS TRIGGER announce_change;

SELECT pg_catalog.pg_extension_config_dump('@extschema@.cache_rules', '');
-- A dropped role prints as a number, which may be another role's where the dump is restored.
SELECT pg_catalog.pg_extension_config_dump('@extschema@.cache_warm_list',
    'WHERE role IN (SELECT oid FROM pg_catalog.pg_roles) AND login IN (SELECT oid FROM pg_catalog.pg_roles)');

CREATE TABLE @extschema@.cache_log (
    xid bigint NOT NULL,
    selector pg_catalog.bytea NOT NULL,
    soft_at timestamp with time zone,
    pruned_below bigint
);
CREATE INDEX cache_log_xid ON @extschema@.cache_log (xid);

COMMENT ON TABLE @extschema@.cache_log IS 'Internal: recent invalidations, which prunes itself';
