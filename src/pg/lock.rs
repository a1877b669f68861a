//! Heavyweight locks.

use super::{Oid, compat, datum, memory, process, server_state, sys};

/// SQL's advisory functions put 1 or 2 here, so no application can take one of our locks.
const ADVISORY_CLASS: u16 = 0x5354;

fn tag(kind: sys::LockTagType::Type, fields: (u32, u32, u32, u16)) -> sys::LOCKTAG {
    let method = match kind {
        sys::LockTagType::LOCKTAG_ADVISORY => sys::USER_LOCKMETHOD,
        _ => sys::DEFAULT_LOCKMETHOD,
    };
    sys::LOCKTAG {
        locktag_field1: fields.0,
        locktag_field2: fields.1,
        locktag_field3: fields.2,
        locktag_field4: fields.3,
        locktag_type: kind as u8,
        locktag_lockmethodid: method as u8,
    }
}

/// An advisory lock in this database, held until it is dropped or the transaction ends.
pub struct Advisory(sys::LOCKTAG);

impl Advisory {
    fn tag(id: u64) -> sys::LOCKTAG {
        let fields = (process::database().to_u32(), (id >> 32) as u32, id as u32, ADVISORY_CLASS);
        tag(sys::LockTagType::LOCKTAG_ADVISORY, fields)
    }

    /// Never waits: a place in the lock queue could make another backend a deadlock's victim.
    pub fn try_take(id: u64) -> Option<Self> {
        let tag = Self::tag(id);
        compat::try_lock(&tag, sys::ExclusiveLock, false).then(|| Self(tag))
    }

    pub fn is_held_by_another(id: u64) -> bool {
        let mut holders = 0;
        // SAFETY: a valid tag and mode.
        unsafe { sys::GetLockConflicts(&Self::tag(id), sys::ExclusiveLock as i32, &mut holders) };
        holders > 0
    }

    pub fn keep_until_transaction_ends(self) {
        std::mem::forget(self);
    }
}

impl Drop for Advisory {
    fn drop(&mut self) {
        // SAFETY: taken under the resource owner that is current again.
        unsafe { sys::LockRelease(&self.0, sys::ExclusiveLock as i32, false) };
    }
}

/// Waits until nobody holds the lock that `pg_advisory_lock(first, second)` takes.
#[cfg(feature = "test_hooks")]
pub fn pass_application_lock(first: i32, second: i32) {
    let tag = tag(sys::LockTagType::LOCKTAG_ADVISORY, (process::database().to_u32(), first as u32, second as u32, 2));
    // SAFETY: a valid tag and mode.
    unsafe {
        sys::LockAcquire(&tag, sys::ShareLock as i32, false, false);
        sys::LockRelease(&tag, sys::ShareLock as i32, false);
    }
}

/// Whether this transaction holds a lock on `relation` that a write or DDL would have taken.
pub fn may_have_written(relation: Oid) -> bool {
    let tag = tag(sys::LockTagType::LOCKTAG_RELATION, (process::database().to_u32(), relation.to_u32(), 0, 0));
    (sys::RowExclusiveLock..=sys::AccessExclusiveLock).any(|mode| compat::holds_lock(&tag, mode))
}

/// Takes the lock that reading `relation` takes, until the transaction ends.
pub fn hold_as_reader(relation: Oid) {
    // SAFETY: a valid lock mode; the relation need not exist.
    unsafe { sys::LockRelationOid(relation, sys::AccessShareLock as i32) }
}

/// Keeps a reader's lock until the transaction ends, even if the current subtransaction is rolled back.
pub fn hold_past_rollback(relation: Oid) {
    // SAFETY: after an error, the abort restores the resource owner.
    unsafe {
        let inner = std::ptr::replace(&raw mut sys::CurrentResourceOwner, sys::TopTransactionResourceOwner);
        hold_as_reader(relation);
        sys::CurrentResourceOwner = inner;
    }
}

/// Like [`hold_as_reader`], unless that would mean waiting.
pub fn try_hold_as_reader(relation: Oid) -> bool {
    // SAFETY: a valid lock mode; the relation need not exist.
    unsafe { sys::ConditionalLockRelationOid(relation, sys::AccessShareLock as i32) }
}

/// The processes whose locks, held or awaited, keep `pid` waiting.
pub fn blockers_of(pid: i32) -> Vec<i32> {
    if !server_state::may_be_waiting(pid) {
        return Vec::new();
    }
    // SAFETY: the function takes an integer and returns an array of them.
    let pids = unsafe { datum::elements(datum::call(sys::F_PG_BLOCKING_PIDS, pid.into())) };
    pids.into_iter().flatten().map(|pid| pid.value() as i32).collect()
}

/// How a process stands in the way of others.
#[derive(Clone, Copy, Default)]
pub struct Obstruction {
    /// Another process waits for a lock that it holds.
    pub blocks_another: bool,
    /// That lock is on its database.
    pub blocks_database: bool,
    pub is_waiting: bool,
}

/// For each of `pids`, from one look at the lock table.
pub fn obstructions(pids: &[i32]) -> Vec<Obstruction> {
    let arena = memory::Arena::new();
    // SAFETY: the call returns a copy of the lock table, in the arena.
    let locks = arena.enter(|| unsafe {
        let table = &*sys::GetLockStatusData();
        std::slice::from_raw_parts(table.locks, table.nelements as usize)
    });
    let object = |lock: &sys::LockInstanceData| {
        let sys::LOCKTAG { locktag_field1: a, locktag_field2: b, locktag_field3: c, locktag_field4: d, .. } =
            lock.locktag;
        (lock.locktag.locktag_type, a, b, c, d)
    };
    let conflicts = |held: &sys::LockInstanceData, wanted: &sys::LockInstanceData| {
        let is_held_against = |mode: i32| {
            // SAFETY: valid lock modes.
            held.holdMask & (1 << mode) != 0 && unsafe { sys::DoLockModesConflict(mode, wanted.waitLockMode) }
        };
        object(held) == object(wanted)
            && held.leaderPid != wanted.leaderPid
            && (1..=sys::MaxLockMode as i32).any(is_held_against)
    };
    let awaited: Vec<_> = locks.iter().filter(|lock| lock.waitLockMode != 0).collect();
    let obstruction = |pid: &i32| {
        let mut found = Obstruction::default();
        for held in locks.iter().filter(|lock| lock.leaderPid == *pid) {
            let blocks = awaited.iter().any(|wanted| conflicts(held, wanted));
            found.blocks_another |= blocks;
            found.blocks_database |= blocks && held.locktag.locktag_type == sys::LockTagType::LOCKTAG_OBJECT as u8;
            found.is_waiting |= held.waitLockMode != 0;
        }
        found
    };
    pids.iter().map(obstruction).collect()
}

/// Takes, for the life of the process, a lock that dropping, renaming, moving or cloning this
/// database must wait for. False if one of those is under way.
pub fn occupy_database() -> bool {
    fn database_tag() -> sys::LOCKTAG {
        tag(sys::LockTagType::LOCKTAG_OBJECT, (0, sys::DatabaseRelationId.to_u32(), process::database().to_u32(), 0))
    }
    let is_taken = compat::try_lock(&database_tag(), sys::RowExclusiveLock, true);
    if is_taken {
        // SAFETY: a valid tag. A process that ends outside a transaction releases no such lock by itself.
        process::on_exit(|| _ = unsafe { sys::LockRelease(&database_tag(), sys::RowExclusiveLock as i32, true) });
    }
    is_taken
}
