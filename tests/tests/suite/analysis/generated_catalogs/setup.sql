CREATE ROLE gateway LOGIN NOINHERIT IN ROLE alice;
CREATE ROLE keeper;
CREATE ROLE staff ROLE alice;
CREATE ROLE crew ROLE bob;
CREATE ROLE guest ROLE alice, bob;
ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO PUBLIC;

-- Every search path has "base", which holds an object of each name. The other schemas hold namesakes.
CREATE SCHEMA base;
CREATE SCHEMA shared;
CREATE SCHEMA alice AUTHORIZATION alice;
CREATE SCHEMA keeper AUTHORIZATION keeper;
-- Alice cannot see these, but a definer function that she calls can.
CREATE SCHEMA east AUTHORIZATION keeper;
CREATE SCHEMA west AUTHORIZATION keeper;
GRANT USAGE ON SCHEMA east, west TO crew;
CREATE SCHEMA spare;

-- Objects in "fixed" are altered, but keep their names.
CREATE SCHEMA fixed;
GRANT USAGE ON SCHEMA base, shared, fixed TO PUBLIC;
CREATE DOMAIN fixed.digit AS int;
CREATE TYPE fixed.couple AS (p int, q int);
CREATE TYPE fixed.grade AS ENUM ('1', '2', '3');
-- The server's default_text_search_config.
CREATE TEXT SEARCH CONFIGURATION fixed.prose (COPY = english);

CREATE FUNCTION fixed.as_int_a(g fixed.grade) RETURNS int RETURN 10;
CREATE FUNCTION fixed.as_int_b(g fixed.grade) RETURNS int RETURN 20;
CREATE FUNCTION fixed.as_text(g fixed.grade) RETURNS text RETURN '30';
CREATE FUNCTION fixed.as_json(g fixed.grade) RETURNS json RETURN json '40';

-- The makings of an operator class. Without one, a parcel is compared like any record.
CREATE TYPE fixed.parcel AS (v int);
CREATE FUNCTION fixed.weight(a fixed.parcel) RETURNS int IMMUTABLE RETURN a.v % 3;
CREATE FUNCTION fixed.compare(a fixed.parcel, b fixed.parcel) RETURNS int IMMUTABLE
    RETURN fixed.weight(a) - fixed.weight(b);
CREATE FUNCTION fixed.lighter(a fixed.parcel, b fixed.parcel) RETURNS bool IMMUTABLE RETURN fixed.compare(a, b) < 0;
CREATE FUNCTION fixed.level(a fixed.parcel, b fixed.parcel) RETURNS bool IMMUTABLE RETURN fixed.compare(a, b) = 0;
CREATE FUNCTION fixed.heavier(a fixed.parcel, b fixed.parcel) RETURNS bool IMMUTABLE RETURN fixed.compare(a, b) > 0;
CREATE OPERATOR fixed.< (FUNCTION = fixed.lighter, LEFTARG = fixed.parcel, RIGHTARG = fixed.parcel);
CREATE OPERATOR fixed.= (FUNCTION = fixed.level, LEFTARG = fixed.parcel, RIGHTARG = fixed.parcel);
CREATE OPERATOR fixed.> (FUNCTION = fixed.heavier, LEFTARG = fixed.parcel, RIGHTARG = fixed.parcel);

-- A number that differs between connections. Where PL/Perl is installed, the connection's memory holds it.
CREATE FUNCTION fixed.visitor(int) RETURNS int RETURN 0;
DO $do$ BEGIN
    IF EXISTS (SELECT FROM pg_available_extensions WHERE name = 'plperl') THEN
        CREATE EXTENSION plperl;
        CREATE OR REPLACE FUNCTION fixed.visitor(int) RETURNS int LANGUAGE plperl AS $$ $_SHARED{visitor} //= $_[0] $$;
    END IF;
END $do$;
