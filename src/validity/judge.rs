//! The one decision on an entry, for reads, peeks, renewal, warming and admission alike.

use super::basis::{Basis, Encoded, Position, Read};
use super::reason::Reason;
use super::traits::Traits;
use crate::policy::freshness::Freshness;
use crate::policy::options::Options;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Isolation {
    #[default]
    ReadCommitted,
    RepeatableRead,
    Serializable,
}

/// A call, as far as it decides what it may be given.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub options: &'a Options,
    pub began_at: i64,
    pub isolation: Isolation,
    pub traits: Traits,
    /// A setting, a rule or the reader's own transaction keeps it from the cache.
    pub obstacle: Option<Reason>,
    pub has_temporary_schema: bool,
    /// What the entry's must be. `None` if what its functions used is known to have changed.
    pub fingerprint: Option<u64>,
    /// The reader's values of the entry's inputs, if it has any.
    pub inputs: Option<&'a [u8]>,
    /// An invalidation of a tag that the entry lacks would have passed it by.
    pub wants_other_tags: bool,
    /// A fresh entry is near enough to its expiry to be refreshed.
    pub is_refresh_due: bool,
}

/// What has happened on the server.
pub trait Changes {
    /// Whether it reports each commit's tables. If not, only [`Self::position`] and [`Self::hash_rows`] tell anything.
    fn are_reported(&self) -> bool;
    /// Every commit up to it is visible.
    fn position(&self) -> Position;
    /// The first of `reads` that a commit after `since` may have written, or that one is writing.
    fn first_written(&self, reads: impl Iterator<Item = Read>, since: Position) -> Option<Reason>;
    /// Whether the reader's transaction snapshot may lack a commit that wrote one of `reads`.
    fn is_snapshot_behind(&self, reads: impl Iterator<Item = Read>) -> bool;
    fn hash_rows(&self, reads: impl Iterator<Item = Read>) -> Option<u64>;
    /// See [`super::Details::unfollowed_ddl`].
    fn unfollowed_ddl(&self) -> u32;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Serve,
    /// It has come due, but computing it again up to this position would give the same result.
    Renew(Position),
    /// Serve it, and have it refreshed.
    Stale,
    /// Compute, but serve it if that fails.
    Fallback,
    Miss(Reason),
    /// The entry belongs to callers whose inputs differ.
    OtherInputs,
    /// Run the query, and leave the cache alone.
    Bypass(Reason),
}

impl Verdict {
    pub fn is_fresh(self) -> bool {
        matches!(self, Self::Serve | Self::Renew(_))
    }

    /// Whether the result may be served in place of an error.
    pub fn is_usable(self) -> bool {
        self.is_fresh() || matches!(self, Self::Stale | Self::Fallback)
    }

    /// Whether nothing but age or an invalidation stands against the entry.
    pub fn is_intact(self) -> bool {
        self.is_usable() || matches!(self, Self::Miss(Reason::Expired | Reason::Invalidated))
    }
}

/// Whether a result can pass between the reader's transaction and others, in either direction.
/// With no basis, only what is known of the query counts.
#[inline(always)]
pub fn check_shareable(basis: Option<&Basis<Encoded>>, reader: &Reader, changes: &impl Changes) -> Result<(), Reason> {
    let traits = reader.traits | basis.map_or(Traits::empty(), |basis| basis.traits);
    if let Some(reason) = match (reader.obstacle, traits.forbid_sharing(reader.has_temporary_schema)) {
        (Some(obstacle), Some(lasting)) if obstacle.is_personal() => Some(lasting),
        (obstacle, lasting) => obstacle.or(lasting),
    } {
        return Err(reason);
    }
    match reader.isolation {
        Isolation::ReadCommitted => Ok(()),
        Isolation::RepeatableRead
            if changes.are_reported() && !traits.intersects(Traits::UNTRACKED | Traits::CATALOG) =>
        {
            let is_behind = basis.is_some_and(|basis| changes.is_snapshot_behind(basis.details.reads()));
            if is_behind { Err(Reason::OlderSnapshot) } else { Ok(()) }
        }
        // A hit would take none of the predicate locks that find a serializable transaction's conflicts.
        _ => Err(Reason::Isolation),
    }
}

#[inline(always)]
pub fn judge(basis: Option<&Basis<Encoded>>, reader: &Reader, changes: &impl Changes) -> Verdict {
    let Some(basis) = basis.filter(|basis| Some(basis.fingerprint) == reader.fingerprint) else {
        let reason = if basis.is_some() { Reason::SchemaChanged } else { Reason::Absent };
        return check_shareable(None, reader, changes).map_or_else(Verdict::Bypass, |()| Verdict::Miss(reason));
    };
    if reader.inputs.is_some_and(|inputs| inputs != basis.details.decode().inputs) {
        return Verdict::OtherInputs;
    }
    if let Err(reason) = check_shareable(Some(basis), reader, changes) {
        return Verdict::Bypass(reason);
    }
    // A computation that began after the call did saw every commit and invalidation that the call must see.
    let is_newer_than_call = basis.timing.began_at > reader.began_at;
    if reader.wants_other_tags && !is_newer_than_call {
        return Verdict::Miss(Reason::MissingTag);
    }
    let has_own_snapshot = reader.isolation != Isolation::ReadCommitted;
    let is_exact = reader.options.invalidate_on_write || has_own_snapshot;
    if (is_exact || basis.traits.contains(Traits::ROW_SECURITY))
        && (has_own_snapshot || !is_newer_than_call || basis.timing.has_older_parts)
        && let Some(reason) = find_write(basis, is_exact, changes)
    {
        return Verdict::Miss(reason);
    }
    let freshness = basis.timing.freshness(reader.options, reader.began_at);
    if (freshness != Freshness::Fresh || reader.is_refresh_due)
        && let Some(position) = renewable_up_to(basis, changes)
    {
        return Verdict::Renew(position);
    }
    match freshness {
        Freshness::Fresh => Verdict::Serve,
        Freshness::Stale => Verdict::Stale,
        Freshness::Fallback => Verdict::Fallback,
        _ => Verdict::Miss(if basis.timing.is_invalidated() { Reason::Invalidated } else { Reason::Expired }),
    }
}

/// Looks at every table for an exact reader, and at those that policies read for any other.
#[inline]
fn find_write(basis: &Basis<Encoded>, is_exact: bool, changes: &impl Changes) -> Option<Reason> {
    if basis.traits.contains(if is_exact { Traits::UNTRACKED } else { Traits::UNTRACKED_POLICY }) {
        return Some(Reason::Untracked);
    }
    let details = basis.details.decode();
    let reads = details.reads().filter(|read| is_exact || read.is_for_policy);
    if changes.are_reported() {
        return changes.first_written(reads, basis.position);
    }
    let first = reads.clone().next().filter(|_| changes.position() != basis.position)?;
    let is_same = details.policy_rows.is_some() && changes.hash_rows(reads) == details.policy_rows;
    (!is_same).then_some(Reason::Written(first.table))
}

#[cold]
fn renewable_up_to(basis: &Basis<Encoded>, changes: &impl Changes) -> Option<Position> {
    (changes.are_reported() && basis.traits.is_deterministic() && !basis.timing.is_invalidated()).then_some(())?;
    // The position is read first, so that a commit which the checks miss comes after it.
    let position = changes.position();
    let is_unchanged =
        find_write(basis, true, changes).is_none() && basis.details.decode().unfollowed_ddl == changes.unfollowed_ddl();
    is_unchanged.then_some(position)
}
