//! Copying entries out.

use std::rc::Rc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::entry::{Entry, Form, Header, Kind, Layout, Metadata, Name, Summary};
use super::node::Node;
use super::{Entries, memo};
use crate::pg::{Oid, memory};

/// An entry that is being read is not among the first to go, whenever it expired.
const GRACE_US: i64 = 1_000_000;

impl Entries {
    /// With the messages in `layout` if it has them, or else in `form`, or else as rows.
    #[inline(always)]
    pub fn read(&self, name: &Name, form: Form, layout: Option<Layout>, now: i64) -> Option<Entry> {
        if let Some(entry) = memo::recall(*self, name, form, layout, now) {
            return Some(entry);
        }
        let (header, bytes) = self.read_shared(name, form, layout)?;
        Some(Entry { header, is_counted: false, bytes })
    }

    #[inline(never)]
    fn read_shared(
        &self,
        name: &Name,
        wanted: Form,
        wanted_layout: Option<Layout>,
    ) -> Option<(Rc<Header>, Rc<Vec<u8>>)> {
        let shard = self.shard(name.hash).shared();
        let node = shard.find(self, name)?;
        let layout = wanted_layout.filter(|layout| node.has_messages_in(self, *layout));
        let (form, body, mut skipped) = match layout {
            Some(_) => (wanted, node.head.messages.get(), Layout::BYTES),
            None if node.body(wanted).is_empty() => (Form::Rows, node.body(Form::Rows), 0),
            None => (wanted, node.body(wanted), 0),
        };
        let (body_len, labels, appendix) = (body.len() - skipped, node.labels().as_bytes(), node.appendix());
        let header = Header {
            metadata: node.metadata(),
            form,
            layout,
            stored_forms: Form::ALL.map(|form| !node.body(form).is_empty()),
            has_messages: !node.head.messages.get().is_empty(),
            is_substitute: (form, layout) != (wanted, wanted_layout),
            body_len: body_len as u32,
            labels_len: labels.len() as u32,
            stripe: self.stripe(name.hash).load(SeqCst),
        };
        let mut bytes = Vec::new();
        memory::reserve(&mut bytes, body_len + labels.len() + appendix.len());
        // SAFETY: the shard is locked.
        let pieces = unsafe { body.pieces(self) }.map(|(_, contents)| &contents[std::mem::take(&mut skipped)..]);
        pieces.chain([labels, appendix]).for_each(|piece| bytes.extend_from_slice(piece));
        Some((header.into(), bytes.into()))
    }

    pub fn metadata(&self, name: &Name) -> Option<Metadata> {
        self.shard(name.hash).shared().find(self, name).map(Node::metadata)
    }

    /// Notes that `entry` was served. Returns its hits so far, or zero if it came from the memo.
    #[inline]
    pub fn count_hit(&self, name: &Name, entry: &Entry, now: i64) -> u64 {
        if entry.is_counted {
            return 0;
        }
        let hits = self.add_hits(name, 1, now);
        if !entry.header.is_substitute {
            memo::offer(*self, name, entry, hits, now);
        }
        hits
    }

    /// Returns the entry's hits so far.
    pub(super) fn add_hits(&self, name: &Name, count: u64, now: i64) -> u64 {
        let shard = self.shard(name.hash).shared();
        shard.find(self, name).map_or(0, |node| {
            let hits = node.head.hits.fetch_add(count, Relaxed) + count;
            self.touch(node, now);
            if hits == count {
                self.shared.space.clocks.note_first_hit(node.size());
            }
            hits
        })
    }

    #[inline]
    pub(super) fn touch(&self, node: Node, now: i64) {
        node.head.read_at.store(self.shared.space.clocks.now(node.head.hits.load(Relaxed)), Relaxed);
        if node.head.useful_until.load(Relaxed) < now + GRACE_US {
            node.head.useful_until.store(now + GRACE_US, Relaxed);
        }
    }

    /// Visits a database's servable results, each under its shard's lock.
    fn for_each_result(&self, database: Oid, mut visit: impl FnMut(Node)) {
        for shard in &self.shared.shards {
            let shard = shard.0.shared();
            for node in shard.nodes(self, 0) {
                let metadata = node.metadata();
                if metadata.database == database && metadata.kind == Kind::Rows && !metadata.basis.timing.is_void {
                    visit(node);
                }
            }
        }
    }

    pub fn summaries(&self, database: Oid, now: i64) -> Vec<Summary> {
        memo::report_all(*self, now);
        let mut summaries = Vec::new();
        self.for_each_result(database, |node| {
            memory::reserve(&mut summaries, 1);
            summaries.push(node.summary());
        });
        summaries
    }

    pub fn summary(&self, name: &Name) -> Option<Summary> {
        self.shard(name.hash).shared().find(self, name).map(Node::summary)
    }

    /// The number of a database's results, and their bytes.
    pub fn totals(&self, database: Oid) -> (usize, usize) {
        let (mut count, mut bytes) = (0, 0);
        self.for_each_result(database, |node| (count, bytes) = (count + 1, bytes + node.size()));
        (count, bytes)
    }
}

impl Node<'_> {
    fn summary(self) -> Summary {
        Summary {
            metadata: self.metadata(),
            name: memory::to_vec(self.name()),
            labels: memory::to_vec(self.labels().as_bytes()),
            appendix: memory::to_vec(self.appendix()),
            query: memory::to_vec(self.query()),
            bytes: self.size(),
            hits: self.head.hits.load(Relaxed),
            first_stored_at: self.head.first_stored_at.get(),
        }
    }
}
