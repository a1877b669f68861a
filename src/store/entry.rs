//! What the store holds, as its callers see it.

use smallvec::SmallVec;

use super::label::Labels;
use crate::pg::{Buffer, Oid};
use crate::policy::freshness::Timing;

/// An identity, compared in full, and its hash.
#[derive(Clone, Default)]
pub struct Name {
    pub hash: u64,
    pub bytes: SmallVec<[u8; 96]>,
}

#[derive(Clone, Copy, PartialEq, Default)]
#[repr(u8)]
pub enum Kind {
    #[default]
    Rows,
    /// The last computation raised the error in the body.
    Failure,
    /// The last result could not be kept, so waiting for another's is pointless.
    Unkeepable,
    /// When a row of the warm list next needs a worker.
    Reminder,
}

/// The ways in which one result is stored. Every entry has the first.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Rows,
    Json,
    Jsonb,
}

impl Form {
    pub const ALL: [Self; 3] = [Self::Rows, Self::Json, Self::Jsonb];
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Facts {
    pub timing: Timing,
    /// Of the catalog rows that the query's text depends on.
    pub fingerprint: u64,
    /// By the options of whoever stored it. Readers go by their own.
    pub expires_at: i64,
    /// Of what could give the names in the query another meaning.
    pub resolution: u32,
    pub database: Oid,
    pub role: Oid,
    pub rows: u32,
    pub kind: Kind,
}

/// An entry to be stored.
pub struct Draft<'a> {
    pub facts: Facts,
    /// After this the entry is the first to be evicted, unless it is still being read.
    pub useful_until: i64,
    pub labels: &'a Labels,
    pub extras: &'a [u8],
    pub query: &'a [u8],
    /// By [`Form`]; empty where there is none.
    pub bodies: [&'a [u8]; 3],
}

/// All of a private copy of an entry but its bytes.
#[derive(Clone, Copy)]
pub struct Header {
    pub facts: Facts,
    /// The form of the body: the one asked for if it is stored, or else rows.
    pub form: Form,
    /// By [`Form`].
    pub stored_forms: [bool; 3],
    pub(super) body_len: usize,
    pub(super) labels_len: usize,
    pub(super) stripe: u32,
}

/// A private copy of an entry.
pub struct Entry {
    pub header: Header,
    /// The body, the labels and the extras.
    pub(super) bytes: Buffer,
    /// The memo has counted this read as a hit already.
    pub(super) is_counted: bool,
}

impl Entry {
    #[inline]
    pub fn facts(&self) -> &Facts {
        &self.header.facts
    }

    pub fn body(&self) -> &[u8] {
        &self.bytes[..self.header.body_len]
    }

    #[inline]
    pub fn labels(&self) -> &Labels {
        Labels::new(&self.bytes[self.header.body_len..][..self.header.labels_len])
    }

    #[inline]
    pub fn extras(&self) -> &[u8] {
        &self.bytes[self.header.body_len + self.header.labels_len..]
    }

    /// Leaves the entry with its header only.
    #[inline]
    pub fn take_body(&mut self) -> Buffer {
        self.bytes.truncate(std::mem::take(&mut self.header.body_len));
        self.header.labels_len = 0;
        std::mem::take(&mut self.bytes)
    }
}

/// An entry without its result, for the views.
pub struct Summary {
    pub facts: Facts,
    pub name: Vec<u8>,
    pub labels: Vec<u8>,
    pub extras: Vec<u8>,
    pub query: Vec<u8>,
    pub bytes: usize,
    pub hits: u64,
    /// When the first of the results under this name was stored.
    pub first_stored_at: i64,
}
