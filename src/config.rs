//! The extension's settings.

use std::ffi::CString;

use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting, GucValue};

use crate::pg::sys;
use crate::policy::options::FOREVER_US;

pub const WORKER_LIMIT: usize = 64;

/// Results are built in one allocation, and PostgreSQL's values end at 1 GB.
const ENTRY_LIMIT_KB: i32 = 512 * 1024;

static ENABLED: GucSetting<bool> = GucSetting::<bool>::new(true);
static MAX_MEMORY_KB: GucSetting<i32> = GucSetting::<i32>::new(32 * 1024);
static MAX_ENTRY_SIZE_KB: GucSetting<i32> = GucSetting::<i32>::new(-1);
static MAX_WORKERS: GucSetting<i32> = GucSetting::<i32>::new(4);
static REFRESH_TIMEOUT_MS: GucSetting<i32> = GucSetting::<i32>::new(600_000);
static MAX_COMPUTATIONS: GucSetting<i32> = GucSetting::<i32>::new(0);
static AUTO_TTL_S: GucSetting<f64> = GucSetting::<f64>::new(0.0);
static AUTO_MIN_DURATION_MS: GucSetting<i32> = GucSetting::<i32>::new(10);
static AUTO_KEY: GucSetting<Option<CString>> = GucSetting::<Option<CString>>::new(Some(c"auto"));
#[cfg(feature = "test_hooks")]
static DEBUG_STEPS: GucSetting<bool> = GucSetting::<bool>::new(false);

pub fn register() {
    GucRegistry::define_bool_guc(
        c"pg_stampede.enabled",
        c"Enables the cache.",
        c"When off, every query runs uncached. Invalidations still apply.",
        &ENABLED,
        GucContext::Userset,
        GucFlags::default(),
    );
    let server_wide = |name, summary, detail, setting, (min, max), flags| {
        GucRegistry::define_int_guc(name, summary, detail, setting, min, max, GucContext::Sighup, flags);
    };
    server_wide(
        c"pg_stampede.max_memory",
        c"Sets the shared memory that the cache may use, for the whole server.",
        c"Lowering it empties the cache.",
        &MAX_MEMORY_KB,
        (1024, i32::MAX),
        GucFlags::UNIT_KB,
    );
    server_wide(
        c"pg_stampede.max_entry_size",
        c"Sets the size of the largest result that is kept.",
        c"-1 means a quarter of pg_stampede.max_memory.",
        &MAX_ENTRY_SIZE_KB,
        (-1, ENTRY_LIMIT_KB),
        GucFlags::UNIT_KB,
    );
    server_wide(
        c"pg_stampede.max_workers",
        c"Sets the number of background refreshes that may run at once.",
        c"They count against max_worker_processes.",
        &MAX_WORKERS,
        (0, WORKER_LIMIT as i32),
        GucFlags::default(),
    );
    server_wide(
        c"pg_stampede.refresh_timeout",
        c"Sets the time after which a background refresh is cancelled.",
        c"0 turns the timeout off.",
        &REFRESH_TIMEOUT_MS,
        (0, i32::MAX),
        GucFlags::UNIT_MS,
    );
    server_wide(
        c"pg_stampede.max_computations",
        c"Sets the number of computations that may run at once.",
        c"0 means no limit.",
        &MAX_COMPUTATIONS,
        (0, i32::MAX),
        GucFlags::default(),
    );
    GucRegistry::define_float_guc(
        c"pg_stampede.auto_ttl",
        c"Caches slow, deterministic SELECT statements for this long.",
        c"0 turns this off. Needs pg_stampede in shared_preload_libraries.",
        &AUTO_TTL_S,
        0.0,
        (FOREVER_US / 1_000_000) as f64,
        GucContext::Userset,
        GucFlags::UNIT_S,
    );
    GucRegistry::define_int_guc(
        c"pg_stampede.auto_min_duration",
        c"Sets how long a statement must have taken for pg_stampede.auto_ttl to apply.",
        c"Planning counts too.",
        &AUTO_MIN_DURATION_MS,
        0,
        i32::MAX,
        GucContext::Userset,
        GucFlags::UNIT_MS,
    );
    GucRegistry::define_string_guc(
        c"pg_stampede.auto_key",
        c"Sets the key of plain SELECT statements that name none.",
        c"Rules and cache_invalidate reach their entries through it.",
        &AUTO_KEY,
        GucContext::Userset,
        GucFlags::default(),
    );
    #[cfg(feature = "test_hooks")]
    GucRegistry::define_bool_guc(
        c"pg_stampede.debug_steps",
        c"Makes each step of a miss wait for an advisory lock.",
        c"For the extension's own tests.",
        &DEBUG_STEPS,
        GucContext::Suset,
        GucFlags::NO_SHOW_ALL,
    );
    // SAFETY: a valid C string.
    unsafe { sys::MarkGUCPrefixReserved(c"pg_stampede".as_ptr()) }
}

/// `GucSetting::get` checks which thread calls it, which shows in a hit.
#[inline]
fn peek<T: GucValue + Copy>(setting: &GucSetting<T>) -> T {
    // SAFETY: a backend has one thread, and a `Copy` value is stored as itself.
    unsafe { *setting.as_ptr().cast::<T>() }
}

#[inline]
pub fn enabled() -> bool {
    peek(&ENABLED)
}

#[inline]
pub fn max_memory_bytes() -> usize {
    peek(&MAX_MEMORY_KB) as usize * 1024
}

pub fn max_entry_bytes() -> usize {
    let kb = match MAX_ENTRY_SIZE_KB.get() {
        -1 => (MAX_MEMORY_KB.get() / 4).min(ENTRY_LIMIT_KB),
        kb => kb.min(MAX_MEMORY_KB.get()),
    };
    kb as usize * 1024
}

pub fn max_workers() -> usize {
    MAX_WORKERS.get() as usize
}

pub fn refresh_timeout_ms() -> Option<i32> {
    Some(REFRESH_TIMEOUT_MS.get()).filter(|timeout| *timeout > 0)
}

pub fn max_computations() -> Option<usize> {
    Some(MAX_COMPUTATIONS.get() as usize).filter(|limit| *limit > 0)
}

#[inline]
pub fn auto_ttl_us() -> Option<i64> {
    Some((peek(&AUTO_TTL_S) * 1e6) as i64).filter(|ttl| *ttl > 0)
}

pub fn auto_min_duration_us() -> i64 {
    i64::from(AUTO_MIN_DURATION_MS.get()) * 1000
}

pub fn auto_key() -> Vec<u8> {
    AUTO_KEY.get().map(CString::into_bytes).unwrap_or_default()
}

#[cfg(feature = "test_hooks")]
pub fn debug_steps() -> bool {
    DEBUG_STEPS.get()
}
