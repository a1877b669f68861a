//! A request as it stands at one moment: its options, its query's analysis and its entry's name.

use std::rc::Rc;

use super::report::{self, LastCall, Reason, Status};
use super::request::Request;
use super::session::Session;
use super::{nesting, pending};
use crate::analysis::{self, Analysis, Analyzed, Footprint, Params, Traits};
use crate::config;
use crate::fault::Fault;
use crate::pg::{Error, catalog, datum, lock, sys, xact};
use crate::policy::options::Options;
use crate::store::{Cache, Label, Name, Store, Writes};

/// A longer name is replaced by its cryptographic hash.
const NAME_BYTES: usize = 2048;
/// The views show this much of a query.
const SHOWN_QUERY_BYTES: usize = 4096;
/// An entry keeps earlier callers' tags while it has no more than this many.
const SHARED_TAG_LIMIT: usize = 64;

/// The first byte of a name.
const RESULT: u8 = b'r';
const SETBACK: u8 = b's';

pub struct Call<'a> {
    pub request: &'a Request<'a>,
    pub began_at: i64,
    pub options: Options,
    pub analysis: Rc<Analysis>,
    /// As the types that the query takes.
    pub params: Params,
    pub cache: Option<Cache>,
    digest: [u8; 16],
    is_enabled_by_rule: bool,
}

/// Where a call's result belongs.
pub struct Target {
    pub cache: Cache,
    pub name: Name,
    pub fingerprint: u64,
}

impl Target {
    /// Beside the result, and so never in its way, lies what went wrong with the last computation.
    pub fn setback_name(&self) -> Name {
        setback_name(self.cache.store, &self.name.bytes)
    }
}

pub fn setback_name(store: &Store, result_name: &[u8]) -> Name {
    let mut name = Name { hash: 0, bytes: result_name.into() };
    name.bytes[0] = SETBACK;
    seal(store, &mut name);
    name
}

/// Writes in place, since moving bytes that have just been written stalls the processor.
#[inline(always)]
fn write_name(name: &mut Name, store: &Store, request: &Request, digest: &[u8], analysis: &Analysis, params: &Params) {
    let Footprint { settings, traits, .. } = &analysis.footprint;
    name.bytes.push(RESULT);
    name.bytes.extend_from_slice(digest);
    analysis::append_field(&mut name.bytes, Some(request.key));
    analysis::append_field(&mut name.bytes, request.scope);
    params.values.iter().for_each(|param| analysis::append_field(&mut name.bytes, param.image.as_deref()));
    analysis::append_settings(&mut name.bytes, settings, *traits, request.scope.is_some());
    seal(store, name);
}

/// Completes a name after its bytes have changed.
#[inline]
pub fn seal(store: &Store, name: &mut Name) {
    if name.bytes.len() > NAME_BYTES {
        let digest = blake3::hash(&name.bytes);
        name.bytes.truncate(1);
        name.bytes.extend_from_slice(digest.as_bytes());
    }
    name.hash = store.hash(&name.bytes);
}

impl<'a> Call<'a> {
    /// Raises for bad options. Returns the errors that preparing the query gives.
    #[inline(always)]
    pub fn new(request: &'a Request<'a>, began_at: i64, may_wait: bool) -> Result<Self, Error> {
        let session = Session::current();
        let rule = session.rules.find(request.key);
        let options = match rule {
            Some(rule) => request.choices.or(&rule.choices).resolve(),
            None => request.choices.resolve(),
        };
        let is_enabled_by_rule = rule.is_none_or(|rule| rule.enabled);
        let options = options.or((!is_enabled_by_rule).then(Options::default));
        let options = nesting::constrain(options.unwrap_or_else(|| Fault::NoTtl(request.key.into()).raise()));
        if options.invalidate_on_write && Writes::get().is_none() {
            Fault::NotPreloaded("invalidate_on_write").raise();
        }
        let cache = session.cache();
        // An entry for this very text shows what its analysis came to.
        let is_proven = |Analyzed { analysis, digest }: &Analyzed| {
            let facts = cache.and_then(|Cache { store, .. }| {
                let mut name = Name::default();
                write_name(&mut name, store, request, digest, analysis, &request.params);
                store.facts(&name)
            });
            facts.is_some_and(|facts| {
                (Some(facts.fingerprint), facts.resolution) == (analysis.fingerprint(), analysis.resolution())
            })
        };
        let Analyzed { analysis, digest } =
            analysis::analyze(request.query, request.parsed.as_ref(), &request.params, may_wait, is_proven)?;
        if let Some(fault) = analysis.side_effect.as_ref().filter(|_| request.parsed.is_none()) {
            return Err(fault.clone().into_error());
        }
        if nesting::is_nested() {
            nesting::pass_footprint_outward(&analysis.footprint);
        }
        let params = request.params.convert(&analysis.param_types);
        Ok(Self { request, began_at, options, analysis, params, cache, digest, is_enabled_by_rule })
    }

    #[inline(always)]
    pub fn name(&self, target: &mut Target) {
        write_name(&mut target.name, target.cache.store, self.request, &self.digest, &self.analysis, &self.params);
    }

    /// Or why the call must not use the cache. [`Self::name`] completes it.
    #[inline(always)]
    pub fn nameless_target(&self) -> Result<Target, Reason> {
        let footprint = &self.analysis.footprint;
        match () {
            () if self.analysis.side_effect.is_some() => return Err(Reason::SideEffect),
            () if !config::enabled() => return Err(Reason::Disabled),
            () if !self.is_enabled_by_rule => return Err(Reason::DisabledByRule),
            () if self.options.ttl_us == 0 => return Err(Reason::ZeroTtl),
            () if xact::has_fixed_snapshot() => return Err(Reason::Isolation),
            () if xact::user().1 & sys::SECURITY_NOFORCE_RLS as i32 != 0 => return Err(Reason::ForeignKeyCheck),
            () => check_shareable(footprint, self.own_labels())?,
        }
        let fingerprint = self.analysis.fingerprint().ok_or(Reason::OwnSchemaChange)?;
        let cache = self.cache.ok_or(Reason::NoRoom)?;
        Ok(Target { cache, name: Name::default(), fingerprint })
    }

    #[inline]
    pub fn is_scoped(&self) -> bool {
        self.request.scope.is_some()
    }

    /// Its query's, and those of what its opaque functions were seen to use.
    #[inline]
    pub fn traits_with(&self, observed: Option<&Footprint>) -> Traits {
        self.analysis.footprint.traits | observed.map_or(Traits::empty(), |seen| seen.traits)
    }

    /// The key first.
    #[inline]
    pub fn own_labels(&self) -> impl Iterator<Item = Label<'_>> + Clone {
        [Label::Key(self.request.key)].into_iter().chain(self.request.tags.iter().map(|tag| Label::Tag(tag)))
    }

    /// The labels that a computation starts with. It keeps the tags of the entry that it replaces,
    /// so that callers who tag differently do not keep replacing one another's.
    pub fn labels<'b>(&'b self, replaced: impl Iterator<Item = Label<'b>>) -> Vec<u8> {
        let mut labels: Vec<Label> = Vec::new();
        let own_count = self.own_labels().count();
        let inherited =
            replaced.filter(|label| matches!(label, Label::Tag(_))).take(SHARED_TAG_LIMIT.saturating_sub(own_count));
        for label in self.own_labels().chain(inherited) {
            if !labels.contains(&label) {
                labels.push(label);
            }
        }
        let relations = self.analysis.footprint.relations.iter().map(|id| Label::Relation(*id));
        let mut encoded = Vec::new();
        labels.into_iter().chain(relations).for_each(|label| label.append_to(&mut encoded));
        encoded
    }

    pub fn shown_query(&self) -> &'a [u8] {
        datum::clip(self.request.query, SHOWN_QUERY_BYTES)
    }

    /// Notes how the call ended, with a result whose age counts from `as_of`.
    #[inline]
    pub fn report(&self, status: Status, reason: Option<Reason>, as_of: i64) {
        if let Some(cache) = self.cache {
            cache.database.count(status.counter(), 1);
        }
        report::record(Some(LastCall { status, reason, age_us: (self.began_at - as_of).max(0) }));
    }
}

/// Whether a result with this footprint and these labels can pass between this transaction and others.
#[inline]
pub fn check_shareable<'a>(footprint: &Footprint, labels: impl Iterator<Item = Label<'a>>) -> Result<(), Reason> {
    let traits = footprint.traits;
    if let Some(function) = footprint.stateful_function {
        return Err(Reason::Stateful(function));
    }
    // A write to a foreign table or a sequence need not assign a transaction id.
    let may_have_written = xact::has_id() || traits.contains(Traits::UNTRACKED);
    let has_temporary_schema = || catalog::temporary_schema() != crate::pg::Oid::INVALID;
    let relations = || footprint.relations.iter().copied();
    match () {
        () if traits.contains(Traits::TEMPORARY) => Err(Reason::Temporary),
        () if traits.contains(Traits::OBJECT_NAMES) && has_temporary_schema() => Err(Reason::Temporary),
        () if traits.contains(Traits::CONNECTION) => Err(Reason::Connection),
        () if traits.contains(Traits::LOOKUP) => Err(Reason::Lookup),
        () if !may_have_written => Ok(()),
        () if relations().any(lock::may_have_written) => Err(Reason::OwnWrite),
        () if pending::selects(labels.chain(relations().map(Label::Relation))) => Err(Reason::OwnInvalidation),
        () => Ok(()),
    }
}

/// Whether this transaction could have something that others must not see or cannot share.
pub fn may_be_personal() -> bool {
    xact::has_id() || catalog::temporary_schema() != crate::pg::Oid::INVALID
}
