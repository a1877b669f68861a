//! The types of tracked columns in generated histories, with values that are equal but look different.

pub const DEFINITIONS: &str = "
    CREATE EXTENSION citext;
    CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level1', deterministic = false);
    CREATE TYPE size AS ENUM ('xs', 's', 'm', 'l', 'xl', 'xxl');
    CREATE DOMAIN code AS bigint CHECK (VALUE > -10);
    CREATE DOMAIN moment AS timestamptz";

pub struct Kind {
    pub column: &'static str,
    pub values: &'static [&'static str],
    /// Expressions to compare the column with, in which `{}` is one of the values.
    pub comparands: &'static [&'static str],
    pub grains: &'static [&'static str],
}

const fn by_value(column: &'static str, values: &'static [&str], comparands: &'static [&str]) -> Kind {
    Kind { column, values, comparands, grains: &["NULL"] }
}

const fn by_time(column: &'static str, values: &'static [&str], comparands: &'static [&str]) -> Kind {
    Kind { column, values, comparands, grains: &["NULL", "'1 s'", "'7 min'", "'1 day'", "'30 days'"] }
}

const SMALL_INTEGERS: &[&str] = &["-2", "-1", "0", "1", "2", "3", "32767"];
const LARGE_INTEGERS: &[&str] = &["-1", "0", "1", "2", "3", "4294967295", "4294967297"];
const ANY_INTEGER: &[&str] = &["'{}'::int2", "'{}'::int4", "'{}'::int8", "'{}'::int8", "'{}'::numeric"];
const WIDE_INTEGER: &[&str] = &["({})", "({})", "'{}'::int8", "('{}'::int8 % 4)::int2"];
const FRACTIONS: &[&str] = &["0", "-0", "1", "1.0", "1.00", "0.1", "2.5", "1e3", "1000", "NaN", "Infinity"];
const ANY_FRACTION: &[&str] = &["'{}'::float4", "'{}'::float8", "'{}'::numeric", "1"];
const UUIDS: &[&str] = &[
    "00000000-0000-0000-0000-000000000000",
    "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
    "A0EEBC999C0B4EF8BB6D6BB9BD380A11",
    "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a12",
    "b0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
    "ffffffff-ffff-ffff-ffff-ffffffffffff",
];

pub const VALUES: &[Kind] = &[
    by_value("int2", SMALL_INTEGERS, ANY_INTEGER),
    by_value("int4", SMALL_INTEGERS, ANY_INTEGER),
    by_value("int8", LARGE_INTEGERS, WIDE_INTEGER),
    by_value("code", LARGE_INTEGERS, &["({})", "'{}'::code"]),
    by_value("numeric", FRACTIONS, &["'{}'::numeric", "'{}'::numeric", "'{}'::float8", "1"]),
    by_value("float4", FRACTIONS, ANY_FRACTION),
    by_value("float8", FRACTIONS, ANY_FRACTION),
    by_value("uuid", UUIDS, &["'{}'::uuid"]),
    by_value("size", &["xs", "s", "m", "l", "xl", "xxl"], &["'{}'::size"]),
];

const WORDS: &[&str] = &["", "a", "A", "a ", "á", "b", "B", "ab", "c", "d"];
const ANY_STRING: &[&str] = &["'{}'", "'{}'", "'{}'::text", "'{}'::varchar", "'{}'::char(3)", "'{}'::name"];

pub const STRINGS: &[Kind] = &[
    by_value("text", WORDS, ANY_STRING),
    by_value("text COLLATE \"und-x-icu\"", WORDS, &["'{}'", "('{}' COLLATE \"C\")", "('{}' COLLATE caseless)"]),
    by_value("text COLLATE caseless", WORDS, &["'{}'", "'{}'::varchar", "('{}' COLLATE \"C\")"]),
    by_value("varchar(5)", WORDS, ANY_STRING),
    by_value("char(3)", WORDS, ANY_STRING),
    by_value("citext", WORDS, &["'{}'", "'{}'::citext", "'{}'::citext", "'{}'::text"]),
];

/// Around midnight, the changes of New York's clocks, and the moment from which PostgreSQL counts.
const MOMENTS: &[&str] = &[
    "-infinity",
    "1999-12-31 23:59:59.999999",
    "2000-01-01 00:00",
    "2025-03-08 23:59:59.999999",
    "2025-03-09 00:00",
    "2025-03-09 02:30",
    "2025-03-09 03:00",
    "2025-03-09 07:00+00",
    "2025-03-10 00:00",
    "2025-11-02 01:30-04",
    "2025-11-02 01:30-05",
    "infinity",
];
const ANY_MOMENT: &[&str] = &["'{}'::date", "'{}'::timestamp", "'{}'::timestamptz", "('{}'::timestamptz + '1 h')"];
const TIMES_OF_DAY: &[&str] = &["00:00", "00:59:59.999999", "01:00", "12:00", "12:06", "23:59", "24:00"];

pub const TIMES: &[Kind] = &[
    by_time("date", MOMENTS, ANY_MOMENT),
    by_time("timestamp", MOMENTS, ANY_MOMENT),
    by_time("timestamp(0)", MOMENTS, ANY_MOMENT),
    by_time("timestamptz", MOMENTS, ANY_MOMENT),
    by_time("moment", MOMENTS, ANY_MOMENT),
    by_time("time", TIMES_OF_DAY, &["'{}'::time", "'{}'::time", "'{}'::timetz"]),
    by_value("interval", &["1 day", "24 h", "1 mon", "30 days", "0", "1 s", "2 s"], &["'{}'::interval"]),
];
