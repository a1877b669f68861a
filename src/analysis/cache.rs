//! The analyses that this backend keeps, each until the catalogs change under it.

use std::hash::BuildHasher;
use std::rc::Rc;

use foldhash::fast::FixedState;

use super::context::{self, Context};
use super::params::Params;
use super::query::Analysis;
use super::statement::Parsed;
use crate::pg::{Bounded, Error, Local, datum, reports, subxact};

/// A longer text is analyzed anew at each call.
const LONGEST_TEXT_BYTES: usize = 1 << 20;

/// A query's text, analyzed.
#[derive(Clone)]
pub struct Analyzed {
    pub analysis: Rc<Analysis>,
    /// Of the context, the text, the tree that it came with and the parameters' types.
    pub digest: [u8; 16],
}

/// A text, the hash of its tree if it came with one, and the same analyzed.
type Known = (Box<[u8]>, Option<u64>, Analyzed);

static BY_TEXT: Local<Bounded<u64, Known>> = Local::new(Bounded::new(3 << 20));
/// The last analysis of a text with each outline. Texts that differ only in their literals nearly
/// always have the same.
static BY_OUTLINE: Local<Bounded<u64, Rc<Analysis>>> = Local::new(Bounded::new(1 << 20));

/// Gives the errors that preparing the query would. Unless it `may_wait`, a table that is locked is an error.
///
/// For a new text, `is_proven` may be offered a guess. It must accept only if another analysis of
/// that digest is known to have had the same fingerprint and resolution.
#[inline]
pub fn analyze(
    text: &[u8],
    parsed: Option<&Parsed>,
    params: &Params,
    may_wait: bool,
    is_proven: impl FnOnce(&Analyzed) -> bool,
) -> Result<Analyzed, Error> {
    let (context, tree) = (context::current(), parsed.map(|parsed| parsed.hash));
    let hasher = FixedState::with_seed(context.local as u64);
    let types = params.types().fold(tree.unwrap_or(0), |hash, id| hash.rotate_left(7) ^ u64::from(id.to_u32()));
    let slot = hasher.hash_one(text) ^ types;
    if let Some((known_text, known_tree, known)) = BY_TEXT.borrow().get(&slot)
        && (&**known_text, *known_tree) == (text, tree)
        && known.analysis.holds_for(&context, params)
    {
        return Ok(known.clone());
    }
    let remember = |analyzed: &Analyzed, added_bytes| {
        if text.len() <= LONGEST_TEXT_BYTES {
            BY_TEXT.borrow().insert(slot, (text.into(), tree, analyzed.clone()), text.len() + added_bytes);
        }
    };
    let outline = hasher.hash_one(outline(text));
    let similar = BY_OUTLINE
        .borrow()
        .get(&outline)
        .map(|similar| &*similar)
        .filter(|similar| params.values.is_empty() && similar.holds_for(&context, params))
        .cloned();
    let guess = similar.clone().map(|analysis| Analyzed::new(analysis, text, tree, &context));
    if let Some(guess) = guess.filter(is_proven) {
        // A guess is cheap to make again, so it displaces nothing.
        if !BY_TEXT.borrow().is_full() {
            remember(&guess, 0);
        }
        return Ok(guess);
    }
    let analysis = analyze_afresh(text, parsed, params, &context, may_wait)?;
    let (size, same) = (analysis.size(), similar.filter(|similar| similar.is_same_as(&analysis)));
    let added_bytes = if same.is_some() { 0 } else { size };
    let analyzed = Analyzed::new(same.unwrap_or_else(|| Rc::new(analysis)), text, tree, &context);
    BY_OUTLINE.borrow().insert(outline, analyzed.analysis.clone(), added_bytes);
    remember(&analyzed, added_bytes);
    Ok(analyzed)
}

#[cold]
fn analyze_afresh(
    text: &[u8],
    parsed: Option<&Parsed>,
    params: &Params,
    context: &Context,
    may_wait: bool,
) -> Result<Analysis, Error> {
    reports::silenced(|| match parsed {
        Some(parsed) => subxact::read_only_trial(may_wait, || Analysis::of_parsed(text, parsed, params, context)),
        None => {
            let text = datum::c_string(text);
            let analyzed = subxact::read_only_trial(may_wait, || Analysis::of_text(&text, params, context));
            analyzed.map_err(|error| error.within(&text))
        }
    })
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
    fn new(analysis: Rc<Analysis>, text: &[u8], tree: Option<u64>, context: &Context) -> Self {
        let mut input = smallvec::SmallVec::<[u8; 256]>::new();
        super::settings::append_field(&mut input, Some(text));
        super::settings::append_field(&mut input, tree.map(u64::to_ne_bytes).as_ref().map(|hash| &hash[..]));
        analysis.param_types.iter().for_each(|id| input.extend_from_slice(&id.to_u32().to_ne_bytes()));
        let digest = *blake3::keyed_hash(&context.shared, &input).as_bytes().first_chunk().expect("32 bytes");
        Self { analysis, digest }
    }
}
