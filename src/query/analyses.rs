//! The analyses that this backend keeps, each until the catalogs change under it.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::rc::Rc;

use foldhash::fast::FixedState;

use super::analysis::Analysis;
use super::context::{self, Context};
use super::observe;
use super::params::Params;
use crate::pg::{Error, Local, datum, guc, xact};

/// A backend forgets its analyses when they reach this size.
const MEMO_BYTES: usize = 4 << 20;

/// A query's text, analyzed.
#[derive(Clone)]
pub struct Analyzed {
    pub analysis: Rc<Analysis>,
    /// Of the context, the text and the parameters' types.
    pub digest: [u8; 16],
}

struct Memo {
    by_text: HashMap<u64, (Box<[u8]>, Analyzed), FixedState>,
    /// The last analysis of a text with this outline. Texts that differ only in their literals
    /// nearly always have the same.
    by_outline: HashMap<u64, Rc<Analysis>, FixedState>,
    bytes: usize,
}

const HASHER: FixedState = FixedState::with_seed(0);
static MEMO: Local<Memo> =
    Local::new(Memo { by_text: HashMap::with_hasher(HASHER), by_outline: HashMap::with_hasher(HASHER), bytes: 0 });

/// Gives the errors that preparing the query would, and refuses one that has side effects.
/// Unless it `may_wait`, a table that is locked is an error.
///
/// For a new text, `is_proven` may be offered a guess. It must accept only if another analysis of
/// that digest is known to have had the same fingerprint and resolution.
#[inline]
pub fn analyze(
    text: &[u8],
    params: &Params,
    may_wait: bool,
    is_proven: impl FnOnce(&Analyzed) -> bool,
) -> Result<Analyzed, Error> {
    let context = context::current();
    let hasher = FixedState::with_seed(context.local as u64 ^ u64::from(params.is_plain));
    let slot = params.types().fold(hasher.hash_one(text), |hash, id| hash.rotate_left(7) ^ u64::from(id.to_u32()));
    if let Some((known_text, known)) = MEMO.borrow().by_text.get(&slot)
        && **known_text == *text
        && known.analysis.holds_for(&context, params)
    {
        return Ok(known.clone());
    }
    let outline = hasher.hash_one(outline(text));
    let similar = MEMO
        .borrow()
        .by_outline
        .get(&outline)
        .filter(|similar| params.values.is_empty() && similar.holds_for(&context, params))
        .cloned();
    if let Some(guess) = similar.clone().map(|analysis| Analyzed::new(analysis, text, &context)).filter(is_proven) {
        MEMO.borrow().remember_if_room(slot, text, &guess);
        return Ok(guess);
    }
    let analysis = analyze_afresh(text, params, &context, may_wait)?;
    let mut memo = MEMO.borrow();
    if memo.bytes > MEMO_BYTES {
        memo.by_text.clear();
        memo.by_outline.clear();
        memo.bytes = 0;
    }
    let analysis = similar.filter(|similar| similar.is_same_as(&analysis)).unwrap_or_else(|| {
        memo.bytes += analysis.size();
        Rc::new(analysis)
    });
    memo.by_outline.insert(outline, analysis.clone());
    let analyzed = Analyzed::new(analysis, text, &context);
    memo.remember_if_room(slot, text, &analyzed);
    Ok(analyzed)
}

#[cold]
fn analyze_afresh(text: &[u8], params: &Params, context: &Context, may_wait: bool) -> Result<Analysis, Error> {
    let text = datum::c_string(text);
    let analyze = || {
        if !may_wait {
            guc::set_local(c"lock_timeout", c"1ms");
        }
        Analysis::new(&text, params, context)
    };
    observe::unwatched(|| xact::sandboxed(analyze)).map_err(|error| error.within(&text))
}

/// A hash of the text without its digits and what is in quotes.
fn outline(text: &[u8]) -> u64 {
    let (mut hash, mut is_quoted) = (0u64, false);
    for byte in text {
        is_quoted ^= *byte == b'\'';
        if !is_quoted && !byte.is_ascii_digit() {
            hash = hash.rotate_left(5) ^ u64::from(*byte);
        }
    }
    hash
}

impl Memo {
    fn remember_if_room(&mut self, slot: u64, text: &[u8], analyzed: &Analyzed) {
        if self.bytes <= MEMO_BYTES {
            self.bytes += 3 * size_of::<(u64, Box<[u8]>, Analyzed)>() + text.len();
            self.by_text.insert(slot, (text.into(), analyzed.clone()));
        }
    }
}

impl Analyzed {
    fn new(analysis: Rc<Analysis>, text: &[u8], context: &Context) -> Self {
        // The text has no zero byte, so one marks its end.
        let mut input = smallvec::SmallVec::<[u8; 256]>::from_slice(text);
        input.push(0);
        input.push(analysis.is_plain.into());
        analysis.param_types.iter().for_each(|id| input.extend_from_slice(&id.to_u32().to_ne_bytes()));
        let digest = *blake3::keyed_hash(&context.shared, &input).as_bytes().first_chunk().expect("32 bytes");
        Self { analysis, digest }
    }
}
