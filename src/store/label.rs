//! The handles by which an invalidation finds entries.

use crate::pg::Oid;

/// On an entry, what it answers to. In an invalidation, what is meant.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Label<'a> {
    Key(&'a [u8]),
    Tag(&'a [u8]),
    Relation(Oid),
    /// In invalidations only.
    Prefix(&'a [u8]),
    /// An invalidation of everything, or an entry with too many keys and tags to list.
    Any,
}

impl<'a> Label<'a> {
    /// Whether this invalidation reaches an entry with `label`.
    pub fn selects(self, label: Self) -> bool {
        match (self, label) {
            (Self::Any, _) => true,
            (Self::Relation(_), _) => self == label,
            (_, Self::Any) => true,
            (Self::Prefix(prefix), Self::Key(key)) => key.starts_with(prefix),
            _ => self == label,
        }
    }

    /// Whether entries are chained by such labels, so that an invalidation need not scan.
    pub(super) fn is_indexed(self) -> bool {
        matches!(self, Self::Key(_) | Self::Tag(_) | Self::Any)
    }

    /// Adds a kind, a length and the contents to `labels`.
    pub fn append_to(self, labels: &mut Vec<u8>) {
        let relation;
        let (kind, contents): (u8, &[u8]) = match self {
            Self::Key(key) => (b'k', key),
            Self::Tag(tag) => (b't', tag),
            Self::Prefix(prefix) => (b'p', prefix),
            Self::Any => (b'*', &[]),
            Self::Relation(id) => {
                relation = id.to_u32().to_le_bytes();
                (b'r', &relation)
            }
        };
        labels.push(kind);
        labels.extend(u16::try_from(contents.len()).expect("keys and tags are limited").to_le_bytes());
        labels.extend(contents);
    }

    pub fn encode(self) -> Vec<u8> {
        let mut encoded = Vec::new();
        self.append_to(&mut encoded);
        encoded
    }

    fn take_from(bytes: &mut &'a [u8]) -> Option<Self> {
        let (&[kind, low, high], rest) = bytes.split_first_chunk()?;
        let (contents, rest) = rest.split_at_checked(u16::from_le_bytes([low, high]).into())?;
        *bytes = rest;
        Some(match kind {
            b'k' => Self::Key(contents),
            b't' => Self::Tag(contents),
            b'p' => Self::Prefix(contents),
            b'r' => Self::Relation(u32::from_le_bytes(contents.try_into().ok()?).into()),
            _ => Self::Any,
        })
    }
}

/// Labels one after another. An entry's own key comes first.
#[repr(transparent)]
pub struct Labels([u8]);

impl Labels {
    #[inline]
    pub fn new(bytes: &[u8]) -> &Self {
        // SAFETY: a transparent wrapper.
        unsafe { &*(std::ptr::from_ref(bytes) as *const Self) }
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn iter(&self) -> impl Iterator<Item = Label<'_>> + Clone {
        let mut rest = &self.0;
        std::iter::from_fn(move || Label::take_from(&mut rest))
    }

    pub fn key(&self) -> &[u8] {
        match self.iter().next() {
            Some(Label::Key(key)) => key,
            _ => &[],
        }
    }

    pub fn answer_to(&self, selector: Label) -> bool {
        selector == Label::Any || self.iter().any(|label| selector.selects(label))
    }
}
