//! All that can be known of a query without running it.

use std::ffi::CStr;
use std::rc::Rc;

use super::collector::{Collector, Effects};
use super::context::Context;
use super::dependency::{self, Dependency};
use super::footprint::{Footprint, Traits};
use super::params::Params;
use super::printing;
use super::seal::Seal;
use super::statement::{self, Statement};
use crate::fault::Fault;
use crate::pg::node::Node;
use crate::pg::tuple::Column;
use crate::pg::{Oid, sys, xact};

/// Has nothing of the query's text, so texts that use the same things can share one.
pub struct Analysis {
    pub param_types: Vec<Oid>,
    pub columns: Rc<[Column]>,
    /// The columns print the same for all who share an entry.
    pub prints_alike: bool,
    pub footprint: Footprint,
    pub(super) is_plain: bool,
    context: u128,
    given_types: Vec<Oid>,
    seal: Seal,
    /// A hash of what is known here beyond the dependencies.
    shape: u64,
}

impl Analysis {
    pub(super) fn new(text: &CStr, params: &Params, context: &Context) -> Self {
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
        let Footprint { traits, relations, policy_relations, settings, .. } = &footprint;
        Self {
            shape: dependency::hash((&columns, traits, relations, policy_relations, settings, &param_types)),
            prints_alike: columns.iter().all(|column| printing::prints_alike(column.type_id)),
            columns: columns.into(),
            context: context.local,
            given_types: params.types().collect(),
            is_plain: params.is_plain,
            param_types,
            footprint,
            seal,
        }
    }

    #[inline]
    pub(super) fn holds_for(&self, context: &Context, params: &Params) -> bool {
        (self.context, self.is_plain) == (context.local, params.is_plain)
            && params.types().eq(self.given_types.iter().copied())
            && self.seal.watch.is_quiet()
    }

    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        (self.seal.objects, self.seal.resolution, self.shape)
            == (other.seal.objects, other.seal.resolution, other.shape)
    }

    /// Differs from an earlier one if a name in the text may have come to mean another object.
    pub fn resolution(&self) -> u32 {
        self.seal.resolution as u32
    }

    /// Equal in two backends only if the query means the same to both. `None` while this
    /// transaction has changed something that it depends on.
    #[inline]
    pub fn fingerprint(&self) -> Option<u64> {
        let of = |seal: &Seal| (!seal.is_uncommitted).then_some(self.fingerprint_under(seal));
        if self.seal.is_watched { of(&self.seal) } else { of(&Seal::of(&self.footprint)) }
    }

    #[inline]
    fn fingerprint_under(&self, seal: &Seal) -> u64 {
        seal.objects.wrapping_add(self.shape)
    }

    /// Whether the catalogs still are as they were when [`Self::fingerprint`] gave `earlier`.
    pub fn is_unchanged(&self, earlier: u64) -> bool {
        if self.seal.is_watched && self.seal.watch.is_quiet() {
            return true;
        }
        let seal = Seal::of(&self.footprint);
        (self.fingerprint_under(&seal), seal.resolution) == (earlier, self.seal.resolution)
    }

    pub(super) fn size(&self) -> usize {
        let items = self.footprint.dependencies.len() + self.footprint.relations.len() + 4 * self.columns.len();
        2 * size_of::<Self>() + 24 * items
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
