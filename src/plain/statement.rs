//! The `SELECT` within the text that a client sent, and its hint.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ffi::CStr;
use std::hash::BuildHasher;
use std::ops::Range;
use std::rc::Rc;

use foldhash::quality::FixedState;

use crate::analysis::Analysis;
use crate::duration;
use crate::pg::memory::{self, Scratch};
use crate::pg::{Bounded, Local, error, scanner, subxact};
use crate::policy::hint::{self, Hint, Malformed};

const HASHER: FixedState = FixedState::with_seed(0);

/// Where PostgreSQL says that a statement lies in its text. A length of zero means the rest.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Place {
    pub start: i32,
    pub len: i32,
}

pub struct Statement {
    /// Without comments, and with single spaces between tokens that were apart.
    pub text: Vec<u8>,
    /// Of `text`, the same in every backend.
    pub hash: u64,
    pub param_count: usize,
    pub hint: Option<Result<Hint, Malformed>>,
    /// It is the body of a `PREPARE`, and so runs under another statement's text.
    pub is_prepared: bool,
    /// Its comments, each on a line of its own.
    pub comments: Vec<u8>,
    /// What showed that `auto_ttl` does not apply to it, although it is slow.
    pub declined_by: RefCell<Option<Rc<Analysis>>>,
    /// The cache answered it when it last tried to.
    pub was_served: Cell<bool>,
}

/// A text that a client sent, and the statements that have been looked for in it.
struct Source {
    text: Vec<u8>,
    backslashes_escape: bool,
    tokens: Vec<Range<usize>>,
    statements: HashMap<Place, Option<Rc<Statement>>, FixedState>,
}

static SOURCES: Local<Bounded<u64, Source>> = Local::new(Bounded::new(1 << 20));

/// `None` unless `place` is one statement, and a query by itself or after `EXPLAIN` or `PREPARE`.
pub fn at(text: &CStr, place: Place) -> Option<Rc<Statement>> {
    let (slot, backslashes_escape) = (HASHER.hash_one(text.to_bytes()), scanner::backslashes_escape());
    let is_same = |source: &Source| *source.text == *text.to_bytes() && source.backslashes_escape == backslashes_escape;
    let mut sources = SOURCES.borrow();
    if !sources.get(&slot).is_some_and(|source| is_same(source)) {
        // The scanner only allocates, so its error needs no rollback. The text was read once
        // under other settings, or it would not be here.
        let tokens = Scratch::new().run(|| error::catch(|| scanner::tokens(text)));
        let tokens = tokens.unwrap_or_else(|error| if error.is_cancellation() { error.raise() } else { Vec::new() });
        let bytes = size_of::<Statement>() + 2 * text.count_bytes() + size_of_val(&tokens[..]);
        let statements = HashMap::with_hasher(HASHER);
        sources.insert(
            slot,
            Source { text: memory::to_vec(text.to_bytes()), backslashes_escape, tokens, statements },
            bytes,
        );
    }
    let Source { text, tokens, statements, .. } = sources.get(&slot)?;
    statements.entry(place).or_insert_with(|| Statement::read(text, tokens, place).map(Rc::new)).clone()
}

impl Statement {
    pub fn is_declined(&self) -> bool {
        self.declined_by.borrow().as_ref().is_some_and(|analysis| analysis.is_current())
    }

    fn read(source: &[u8], all: &[Range<usize>], place: Place) -> Option<Self> {
        let word = |index: usize| all.get(index).map_or(&[][..], |token| &source[token.clone()]);
        let is = |index: usize, words: &[&str]| {
            words.iter().any(|wanted| word(index).eq_ignore_ascii_case(wanted.as_bytes()))
        };
        let from = usize::try_from(place.start).ok()?;
        let to = if place.len > 0 { from + place.len as usize } else { source.len() };
        let [from, to] = [from, to].map(|offset| all.partition_point(|token| token.start < offset));
        let mut inside = (from..to).filter(|index| word(*index) != b";");
        let first = inside.next()?;
        let last = inside.next_back().unwrap_or(first);
        let is_whole = (first == 0 || word(first - 1) == b";") && matches!(word(last + 1), b"" | b";");
        if !is_whole || (first..last).any(|index| word(index) == b";") {
            return None;
        }

        let starts_query = |index: usize| {
            (index..=last)
                .find(|next| word(*next) != b"(")
                .is_some_and(|next| is(next, &["select", "with", "values", "table"]))
        };
        let is_prepared = is(first, &["prepare"]);
        let start = match () {
            () if is_prepared => (first..last).find(|index| is(*index, &["as"]) && starts_query(index + 1))? + 1,
            () if !is(first, &["explain"]) => first,
            () if word(first + 1) == b"(" && !starts_query(first + 1) => {
                (first..last).find(|index| word(*index) == b")")? + 1
            }
            () => (first + 1..=last).find(|index| !is(*index, &["analyze", "analyse", "verbose"]))?,
        };
        // `SELECT INTO` runs its query inside a utility statement.
        if !starts_query(start) || (start..=last).any(|index| is(index, &["into"])) {
            return None;
        }

        let mut text = Vec::new();
        for index in start..=last {
            memory::reserve(&mut text, 1 + word(index).len());
            text.extend((index > start && all[index - 1].end < all[index].start).then_some(b' '));
            text.extend(word(index));
        }
        let param_number = |index| str::from_utf8(word(index).strip_prefix(b"$")?).ok()?.parse::<usize>().ok();
        // Comments after the final semicolon belong to the last statement.
        let last_gap = if (last + 1..all.len()).all(|index| word(index) == b";") { all.len() } else { last + 1 };
        let gap_before = |index: usize| {
            &source[index.checked_sub(1).map_or(0, |previous| all[previous].end)
                ..all.get(index).map_or(source.len(), |token| token.start)]
        };
        let comments = (first..=last_gap).map(gap_before).flat_map(hint::comments);
        let mut kept_comments = Vec::new();
        for gap in (first..=last_gap).map(gap_before).map(<[u8]>::trim_ascii).filter(|gap| !gap.is_empty()) {
            [gap, b"\n"].into_iter().for_each(|part| memory::extend(&mut kept_comments, part));
        }
        Some(Self {
            hash: HASHER.hash_one(&text),
            text,
            param_count: (start..=last).filter_map(param_number).max().unwrap_or(0),
            hint: Hint::find(comments, |text| subxact::optional(|| duration::parse(text))),
            is_prepared,
            comments: kept_comments,
            declined_by: RefCell::new(None),
            was_served: Cell::new(false),
        })
    }
}
