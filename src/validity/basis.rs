//! What a result was computed from.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::traits::Traits;
use crate::policy::freshness::Timing;

/// A point in the order in which this server's commits become visible.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position(pub u64);

/// Rows that a result depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Read {
    /// A table or one partition.
    pub table: u32,
    /// The number of the table's file, by which writes are known.
    pub storage: u32,
    pub rows: Rows,
    /// A row-security policy read them, so a write ends the result even for a caller that accepts age.
    pub is_for_policy: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Rows {
    All,
    /// Those that have one value of a tracked column, or lie in one span of its time.
    WithKey(u32),
}

/// The details are [`Details`] while it is being made, and [`Encoded`] once it is stored.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Basis<D> {
    pub timing: Timing,
    /// The result has every commit up to here.
    pub position: Position,
    /// Of the catalog rows that the query's text depends on.
    pub fingerprint: u64,
    /// Of the query and of all that its functions were seen to run.
    pub traits: Traits,
    pub details: D,
}

/// What most hits do not need to look at.
#[derive(Clone, Default)]
pub struct Details {
    /// The values of the settings that opaque functions were seen to read.
    pub inputs: Vec<u8>,
    pub reads: BTreeSet<Read>,
    /// A stamp of the catalogs that the analysis does not follow.
    pub unfollowed_ddl: u32,
    /// Where commits are not reported, a hash of the rows in the tables that policies read.
    pub policy_rows: Option<u64>,
}

/// Bytes that begin with what [`Details::encode`] gave.
#[derive(Clone, Copy)]
pub struct Encoded<'a>(pub &'a [u8]);

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Decoded<'a> {
    pub inputs: &'a [u8],
    reads: &'a [u8],
    pub unfollowed_ddl: u32,
    pub policy_rows: Option<u64>,
}

impl Details {
    pub fn encode(&self) -> Vec<u8> {
        let reads = self.reads.iter().try_fold(Vec::new(), |bytes, read| postcard::to_extend(read, bytes));
        let Self { inputs, unfollowed_ddl, policy_rows, .. } = self;
        let reads = &reads.expect("plain data");
        postcard::to_stdvec(&Decoded { inputs, reads, unfollowed_ddl: *unfollowed_ddl, policy_rows: *policy_rows })
            .expect("plain data")
    }
}

impl<'a> Encoded<'a> {
    #[inline]
    fn split(self) -> (Decoded<'a>, &'a [u8]) {
        postcard::take_from_bytes(self.0).expect("stored details are well formed")
    }

    #[inline]
    pub(super) fn decode(self) -> Decoded<'a> {
        self.split().0
    }

    /// The bytes after the details.
    pub fn rest(self) -> &'a [u8] {
        self.split().1
    }

    pub fn reads(self) -> impl Iterator<Item = Read> + Clone + use<'a> {
        self.decode().reads()
    }
}

impl<'a> Decoded<'a> {
    #[inline]
    pub fn reads(&self) -> impl Iterator<Item = Read> + Clone + use<'a> {
        let mut rest = self.reads;
        std::iter::from_fn(move || {
            let read;
            (read, rest) = (!rest.is_empty()).then(|| postcard::take_from_bytes(rest).expect("a whole read"))?;
            Some(read)
        })
    }
}

impl<D> Basis<D> {
    #[inline]
    pub fn with<Other>(&self, details: Other) -> Basis<Other> {
        let Self { timing, position, fingerprint, traits, .. } = *self;
        Basis { timing, position, fingerprint, traits, details }
    }
}

impl Basis<Details> {
    /// For a computation that is about to take its snapshot.
    pub fn begin(began_at: i64, position: Position, traits: Traits) -> Self {
        Self { timing: Timing { began_at, as_of: began_at, ..Timing::default() }, position, traits, ..Self::default() }
    }

    /// Takes in the result of a nested call. `is_current` says that it was shown to have every commit
    /// up to that call.
    pub fn merge(&mut self, inner: &Basis<Encoded>, is_current: bool) {
        self.timing.as_of = self.timing.as_of.min(inner.timing.as_of);
        if !is_current {
            self.position = self.position.min(inner.position);
            self.timing.has_older_parts |= inner.timing.has_older_parts || inner.timing.began_at < self.timing.began_at;
        }
        self.traits |= inner.traits;
        self.details.reads.extend(inner.details.reads());
    }
}
