//! The store's invariants, for tests.

use super::Store;
use super::chains::Buckets;
use super::entry::Name;

impl Store {
    /// Raises if an invariant is broken. Returns the bytes that are allocated but belong to
    /// nothing, which is zero whenever no call is in progress.
    pub fn validate(&'static self) -> i64 {
        let mut accounted =
            self.flights().bytes() + self.jobs().bytes() + self.schedule().bytes() + self.database_bytes();
        for lock in &self.shared.shards {
            let shard = lock.0.shared();
            for table in &shard.tables {
                table.validate(self);
                accounted += Buckets::bytes_for(table.bucket_count());
            }
            let mut label_links = 0;
            for node in shard.nodes(self, 0) {
                let name = Name { hash: node.hash(), bytes: node.name().into() };
                assert!(std::ptr::eq(self.shard(name.hash), &lock.0), "a node is in the wrong shard");
                assert_eq!(
                    shard.find(self, &name).map(|found| found.pointer),
                    Some(node.pointer),
                    "a name is stored twice"
                );
                let indexed = node.labels().iter().filter(|label| label.is_indexed());
                let hashes = indexed.map(|label| self.label_hash(node.metadata().database, label) as u32);
                assert!(
                    hashes.eq(node.links()[1..].iter().map(|link| link.hash)),
                    "a node's links differ from its labels"
                );
                label_links += node.links().len() - 1;
                accounted += node.size();
            }
            assert_eq!(label_links, shard.tables[1].len, "a label's link has no node");
        }
        self.used_bytes() as i64 - accounted as i64
    }
}
