//! What one transaction has written, and the note that tells standbys its keys.

use smallvec::SmallVec;

use super::clocks::Subject;
use crate::analysis::hash;
use crate::pg::Oid;

/// Other programs may write records of the same kind, and another build may hash keys differently.
fn note_prefix() -> [u8; 4] {
    const FORMAT: i16 = 1;
    (hash((FORMAT, Some(u32::MAX), i64::MAX, "pg_stampede")) as u32).to_ne_bytes()
}

/// Most transactions write a row or two, and should not have to allocate for that.
pub type Keys = SmallVec<[u32; 16]>;
pub type Note = SmallVec<[u8; 128]>;

pub struct WrittenTable {
    pub database: Oid,
    pub storage: u32,
    pub rows: WrittenRows,
}

pub enum WrittenRows {
    /// No column of the table is tracked, so no result depends on only some of its rows.
    Untracked,
    Unknown,
    WithKeys(Keys),
}

impl WrittenTable {
    #[inline]
    pub fn subjects(&self) -> impl Iterator<Item = Subject> {
        let (database, storage) = (self.database, self.storage);
        let unknown = matches!(self.rows, WrittenRows::Unknown).then(|| Subject::unknown_rows(database, storage));
        let keys = if let WrittenRows::WithKeys(keys) = &self.rows { &keys[..] } else { &[] };
        let keyed = keys.iter().map(move |key| Subject::key(database, storage, *key));
        [Subject::table(database, storage)].into_iter().chain(unknown).chain(keyed)
    }

    /// Adds the table to a note, if its keys are known.
    pub fn append_to(&self, note: &mut Note) {
        if let WrittenRows::WithKeys(keys) = &self.rows {
            if note.is_empty() {
                note.extend(note_prefix());
            }
            let head = [self.database.to_u32(), self.storage, keys.len() as u32];
            note.extend(head.iter().chain(keys).flat_map(|word| word.to_ne_bytes()));
        }
    }
}

/// The database, the file and the keys of each table in a note.
pub fn read_note(note: &[u8]) -> impl Iterator<Item = (Oid, u32, Vec<u32>)> {
    let mut words =
        note.strip_prefix(&note_prefix()).unwrap_or_default().as_chunks().0.iter().copied().map(u32::from_ne_bytes);
    std::iter::from_fn(move || {
        let (database, storage, count) = (words.next()?.into(), words.next()?, words.next()?);
        Some((database, storage, (0..count).map(|_| words.next()).collect::<Option<_>>()?))
    })
}
