//! This backend's copies of small, hot entries. A hit on one takes a lock only to report
//! its hits, four times a second.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;

use foldhash::fast::FixedState;

use super::Entries;
use super::entry::{Entry, Form, Header, Layout, Name};
use crate::pg::Local;

const TOTAL_BYTES: usize = 4 << 20;
const LARGEST_BYTES: usize = 32 << 10;
/// Colder entries are read in place, which also keeps their hit counts exact.
const HOT_HITS: u64 = 32;
/// How long hits go unreported to eviction and the views, while more keep coming.
const REPORT_EVERY_US: i64 = 250_000;
/// A full memo starts over at most this often, so that a larger working set does not churn it.
const TURNOVER_US: i64 = 5_000_000;

struct Kept {
    name: Name,
    header: Rc<Header>,
    bytes: Rc<Vec<u8>>,
    unreported_hits: u64,
    reported_at: i64,
}

impl Kept {
    fn size(&self) -> usize {
        2 * size_of::<Self>() + size_of::<Header>() + self.name.bytes.len() + self.bytes.len()
    }

    fn report(&mut self, entries: Entries, now: i64) {
        if self.unreported_hits > 0 {
            entries.add_hits(&self.name, std::mem::take(&mut self.unreported_hits), now);
        }
        self.reported_at = now;
    }
}

struct Memo {
    copies: HashMap<u64, Kept, FixedState>,
    bytes: usize,
    emptied_at: i64,
}

impl Memo {
    #[cold]
    fn forget(&mut self, entries: Entries, slot: u64, now: i64) {
        if let Some(mut copy) = self.copies.remove(&slot) {
            copy.report(entries, now);
            self.bytes -= copy.size();
        }
    }
}

static MEMO: Local<Memo> =
    Local::new(Memo { copies: HashMap::with_hasher(FixedState::with_seed(0)), bytes: 0, emptied_at: 0 });

fn slot(name: &Name, form: Form, layout: Option<Layout>) -> u64 {
    name.hash ^ layout.map_or(form as u64, |layout| !layout.bits())
}

#[inline(always)]
pub fn recall(entries: Entries, name: &Name, form: Form, layout: Option<Layout>, now: i64) -> Option<Entry> {
    let mut memo = MEMO.borrow();
    let copy = memo.copies.get_mut(&slot(name, form, layout))?;
    if copy.header.stripe != entries.stripe(name.hash).load(SeqCst)
        || (copy.header.form, copy.header.layout) != (form, layout)
        || copy.name.bytes != name.bytes
    {
        memo.forget(entries, slot(name, form, layout), now);
        return None;
    }
    copy.unreported_hits += 1;
    if now - copy.reported_at > REPORT_EVERY_US {
        copy.report(entries, now);
    }
    Some(Entry { header: copy.header.clone(), is_counted: true, bytes: copy.bytes.clone() })
}

pub fn offer(entries: Entries, name: &Name, entry: &Entry, hits: u64, now: i64) {
    if hits < HOT_HITS || entry.bytes.len() + name.bytes.len() > LARGEST_BYTES {
        return;
    }
    let mut memo = MEMO.borrow();
    let slot = slot(name, entry.header.form, entry.header.layout);
    if memo.bytes > TOTAL_BYTES && now - memo.emptied_at > TURNOVER_US {
        memo.copies.drain().for_each(|(_, mut copy)| copy.report(entries, now));
        (memo.bytes, memo.emptied_at) = (0, now);
    }
    if memo.bytes <= TOTAL_BYTES {
        memo.forget(entries, slot, now);
        let copy = Kept {
            name: name.clone(),
            header: entry.header.clone(),
            bytes: entry.bytes.clone(),
            unreported_hits: 0,
            reported_at: now,
        };
        memo.bytes += copy.size();
        memo.copies.insert(slot, copy);
    }
}

pub fn report_all(entries: Entries, now: i64) {
    MEMO.borrow().copies.values_mut().for_each(|copy| copy.report(entries, now));
}
