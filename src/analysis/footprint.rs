//! What a query uses.

use std::ffi::CString;

use serde::{Deserialize, Serialize};

use super::dependency::Dependency;
use crate::pg::Oid;
use crate::validity::{Read, Rows, Traits};

#[derive(Clone, Copy, Hash, Serialize, Deserialize)]
pub struct Relation {
    pub id: Oid,
    /// The number of its file. Zero unless it is a user's table whose writes can be followed.
    pub storage: u32,
    /// A row-security policy reads it.
    pub is_for_policy: bool,
    /// A SQL function reads it.
    pub(super) is_in_function: bool,
}

impl Relation {
    pub fn read(&self, rows: Rows) -> Option<Read> {
        let Self { id, storage, is_for_policy, .. } = *self;
        (storage != 0).then_some(Read { table: id.to_u32(), storage, rows, is_for_policy })
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Footprint {
    pub traits: Traits,
    /// A function that it calls and that may use its connection's state.
    pub stateful_function: Option<Oid>,
    /// Tables and views, with their partitions and children, in ascending order.
    pub relations: Vec<Relation>,
    /// In lower case and sorted.
    pub settings: Vec<CString>,
    pub(super) dependencies: Vec<Dependency>,
}

impl Footprint {
    pub fn relation(&self, id: Oid) -> Option<&Relation> {
        self.relations
            .binary_search_by_key(&id.to_u32(), |known| known.id.to_u32())
            .ok()
            .map(|index| &self.relations[index])
    }

    pub fn relation_ids(&self) -> impl Iterator<Item = Oid> + Clone {
        self.relations.iter().map(|relation| relation.id)
    }
}
