//! On a standby, what the transactions that have yet to end have written: a hash table of fixed size, by transaction.

use crate::pg::Oid;

const BUCKETS: usize = 4096;
const CAPACITY: usize = 1 << 15;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Item {
    pub database: Oid,
    pub storage: u32,
    pub fact: Fact,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(u32)]
pub enum Fact {
    /// The transaction has written the table.
    Written,
    /// Its note has the keys of all the rows that it wrote there.
    Noted,
    Key(u32),
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Link {
    item: Item,
    xid: u32,
    next: u32,
}

/// Starts as zeros. Links are numbered from one, so that zero ends a chain.
#[repr(C)]
pub struct Uncommitted {
    heads: [u32; BUCKETS],
    links: [Link; CAPACITY + 1],
    first_free: u32,
    /// Links beyond this one have never been used.
    last_used: u32,
}

impl Uncommitted {
    pub fn clear(&mut self) {
        self.heads.fill(0);
        (self.first_free, self.last_used) = (0, 0);
    }

    pub fn contains(&self, xid: u32, item: Item) -> bool {
        let link = |number: u32| (number != 0).then(|| &self.links[number as usize]);
        let mut chain = std::iter::successors(link(self.heads[xid as usize % BUCKETS]), |previous| link(previous.next));
        chain.any(|link| (link.xid, link.item) == (xid, item))
    }

    /// False if there is no room.
    pub fn add(&mut self, xid: u32, item: Item) -> bool {
        let number = match self.first_free {
            0 if self.last_used as usize == CAPACITY => return false,
            0 => self.last_used + 1,
            free => std::mem::replace(&mut self.first_free, self.links[free as usize].next),
        };
        self.last_used = self.last_used.max(number);
        let next = std::mem::replace(&mut self.heads[xid as usize % BUCKETS], number);
        self.links[number as usize] = Link { item, xid, next };
        true
    }

    /// Moves a transaction's items to `taken`.
    pub fn take(&mut self, xid: u32, taken: &mut Vec<Item>) {
        let head = &mut self.heads[xid as usize % BUCKETS];
        let mut number = std::mem::take(head);
        while number != 0 {
            let link = &mut self.links[number as usize];
            let chain = if link.xid == xid { &mut self.first_free } else { &mut *head };
            taken.extend((link.xid == xid).then_some(link.item));
            number = std::mem::replace(&mut link.next, std::mem::replace(chain, number));
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::SmallRng};

    use super::*;

    #[test]
    fn it_behaves_like_a_list_until_it_is_full() {
        // SAFETY: zeros are a valid table.
        let mut table = unsafe { Box::<Uncommitted>::new_zeroed().assume_init() };
        let (mut random, mut model) = (SmallRng::seed_from_u64(15), Vec::new());
        let item = |number| Item { database: 1.into(), storage: 2, fact: Fact::Key(number) };
        for number in 0..50_000 {
            let xid = random.random_range(0..5) * BUCKETS as u32 + random.random_range(0..3);
            if random.random_bool(0.8) {
                assert!(
                    !table.contains(xid, item(number))
                        && table.add(xid, item(number))
                        && table.contains(xid, item(number))
                );
                model.push((xid, item(number)));
            } else {
                let mut taken = Vec::new();
                table.take(xid, &mut taken);
                let expected: Vec<_> = model.extract_if(.., |(own, _)| *own == xid).collect();
                assert!(taken.len() == expected.len() && expected.iter().all(|(_, item)| taken.contains(item)));
            }
        }
        assert_eq!((0..).take_while(|xid| table.add(*xid, item(0))).count(), CAPACITY - model.len());
    }
}
