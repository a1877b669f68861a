//! All that can be known of a query without running it, kept until the catalogs change.

use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::hash::BuildHasher;
use std::rc::Rc;

use foldhash::fast::FixedState;

use super::collector::{Collector, Effects};
use super::dependency::{self, Dependency};
use super::footprint::{Footprint, Traits};
use super::params::Params;
use super::seal::Seal;
use super::statement::{self, Statement};
use super::{context, observe};
use crate::fault::Fault;
use crate::pg::node::Node;
use crate::pg::tuple::Column;
use crate::pg::{Error, Local, Oid, datum, guc, sys, xact};

/// A backend forgets its analyses when they reach this size.
const MEMO_BYTES: usize = 4 << 20;

pub struct Analysis {
    pub text: CString,
    /// Of the context, the text and the parameters' types.
    pub digest: [u8; 32],
    pub param_types: Vec<Oid>,
    pub columns: Rc<[Column]>,
    pub footprint: Footprint,
    context: u128,
    given_types: Vec<Oid>,
    pub(super) is_plain: bool,
    seal: Seal,
    /// Of the columns and traits, which reading a stored result relies on.
    shape: u64,
}

struct Memo {
    analyses: HashMap<u64, Rc<Analysis>, FixedState>,
    bytes: usize,
}

static MEMO: Local<Memo> = Local::new(Memo { analyses: HashMap::with_hasher(FixedState::with_seed(0)), bytes: 0 });

/// Gives the errors that preparing the query would, and refuses one that has side effects.
/// Unless it `may_wait`, a table that is locked is an error.
#[inline]
pub fn analyze(text: &[u8], params: &Params, may_wait: bool) -> Result<Rc<Analysis>, Error> {
    let context = context::current();
    let slot = params
        .types()
        .fold(FixedState::with_seed(context.local as u64 ^ u64::from(params.is_plain)).hash_one(text), |hash, id| {
            hash.rotate_left(7) ^ u64::from(id.to_u32())
        });
    let is_usable = |known: &&Rc<Analysis>| {
        known.context == context.local
            && known.text.to_bytes() == text
            && params.types().eq(known.given_types.iter().copied())
            && known.is_plain == params.is_plain
            && known.seal.watch.is_quiet()
    };
    if let Some(known) = MEMO.borrow().analyses.get(&slot).filter(is_usable) {
        return Ok(known.clone());
    }
    let text = datum::c_string(text);
    let analysis = observe::unwatched(|| {
        xact::sandboxed(|| {
            if !may_wait {
                guc::set_local(c"lock_timeout", c"1ms");
            }
            Rc::new(Analysis::new(&text, params, context))
        })
    });
    analysis.inspect(|analysis| remember(slot, analysis)).map_err(|error| error.within(&text))
}

fn remember(slot: u64, analysis: &Rc<Analysis>) {
    let mut memo = MEMO.borrow();
    if memo.bytes > MEMO_BYTES {
        memo.analyses.clear();
        memo.bytes = 0;
    }
    memo.bytes += analysis.size();
    if let Some(old) = memo.analyses.insert(slot, analysis.clone()) {
        memo.bytes -= old.size();
    }
}

impl Analysis {
    #[cold]
    fn new(text: &CStr, params: &Params, context: context::Context) -> Self {
        let mut collector = Collector::new(Effects::Refused);
        collector.depend(Dependency::Database);
        collector.depend(Dependency::Role(xact::user().0));
        let statement = Statement::parse(text);
        let survey = statement::survey(statement.select);
        let param_count = survey.param_uses.len();
        if param_count != params.values.len() {
            // An untyped NULL is how a driver leaves the argument out.
            let is_left_out =
                matches!(&params.values[..], [only] if only.type_id == sys::UNKNOWNOID && only.image.is_none());
            if param_count > 0 || !is_left_out {
                Fault::ParameterCount { expected: param_count, given: params.values.len() }.raise();
            }
        }
        let none = Params::default();
        let (query, param_types) =
            if param_count == 0 { &none } else { params }.resolve(&statement, &survey.param_uses);
        collector.walk(query, false);
        if let Some(refusal) = collector.refusal() {
            refusal.raise();
        }
        if survey.names_a_moment {
            collector.mark(Traits::VARIES | Traits::TRANSACTION_TIME);
        }
        // An anonymous row type has a number that means nothing to another backend.
        if param_types.iter().any(|id| matches!(*id, sys::RECORDOID | sys::RECORDARRAYOID)) {
            collector.mark(Traits::CONNECTION);
        }
        let columns = columns_of(query);
        columns.iter().for_each(|column| collector.use_type(column.type_id, false));
        let (footprint, seal) = collector.finish();

        let mut digest = blake3::Hasher::new_keyed(&context.shared);
        digest.update(text.to_bytes_with_nul()).update(&[params.is_plain.into()]);
        param_types.iter().for_each(|id| _ = digest.update(&id.to_u32().to_ne_bytes()));
        Self {
            text: text.into(),
            digest: digest.finalize().into(),
            shape: dependency::hash((&columns, footprint.traits)),
            columns: columns.into(),
            context: context.local,
            given_types: params.types().collect(),
            is_plain: params.is_plain,
            param_types,
            footprint,
            seal,
        }
    }

    /// Equal in two backends only if the query means the same to both. `None` while this
    /// transaction has changed something that it depends on.
    #[inline]
    pub fn fingerprint(&self) -> Option<u64> {
        let of = |seal: &Seal| (!seal.is_uncommitted).then_some(seal.objects.wrapping_add(self.shape));
        if self.seal.is_watched { of(&self.seal) } else { of(&Seal::of(&self.footprint)) }
    }

    /// Whether the catalogs still are as they were when [`Self::fingerprint`] gave `earlier`.
    pub fn is_unchanged(&self, earlier: u64) -> bool {
        if self.seal.is_watched && self.seal.watch.is_quiet() {
            return true;
        }
        let seal = Seal::of(&self.footprint);
        (seal.objects.wrapping_add(self.shape), seal.resolution) == (earlier, self.seal.resolution)
    }

    fn size(&self) -> usize {
        let items = self.footprint.dependencies.len() + self.footprint.relations.len() + 4 * self.columns.len();
        2 * size_of::<Self>() + self.text.count_bytes() + 24 * items
    }
}

fn columns_of(query: Node) -> Vec<Column> {
    let targets = query.get::<sys::Query>().map(|select| query.items(select.targetList)).into_iter().flatten();
    let column = |target: &sys::TargetEntry| {
        // SAFETY: a visible target has a name and an expression.
        unsafe {
            let expression = target.expr.cast();
            Column {
                name: CStr::from_ptr(target.resname).into(),
                type_id: sys::exprType(expression),
                typmod: sys::exprTypmod(expression),
            }
        }
    };
    targets.filter_map(Node::get::<sys::TargetEntry>).filter(|target| !target.resjunk).map(column).collect()
}
