//! What the store holds, as its callers see it.

use std::num::NonZeroU64;
use std::rc::Rc;

use smallvec::SmallVec;

use super::label::Labels;
use crate::pg::Oid;
use crate::pg::memory::SharedBytes;
use crate::validity::{Basis, Encoded};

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

/// What decides the messages that a client gets for a result: its form, and which columns are binary.
#[derive(Clone, Copy, PartialEq)]
pub struct Layout(NonZeroU64);

impl Layout {
    pub(super) const BYTES: usize = size_of::<Self>();
    const FORM_BITS: usize = 2;

    /// The last bit stands for all further columns, so `None` if those differ.
    #[inline]
    pub fn new(form: Form, are_binary: impl Iterator<Item = bool>) -> Option<Self> {
        let mut bits = form as u64 + 1;
        for (bit, is_binary) in (Self::FORM_BITS..).zip(are_binary) {
            match bit {
                ..64 => bits |= u64::from(is_binary) << bit,
                _ if is_binary == (bits >> 63 == 1) => {}
                _ => return None,
            }
        }
        NonZeroU64::new(bits).map(Self)
    }

    /// What an entry's messages begin with.
    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        self.bits().to_ne_bytes()
    }

    #[inline]
    pub(super) fn bits(self) -> u64 {
        self.0.get()
    }
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Metadata {
    /// Its details are at the start of the entry's appendix.
    pub basis: Basis<()>,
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
pub struct NewEntry<'a> {
    pub metadata: Metadata,
    /// After this the entry is the first to be evicted, unless it is still being read.
    pub useful_until: i64,
    pub labels: &'a Labels,
    pub appendix: &'a [u8],
    pub query: &'a [u8],
    /// By [`Form`]; empty where there is none.
    pub bodies: [&'a [u8]; 3],
}

/// All of a private copy of an entry but its bytes.
#[derive(Clone, Copy)]
pub struct Header {
    pub metadata: Metadata,
    /// The form of the body: the one asked for if it is stored, or else rows.
    pub form: Form,
    /// The body is a client's messages, in the layout that was asked for.
    pub layout: Option<Layout>,
    /// By [`Form`].
    pub stored_forms: [bool; 3],
    /// In whatever layout.
    pub has_messages: bool,
    /// The body is in place of a form or layout that is not stored.
    pub(super) is_substitute: bool,
    pub(super) body_len: u32,
    pub(super) labels_len: u32,
    pub(super) stripe: u32,
}

/// A private copy of an entry.
pub struct Entry {
    pub header: Rc<Header>,
    /// It is the memo's, which has counted this read as a hit already.
    pub(super) is_counted: bool,
    /// The body, the labels and the appendix.
    pub(super) bytes: Rc<Vec<u8>>,
}

impl Entry {
    #[inline]
    pub fn metadata(&self) -> &Metadata {
        &self.header.metadata
    }

    #[inline]
    pub fn body(&self) -> &[u8] {
        &self.bytes[..self.header.body_len as usize]
    }

    #[inline]
    pub fn labels(&self) -> &Labels {
        Labels::new(&self.bytes[self.header.body_len as usize..][..self.header.labels_len as usize])
    }

    #[inline]
    pub fn appendix(&self) -> &[u8] {
        &self.bytes[(self.header.body_len + self.header.labels_len) as usize..]
    }

    #[inline]
    pub fn basis(&self) -> Basis<Encoded<'_>> {
        self.header.metadata.basis.with(Encoded(self.appendix()))
    }

    #[inline]
    pub fn shared_body(&self) -> SharedBytes {
        SharedBytes { bytes: self.bytes.clone(), len: self.header.body_len as usize }
    }
}

/// An entry without its result, for the views.
pub struct Summary {
    pub metadata: Metadata,
    pub name: Vec<u8>,
    pub labels: Vec<u8>,
    pub appendix: Vec<u8>,
    pub query: Vec<u8>,
    pub bytes: usize,
    pub hits: u64,
    /// When the first of the results under this name was stored.
    pub first_stored_at: i64,
}
