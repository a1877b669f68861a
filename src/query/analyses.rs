//! The analyses that this backend keeps, each until the catalogs change under it.

use std::hash::BuildHasher;
use std::rc::Rc;

use foldhash::fast::FixedState;

use super::analysis::Analysis;
use super::context::{self, Context};
use super::observe;
use super::params::Params;
use crate::pg::{Bounded, Error, Local, datum, guc, xact};

/// A query's text, analyzed.
#[derive(Clone)]
pub struct Analyzed {
    pub analysis: Rc<Analysis>,
    /// Of the context, the text and the parameters' types.
    pub digest: [u8; 16],
}

/// A text, and the same analyzed.
type Known = (Box<[u8]>, Analyzed);

static BY_TEXT: Local<Bounded<u64, Known>> = Local::new(Bounded::new(3 << 20));
/// The last analysis of a text with each outline. Texts that differ only in their literals nearly
/// always have the same.
static BY_OUTLINE: Local<Bounded<u64, Rc<Analysis>>> = Local::new(Bounded::new(1 << 20));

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
    if let Some((known_text, known)) = BY_TEXT.borrow().get(&slot)
        && **known_text == *text
        && known.analysis.holds_for(&context, params)
    {
        return Ok(known.clone());
    }
    let outline = hasher.hash_one(outline(text));
    let similar = BY_OUTLINE
        .borrow()
        .get(&outline)
        .map(|similar| &*similar)
        .filter(|similar| params.values.is_empty() && similar.holds_for(&context, params))
        .cloned();
    if let Some(guess) = similar.clone().map(|analysis| Analyzed::new(analysis, text, &context)).filter(is_proven) {
        // A guess is cheap to make again, so it displaces nothing.
        let mut by_text = BY_TEXT.borrow();
        if !by_text.is_full() {
            by_text.insert(slot, (text.into(), guess.clone()), text.len());
        }
        return Ok(guess);
    }
    let analysis = analyze_afresh(text, params, &context, may_wait)?;
    let (size, same) = (analysis.size(), similar.filter(|similar| similar.is_same_as(&analysis)));
    let added_bytes = if same.is_some() { 0 } else { size };
    let analyzed = Analyzed::new(same.unwrap_or_else(|| Rc::new(analysis)), text, &context);
    BY_OUTLINE.borrow().insert(outline, analyzed.analysis.clone(), added_bytes);
    BY_TEXT.borrow().insert(slot, (text.into(), analyzed.clone()), text.len() + added_bytes);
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
