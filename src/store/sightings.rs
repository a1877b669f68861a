//! Plain statements that have been seen to be slow, by hash. A newer one may displace an older.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Store;
use crate::pg::process;

pub const CAPACITY: usize = 4096;

impl Store {
    /// A statement has two places, so that two which share one do not keep displacing each other.
    fn sighting(&self, text_hash: u64) -> (u64, [&AtomicU64; 2]) {
        let hash = std::hash::BuildHasher::hash_one(&self.hasher, (process::database(), text_hash)) | 1;
        (hash, [hash >> 1, hash >> 32].map(|bits| &self.shared.slow_statements[bits as usize % CAPACITY]))
    }

    pub fn note_slow(&self, text_hash: u64) {
        let (hash, places) = self.sighting(text_hash);
        places.iter().for_each(|place| place.store(hash, Relaxed));
    }

    pub fn is_slow(&self, text_hash: u64) -> bool {
        let (hash, places) = self.sighting(text_hash);
        places.iter().any(|place| place.load(Relaxed) == hash)
    }
}
