//! A request as it stands at one moment: its options, its query's analysis and its entry's name.

use std::rc::Rc;

use super::nesting;
use super::report::{self, LastCall, Status};
use super::session::Session;
use crate::analysis::{self, Analysis, Analyzed, Footprint, Params};
use crate::changes::{self, Commits, Server};
use crate::config;
use crate::fault::Fault;
use crate::pg::{Error, Oid, catalog, datum, dsa, lock, snapshot, sys, xact};
use crate::policy::options::Options;
use crate::request::Request;
use crate::store::{Cache, Label, Name, Store};
use crate::validity::{self, Isolation, Reader, Reason};

/// A longer name is replaced by its cryptographic hash.
const NAME_BYTES: usize = 2048;
/// The views show this much of a query.
const SHOWN_QUERY_BYTES: usize = 4096;
/// An entry keeps earlier callers' tags while it has no more than this many.
const SHARED_TAG_LIMIT: usize = 64;

/// The first byte of a name.
const RESULT: u8 = b'r';
const FAILURE: u8 = b'f';

pub struct Call<'a> {
    pub request: &'a Request<'a>,
    pub began_at: i64,
    pub options: Options,
    pub analysis: Rc<Analysis>,
    /// As the types that the query takes.
    pub params: Params,
    pub cache: Option<Cache>,
    pub fingerprint: Option<u64>,
    digest: [u8; 16],
    is_enabled_by_rule: bool,
}

/// Where a call's result belongs.
pub struct Target {
    pub cache: Cache,
    pub name: Name,
}

impl Target {
    /// The last failure is stored under its own name, so that it never replaces the result.
    pub fn failure_name(&self) -> Name {
        failure_name(self.cache.store, &self.name.bytes)
    }
}

pub fn failure_name(store: &Store, result_name: &[u8]) -> Name {
    let mut name = Name { hash: 0, bytes: result_name.into() };
    name.bytes[0] = FAILURE;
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
    for param in &params.values {
        analysis::append_field(&mut name.bytes, param.image());
    }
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
    /// Raises for a request that is not valid. Returns the errors that preparing the query gives.
    #[inline(always)]
    pub fn new(request: &'a Request<'a>, began_at: i64, may_wait: bool) -> Result<Self, Error> {
        request.validate().unwrap_or_else(|fault| fault.raise());
        let session = Session::current();
        let rule = session.rules.find(request.key);
        let options = match rule {
            Some(rule) => request.options.or(&rule.options).resolve(),
            None => request.options.resolve(),
        };
        let is_enabled_by_rule = rule.is_none_or(|rule| rule.enabled);
        let options = options.or((!is_enabled_by_rule).then(Options::default));
        let options = nesting::constrain(options.unwrap_or_else(|| Fault::NoTtl(request.key.into()).raise()));
        if options.invalidate_on_write && Commits::get().is_none() {
            Fault::NotPreloaded("invalidate_on_write").raise();
        }
        let cache = if dsa::has_lost_segment() { None } else { session.cache() };
        // An entry for this very text shows what its analysis came to.
        let is_proven = |Analyzed { analysis, digest }: &Analyzed| {
            let metadata = cache.and_then(|cache| {
                let mut name = Name::default();
                write_name(&mut name, cache.store, request, digest, analysis, &request.params);
                cache.entries().metadata(&name)
            });
            metadata.is_some_and(|metadata| {
                (Some(metadata.basis.fingerprint), metadata.resolution)
                    == (analysis.fingerprint(), analysis.resolution())
            })
        };
        let Analyzed { analysis, digest } =
            analysis::analyze(request.query, request.parsed.as_ref(), &request.params, may_wait, is_proven)?;
        if let Some(fault) = analysis.side_effect.as_ref().filter(|_| request.parsed.is_none()) {
            return Err(fault.clone().into_error());
        }
        if nesting::is_nested() {
            nesting::with_observer(|observer| observer.absorb(&analysis.footprint));
        }
        let params = request.params.convert(&analysis.param_types);
        Ok(Self {
            request,
            began_at,
            options,
            fingerprint: analysis.fingerprint(),
            analysis,
            params,
            cache,
            digest,
            is_enabled_by_rule,
        })
    }

    #[inline(always)]
    pub fn name(&self, target: &mut Target) {
        write_name(&mut target.name, target.cache.store, self.request, &self.digest, &self.analysis, &self.params);
    }

    /// The call as the judge sees it, once [`Self::nameless_target`] has found no obstacle.
    #[inline(always)]
    pub fn reader(&self) -> Reader<'_> {
        let traits = self.analysis.footprint.traits;
        Reader {
            options: &self.options,
            began_at: self.began_at,
            isolation: isolation(),
            traits,
            obstacle: None,
            has_temporary_schema: has_temporary_schema(),
            fingerprint: self.fingerprint,
            inputs: None,
            wants_other_tags: false,
            is_refresh_due: false,
        }
    }

    /// An error says why the call must not use the cache. [`Self::name`] completes the target.
    #[inline(always)]
    pub fn nameless_target(&self) -> Result<Target, Reason> {
        let obstacle = match () {
            () if !config::enabled() => Some(Reason::Disabled),
            () if !self.is_enabled_by_rule => Some(Reason::DisabledByRule),
            () if self.options.ttl_us == 0 => Some(Reason::ZeroTtl),
            () if xact::user().1 & sys::SECURITY_NOFORCE_RLS as i32 != 0 => Some(Reason::ForeignKeyCheck),
            () => find_obstacle(&self.analysis.footprint, self.analysis.recent_writers(), self.own_labels()),
        };
        validity::check_shareable(None, &Reader { obstacle, ..self.reader() }, &Server::get())?;
        self.fingerprint.ok_or(Reason::OwnSchemaChange)?;
        Ok(Target { cache: self.cache.ok_or(Reason::NoRoom)?, name: Name::default() })
    }

    #[inline]
    pub fn is_scoped(&self) -> bool {
        self.request.scope.is_some()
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
        let relations = self.analysis.footprint.relation_ids().map(Label::Relation);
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
            cache.count(status.counter(), 1);
        }
        report::record(Some(LastCall { status, reason, age_us: (self.began_at - as_of).max(0) }));
    }
}

#[inline]
fn isolation() -> Isolation {
    match xact::isolation_level() {
        sys::XACT_SERIALIZABLE => Isolation::Serializable,
        sys::XACT_REPEATABLE_READ => Isolation::RepeatableRead,
        _ => Isolation::ReadCommitted,
    }
}

/// Whether the transaction keeps one snapshot.
#[inline]
pub fn has_own_snapshot() -> bool {
    isolation() != Isolation::ReadCommitted
}

#[inline]
fn has_temporary_schema() -> bool {
    catalog::temporary_schema() != Oid::INVALID
}

/// What this connection has done that sets it apart from others, for a result with this footprint and
/// these labels. `recent_writers` have changed the objects in the footprint.
#[inline]
pub fn find_obstacle<'a>(
    footprint: &Footprint,
    recent_writers: &[sys::TransactionId],
    labels: impl Iterator<Item = Label<'a>>,
) -> Option<Reason> {
    let relations = || footprint.relation_ids();
    match footprint.stateful_function {
        Some(function) => Some(Reason::Stateful(function.to_u32())),
        // TRUNCATE and the like ignore snapshots.
        None if isolation() == Isolation::RepeatableRead
            && (snapshot::is_from_the_past() || recent_writers.iter().copied().any(snapshot::misses)) =>
        {
            Some(Reason::OlderSnapshot)
        }
        None if !xact::has_id() && !footprint.traits.may_see_unmarked_writes() => None,
        None if relations().any(lock::may_have_written) => Some(Reason::OwnWrite),
        None => changes::is_invalidated_here(labels.chain(relations().map(Label::Relation)))
            .then_some(Reason::OwnInvalidation),
    }
}

/// Whether this transaction could have something that others must not see or cannot share.
pub fn may_be_personal() -> bool {
    xact::has_id() || has_temporary_schema() || has_own_snapshot()
}
