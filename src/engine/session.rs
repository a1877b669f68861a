//! What a backend knows of the extension in its database.

use std::cell::Cell;
use std::ffi::CStr;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use crate::changes::Log;
use crate::fault::Fault;
use crate::pg::catalog::{self, cache};
use crate::pg::watch::{self, Topic, Watch};
use crate::pg::{Local, Oid, clock, compat, process, xact};
use crate::policy::options::PartialOptions;
use crate::rules::Rules;
use crate::store::{Cache, Invalidation, Label, Store};

pub struct Session {
    log: Log,
    pub rules: Rules,
    pub warm_list: Oid,
    /// Whoever may execute these may read through the cache, and have results kept warm.
    reading_function: Oid,
    pub warming_function: Oid,
    cache: Cell<Option<Cache>>,
}

/// The session, or `None` while the extension is not installed, and until when that holds.
static CURRENT: Local<Option<(Option<Rc<Session>>, Watch)>> = Local::new(None);

impl Session {
    /// Takes in what other transactions have committed. A hit takes no lock, so nothing else would.
    #[inline]
    pub fn current() -> Rc<Self> {
        Self::if_installed().unwrap_or_else(|| Fault::NotInstalled.raise())
    }

    #[inline]
    pub fn if_installed() -> Option<Rc<Self>> {
        watch::receive();
        if let Some((session, _)) = CURRENT.borrow().as_ref().filter(|(_, watch)| watch.is_quiet()) {
            return session.clone();
        }
        let mut watch = Watch::begin();
        // Creating the extension creates functions.
        watch.add(Topic::Catalog(cache::PROCOID));
        let session = Self::load(&mut watch).map(Rc::new);
        *CURRENT.borrow() = Some((session.clone(), watch));
        session
    }

    #[cold]
    fn load(watch: &mut Watch) -> Option<Self> {
        let schema = catalog::extension_schema(c"pg_stampede")?;
        let find = |name: &CStr| {
            Some(catalog::find_by_name(cache::RELNAMENSP, name, schema).0).filter(|id| *id != Oid::INVALID)
        };
        let log = Log::new(find(c"cache_log")?, find(c"cache_log_xid")?)?;
        let (rules, warm_list) = (find(c"cache_rules")?, find(c"cache_warm_list")?);
        [log.table, log.index, rules, warm_list].into_iter().for_each(|id| watch.add(Topic::Relation(id)));
        Some(Self {
            log,
            rules: Rules::load(rules),
            warm_list,
            reading_function: catalog::find_function(c"cache_rows", schema)?,
            warming_function: catalog::find_function(c"cache_keep_warm", schema)?,
            cache: Cell::new(None),
        })
    }

    pub fn may_read(&self) -> bool {
        compat::may_execute(xact::user().0, self.reading_function)
    }

    /// What the rule for `key` says, if there is one.
    pub fn options_for(&self, key: &[u8]) -> PartialOptions {
        self.rules.find(key).map(|rule| rule.options).unwrap_or_default()
    }

    /// With every committed invalidation applied. `None` if there is no shared memory to be had.
    #[inline(always)]
    pub fn cache(&self) -> Option<Cache> {
        let cache = self.cache.get().or_else(|| self.attach())?;
        cache.store.follow_configuration();
        if cache.database.needs_drain() && self.log.may_have_grown(cache) {
            self.log.drain(cache);
        }
        Some(cache)
    }

    /// Takes effect for others when this transaction commits, or at once on a standby.
    pub fn invalidate(&self, selector: Label, is_soft: bool) {
        let selectors = match selector {
            Label::Relation(id) if catalog::relation(id).is_none() => Fault::NoRelation(id.to_u32()).raise(),
            // A write through a parent may have reached any of its children.
            Label::Relation(parent) => catalog::family(parent).into_iter().map(Label::Relation).collect(),
            _ => vec![selector],
        };
        if !xact::in_recovery() {
            return self.log.append(|| self.cache_or_raise(), &selectors, is_soft);
        }
        let soft_at = is_soft.then(clock::now_us);
        self.invalidate_here(
            &selectors.into_iter().map(|selector| Invalidation { selector, soft_at }).collect::<Vec<_>>(),
        );
    }

    /// Takes effect at once, and on this server only.
    pub fn invalidate_here(&self, invalidations: &[Invalidation]) {
        let Some(cache) = self.cache_or_raise() else { return };
        cache.database.last_invalidation_at.store(clock::now_us(), Relaxed);
        cache.entries().invalidate(Some(process::database()), invalidations);
    }

    /// `None` if this database has nothing cached.
    fn cache_or_raise(&self) -> Option<Cache> {
        let cache = self.cache();
        if cache.is_none() && Store::is_out_of_reach() {
            Fault::Unreachable.raise();
        }
        cache
    }

    #[cold]
    fn attach(&self) -> Option<Cache> {
        let store = Store::get()?;
        store.follow_configuration();
        let cache = Cache { store, database: store.database()? };
        // The log may be a new one.
        self.log.drain(cache);
        self.cache.set(Some(cache));
        Some(cache)
    }
}
