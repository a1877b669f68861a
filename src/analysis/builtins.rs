//! What PostgreSQL's own functions do beyond computing a value from their arguments.
//!
//! Volatility does not say enough, so `builtins.txt` gives each a class. One that is neither listed
//! nor immutable runs uncached.

use std::collections::HashMap;

use foldhash::fast::RandomState;
use once_cell::sync::Lazy;

use crate::pg::function::Function;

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

fn effect_of_class(class: &str) -> Effect {
    match class {
        "none" => Effect::None,
        "varies" => Effect::Varies,
        "transaction_time" => Effect::TransactionTime,
        "server_state" => Effect::ServerState,
        "statistics" => Effect::Statistics,
        "named_setting" => Effect::ReadsNamedSetting,
        "all_settings" => Effect::ReadsAllSettings,
        "session_user" => Effect::ReadsSetting(SESSION_USER),
        "client_encoding" => Effect::ReadsSetting(c"client_encoding"),
        "search_path" => Effect::ReadsSetting(c"search_path"),
        "roles" => Effect::ReadsRoles,
        "text_search" => Effect::ReadsTextSearch,
        "runs_sql" => Effect::RunsSql,
        "connection" => Effect::Connection,
        "lookup" | "immutable_lookup" => Effect::Lookup,
        "undoable_lock" => Effect::Undoable(TAKES_ADVISORY_LOCKS),
        "undoable_setting" => Effect::Undoable(CHANGES_SETTINGS),
        "undoable_notification" => Effect::Undoable(NOTIFIES),
        "lasting_lock" => Effect::Lasting(TAKES_ADVISORY_LOCKS),
        "lasting_write" => Effect::Lasting(MODIFIES_DATA),
        "lasting_state" => Effect::Lasting(CHANGES_STATE),
        _ => panic!("unknown class {class} of built-in functions"),
    }
}

/// The overloads that a word of the list covers.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Overloads {
    WithOid(u32),
    WithResult(u32),
    All,
    NotImmutable,
}

type List<'a> = HashMap<(&'a [u8], Overloads), Effect, RandomState>;

static LIST: Lazy<List> = Lazy::new(|| {
    let (mut list, mut class) = (HashMap::default(), "");
    for word in
        include_str!("builtins.txt").lines().filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace)
    {
        let numbered = |mark| word.split_once(mark).map(|(name, number)| (name, number.parse().expect("an oid")));
        let (name, overloads) = match (numbered('#'), numbered('/')) {
            _ if word.starts_with('[') => {
                class = word.trim_matches(['[', ']']);
                continue;
            }
            (Some((name, id)), _) => (name, Overloads::WithOid(id)),
            (_, Some((name, result))) => (name, Overloads::WithResult(result)),
            _ if matches!(class, "text_search" | "immutable_lookup") => (word, Overloads::All),
            _ => (word, Overloads::NotImmutable),
        };
        list.insert((name.as_bytes(), overloads), effect_of_class(class));
    }
    list
});

fn find(function: &Function) -> Option<Effect> {
    let exact = [
        Overloads::WithOid(function.oid.to_u32()),
        Overloads::WithResult(function.prorettype.to_u32()),
        Overloads::All,
    ];
    let mut candidates = exact.into_iter().chain((!function.is_immutable()).then_some(Overloads::NotImmutable));
    let list: &List = &LIST;
    candidates.find_map(|overloads| list.get(&(function.name().to_bytes(), overloads)).copied())
}

#[cfg(any(test, feature = "pg_test"))]
pub fn is_listed(function: &Function) -> bool {
    find(function).is_some()
}

pub fn effect(function: &Function) -> Effect {
    find(function).unwrap_or(if function.is_immutable() { Effect::None } else { Effect::Lookup })
}
