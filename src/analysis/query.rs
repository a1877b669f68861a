//! All that can be known of a query without running it.

use std::ffi::CStr;
use std::rc::Rc;

use super::collector::Collector;
use super::context::{self, Context};
use super::dependency::{self, Dependency};
use super::fingerprint::Stamps;
use super::footprint::Footprint;
use super::params::Params;
use super::printing;
use super::statement::{self, Parsed, Statement};
use super::types::Origin;
use crate::fault::Fault;
use crate::pg::memory::Arena;
use crate::pg::node::Node;
use crate::pg::tuple::Column;
use crate::pg::{Oid, sys, xact};
use crate::validity::Traits;

/// Has nothing of the query's text, so texts that use the same things can share one.
pub struct Analysis {
    pub param_types: Vec<Oid>,
    pub columns: Rc<[Column]>,
    /// The columns print the same for all who share an entry.
    pub prints_alike: bool,
    pub footprint: Footprint,
    /// The first in the query, its views or its SQL functions.
    pub side_effect: Option<Fault>,
    context: u128,
    given_types: Vec<Oid>,
    stamps: Stamps,
    /// A hash of what is known here beyond the dependencies.
    shape: u64,
}

impl Analysis {
    pub(super) fn of_text(text: &CStr, params: &Params, context: &Context) -> Self {
        let (collector, arena) = (Collector::new(), Arena::new());
        let statement = Statement::parse(&arena, text);
        let survey = statement::survey(statement.raw);
        let param_count = survey.params.iter().map(|param| param.index + 1).max().unwrap_or(0);
        if param_count != params.values.len() {
            // An untyped NULL is how a driver leaves the argument out.
            let is_left_out =
                matches!(&params.values[..], [only] if only.type_id() == sys::UNKNOWNOID && only.image().is_none());
            if param_count > 0 || !is_left_out {
                Fault::ParameterCount { expected: param_count, given: params.values.len() }.raise();
            }
        }
        let none = Params::default();
        let (query, param_types) = if param_count == 0 { &none } else { params }.resolve(&statement, &survey.params);
        Self::new(collector, query, survey.names_a_moment, param_types, params, context)
    }

    pub(super) fn of_parsed(text: &[u8], parsed: &Parsed, params: &Params, context: &Context) -> Self {
        let names_a_moment = text.split(|byte| *byte == b'\'').skip(1).step_by(2).any(statement::names_a_moment);
        Self::new(Collector::new(), parsed.query, names_a_moment, params.types().collect(), params, context)
    }

    fn new(
        mut collector: Collector,
        query: Node,
        names_a_moment: bool,
        param_types: Vec<Oid>,
        given: &Params,
        context: &Context,
    ) -> Self {
        collector.depend(Dependency::Database);
        collector.depend(Dependency::Role(xact::user().0));
        collector.walk(query);
        if names_a_moment {
            collector.mark(Traits::VARIES | Traits::TRANSACTION_TIME);
        }
        // An anonymous row type has a number that means nothing to another backend.
        if param_types.iter().any(|id| matches!(*id, sys::RECORDOID | sys::RECORDARRAYOID)) {
            collector.mark(Traits::CONNECTION);
        }
        let columns = columns_of(query);
        columns.iter().for_each(|column| collector.use_type(column.type_id, Origin::Passed));
        let side_effect = collector.side_effect.clone();
        let (footprint, stamps) = collector.finish();
        let Footprint { traits, relations, settings, .. } = &footprint;
        Self {
            shape: dependency::hash((&columns, traits, relations, settings, &param_types)),
            prints_alike: columns.iter().all(|column| printing::prints_alike(column.type_id)),
            columns: columns.into(),
            context: context.local,
            given_types: given.types().collect(),
            side_effect,
            param_types,
            footprint,
            stamps,
        }
    }

    #[inline]
    pub(super) fn holds_for(&self, context: &Context, params: &Params) -> bool {
        self.context == context.local
            && params.types().eq(self.given_types.iter().copied())
            && self.stamps.watch.is_quiet()
    }

    /// Whether the same query would still be analyzed alike.
    pub fn is_current(&self) -> bool {
        self.context == context::current().local && self.stamps.watch.is_quiet()
    }

    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        let essence =
            |this: &Self| (this.stamps.objects, this.stamps.resolution, this.shape, this.side_effect.is_some());
        essence(self) == essence(other)
    }

    /// Differs from an earlier one if a name in the text may have come to mean another object.
    pub fn resolution(&self) -> u32 {
        self.stamps.resolution as u32
    }

    /// Equal in two backends only if the query means the same to both. `None` while this
    /// transaction has changed something that it depends on.
    #[inline]
    pub fn fingerprint(&self) -> Option<u64> {
        let of = |stamps: &Stamps| (!stamps.is_uncommitted).then_some(self.fingerprint_under(stamps));
        if self.stamps.is_watched { of(&self.stamps) } else { of(&Stamps::of(&self.footprint)) }
    }

    #[inline]
    fn fingerprint_under(&self, stamps: &Stamps) -> u64 {
        stamps.objects.wrapping_add(self.shape)
    }

    /// Whether the catalogs still are as they were when [`Self::fingerprint`] gave `earlier`.
    pub fn is_unchanged(&self, earlier: u64) -> bool {
        if self.stamps.is_watched && self.stamps.watch.is_quiet() {
            return true;
        }
        let stamps = Stamps::of(&self.footprint);
        (self.fingerprint_under(&stamps), stamps.resolution) == (earlier, self.stamps.resolution)
    }

    /// The recent transactions that changed what the query uses.
    pub fn recent_writers(&self) -> &[sys::TransactionId] {
        &self.stamps.recent_writers
    }

    pub(super) fn size(&self) -> usize {
        let items = self.footprint.dependencies.len() + self.footprint.relations.len() + 4 * self.columns.len();
        2 * size_of::<Self>() + 24 * items
    }
}

fn columns_of(query: Node) -> Vec<Column> {
    let column = |target: crate::pg::node::Typed<sys::TargetEntry>| {
        let value = target.expression()?;
        Some(Column { name: target.name().into(), type_id: value.expression_type(), typmod: value.expression_typmod() })
    };
    statement::visible_targets(query).filter_map(column).collect()
}
