//! What PostgreSQL's own functions do beyond computing a value from their arguments.
//!
//! Volatility does not say enough, so they are sorted by name. One that no pattern here knows
//! runs uncached if it is volatile or administrative.

use crate::pg::sys;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    /// Depends on its arguments and on settings that are part of every identity.
    None,
    Varies,
    TransactionTime,
    /// Reads what changes without a commit.
    ServerState,
    Statistics,
    /// `current_setting`.
    ReadsNamedSetting,
    ReadsSetting(&'static std::ffi::CStr),
    ReadsAllSettings,
    ReadsRoles,
    ReadsTextSearch,
    RunsSql,
    Connection,
    Lookup,
    /// A rollback takes it back.
    Undoable(&'static str),
    Lasting(&'static str),
}

pub const SESSION_USER: &std::ffi::CStr = c"session_authorization";
pub const TAKES_ADVISORY_LOCKS: &str = "takes advisory locks";
pub const CHANGES_SETTINGS: &str = "changes settings";
pub const NOTIFIES: &str = "sends notifications";
pub const MODIFIES_DATA: &str = "modifies data";
pub const LOCKS_ROWS: &str = "locks rows";
pub const CHANGES_CACHE: &str = "changes or inspects the cache";
pub const CHANGES_STATE: &str = "changes the state of the session or server";

/// The first match counts. A `*` stands for any text.
const PATTERNS: &[(Effect, &str)] = &[
    (Effect::Undoable(TAKES_ADVISORY_LOCKS), "pg_advisory_xact_* pg_try_advisory_xact_*"),
    (Effect::Lasting(TAKES_ADVISORY_LOCKS), "pg_advisory_* pg_try_advisory_*"),
    (Effect::Undoable(CHANGES_SETTINGS), "set_config"),
    (Effect::Undoable(NOTIFIES), "pg_notify"),
    (
        Effect::Lasting(MODIFIES_DATA),
        "nextval setval lo_creat* lo_import lo_export lo_from_bytea lo_put lo_truncate* lo_unlink lowrite \
         brin_*summarize_* gin_clean_pending_list pg_restore_* pg_clear_* pg_import_* pg_logical_emit_message",
    ),
    (
        Effect::Lasting(CHANGES_STATE),
        "setseed pg_cancel_backend pg_terminate_backend pg_reload_conf pg_rotate_logfile* pg_promote pg_switch_wal \
         pg_backup_* pg_create_* pg_copy_* pg_drop_* pg_log_* pg_stat_reset* pg_wal_replay_* pg_sync_* pg_nextoid \
         pg_replication_slot_advance pg_logical_slot_get_* pg_replication_origin_create pg_replication_origin_drop \
         pg_replication_origin_advance pg_replication_origin_*_setup pg_replication_origin_*_reset",
    ),
    (
        Effect::Connection,
        "currval lastval pg_backend_pid inet_client_* inet_server_* current_query current_schemas system_user \
         txid_current* pg_current_xact_id* pg_current_snapshot pg_stat_get_xact_* pg_my_temp_schema \
         pg_is_other_temp_schema pg_trigger_depth pg_cursor pg_prepared_statement pg_listening_channels cursor_to_xml*",
    ),
    (Effect::ReadsNamedSetting, "current_setting"),
    (Effect::ReadsAllSettings, "pg_show_all_settings"),
    (Effect::ReadsSetting(SESSION_USER), "session_user"),
    (Effect::ReadsSetting(c"client_encoding"), "pg_client_encoding *send"),
    (Effect::ReadsSetting(c"search_path"), "current_schema"),
    (Effect::TransactionTime, "now transaction_timestamp statement_timestamp age"),
    (Effect::ReadsRoles, "pg_has_role pg_get_userbyid regrole* to_regrole aclitem*"),
    (Effect::RunsSql, "query_to_xml* table_to_xml ts_stat ts_rewrite"),
    (
        Effect::ReadsTextSearch,
        "*to_tsvector *to_tsquery ts_headline ts_lexize ts_debug ts_match_tt ts_match_tq get_current_ts_config \
         regconfig* regdictionary*",
    ),
    (
        Effect::Lookup,
        "has_*_privilege row_security_active to_reg* regclass* regproc* regoper* regtype* regnamespace* regcollation* \
         *_description format_type oidvectortypes *_to_xml* lo_* loread",
    ),
    (Effect::Statistics, "pg_stat_get_*"),
    (
        Effect::Varies,
        "random* gen_random_uuid uuidv* array_shuffle array_sample clock_timestamp timeofday bernoulli system \
         pg_sleep* pg_timezone_* pg_postmaster_start_time pg_column_size pg_typeof",
    ),
    (
        Effect::ServerState,
        "pg_*_size pg_lock_status pg_blocking_pids pg_is_in_recovery pg_*_lsn pg_last_xact_replay_timestamp",
    ),
    // Reading text as a date or time, or as what can contain one, understands 'now' and 'today'.
    (Effect::Varies, "*_in *_recv json*_populate_* json*_to_record* jsonb_path_*_tz"),
    (
        Effect::None,
        "*_out timestamp timestamptz timestamp_* timestamptz_* date date_* interval_* make_timestamptz extract \
         generate_series in_range overlaps to_char to_number to_date to_timestamp numeric money time length \
         concat concat_ws format quote_* textanycat anytextcat array_to_* convert* to_json* row_to_json \
         json_* jsonb_* enum_* current_user current_database getpgusername",
    ),
];

fn matches(pattern: &str, name: &[u8]) -> bool {
    let Some((head, tail)) = pattern.split_once('*') else { return pattern.as_bytes() == name };
    name.strip_prefix(head.as_bytes()).is_some_and(|rest| (0..=rest.len()).any(|skip| matches(tail, &rest[skip..])))
}

pub fn effect(name: &[u8], volatility: u8) -> Effect {
    let is_immutable = volatility == sys::PROVOLATILE_IMMUTABLE;
    // Text search counts as immutable although its dictionaries can be altered.
    let applies = |effect: Effect| !is_immutable || effect == Effect::ReadsTextSearch;
    let mut candidates = PATTERNS.iter().filter(|(effect, _)| applies(*effect));
    match candidates.find(|(_, patterns)| patterns.split_whitespace().any(|pattern| matches(pattern, name))) {
        Some((Effect::None, _)) if volatility == sys::PROVOLATILE_VOLATILE => Effect::Lookup,
        Some((effect, _)) => *effect,
        None if is_immutable => Effect::None,
        None if volatility == sys::PROVOLATILE_VOLATILE || name.starts_with(b"pg_") => Effect::Lookup,
        None => Effect::Varies,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sorts_by_name_and_volatility() {
        let cases = [
            ("regexp_replace", b'i', Effect::None),
            ("to_char", b's', Effect::None),
            ("now", b's', Effect::TransactionTime),
            ("timestamptz_in", b's', Effect::Varies),
            ("to_tsvector", b'i', Effect::ReadsTextSearch),
            ("pg_try_advisory_xact_lock_shared", b'v', Effect::Undoable(TAKES_ADVISORY_LOCKS)),
            ("pg_try_advisory_lock", b'v', Effect::Lasting(TAKES_ADVISORY_LOCKS)),
            ("has_any_column_privilege", b's', Effect::Lookup),
            ("pg_function_of_a_later_release", b's', Effect::Lookup),
            ("function_of_a_later_release", b'v', Effect::Lookup),
        ];
        for (name, volatility, expected) in cases {
            assert_eq!(effect(name.as_bytes(), volatility), expected, "{name}");
        }
    }
}
