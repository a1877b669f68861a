//! The extension's settings.

use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting};

use crate::pg::sys;

pub const WORKER_LIMIT: usize = 64;

/// Results are built in one allocation, and PostgreSQL's values end at 1 GB.
const ENTRY_LIMIT_KB: i32 = 512 * 1024;

static ENABLED: GucSetting<bool> = GucSetting::<bool>::new(true);
static MAX_MEMORY_KB: GucSetting<i32> = GucSetting::<i32>::new(32 * 1024);
static MAX_ENTRY_SIZE_KB: GucSetting<i32> = GucSetting::<i32>::new(-1);
static MAX_WORKERS: GucSetting<i32> = GucSetting::<i32>::new(4);
static REFRESH_TIMEOUT_MS: GucSetting<i32> = GucSetting::<i32>::new(600_000);
static MAX_COMPUTATIONS: GucSetting<i32> = GucSetting::<i32>::new(0);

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
    // SAFETY: a valid C string.
    unsafe { sys::MarkGUCPrefixReserved(c"pg_stampede".as_ptr()) }
}

#[inline]
pub fn enabled() -> bool {
    ENABLED.get()
}

#[inline]
pub fn max_memory_bytes() -> usize {
    MAX_MEMORY_KB.get() as usize * 1024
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
