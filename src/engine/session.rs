//! What a backend knows of the extension in its database.

use std::cell::{Cell, RefCell};
use std::ffi::CStr;
use std::rc::Rc;

use super::log::Log;
use super::rules::Rules;
use crate::fault::Fault;
use crate::pg::catalog::{self, cache};
use crate::pg::watch::{self, Topic, Watch};
use crate::pg::{Local, Oid};
use crate::store::{Database, Store};

/// Shared memory, with every committed invalidation of this database applied.
#[derive(Clone, Copy)]
pub struct Cache {
    pub store: &'static Store,
    pub database: &'static Database,
}

pub struct Session {
    pub(super) log: Log,
    pub(super) rules: Rules,
    pub(super) warm_list: Oid,
    /// Whoever may execute these may read through the cache, and have results kept warm.
    pub(super) reading_function: Oid,
    pub(super) warming_function: Oid,
    watch: Watch,
    cache: Cell<Option<Cache>>,
    /// Quiet while the log has nothing new.
    bell: RefCell<Option<Watch>>,
}

static CURRENT: Local<Option<Rc<Session>>> = Local::new(None);

impl Session {
    /// Takes in what other transactions have committed. A hit takes no lock, so nothing else would.
    #[inline]
    pub fn current() -> Rc<Self> {
        Self::if_installed().unwrap_or_else(|| Fault::NotInstalled.raise())
    }

    #[inline]
    pub fn if_installed() -> Option<Rc<Self>> {
        watch::receive();
        if let Some(session) = CURRENT.borrow().as_ref().filter(|session| session.watch.is_quiet()) {
            return Some(session.clone());
        }
        let session = Self::load().map(Rc::new);
        CURRENT.borrow().clone_from(&session);
        session
    }

    #[cold]
    fn load() -> Option<Self> {
        let mut watch = Watch::begin();
        let schema = catalog::extension_schema(c"pg_stampede")?;
        let find = |name: &CStr| {
            Some(catalog::find_by_name(cache::RELNAMENSP, name, schema).0).filter(|id| *id != Oid::INVALID)
        };
        let log = Log { table: find(c"cache_log")?, index: find(c"cache_log_xid")?, bell: find(c"cache_log_bell")? };
        let (rules, warm_list) = (find(c"cache_rules")?, find(c"cache_warm_list")?);
        [log.table, log.index, rules, warm_list].into_iter().for_each(|id| watch.add(Topic::Relation(id)));
        Some(Self {
            log,
            rules: Rules::load(rules),
            warm_list,
            reading_function: catalog::find_function(c"cache_rows", schema)?,
            warming_function: catalog::find_function(c"cache_keep_warm", schema)?,
            watch,
            cache: Cell::new(None),
            bell: RefCell::new(None),
        })
    }

    /// `None` if there is no shared memory to be had.
    #[inline]
    pub fn cache(&self) -> Option<Cache> {
        let cache = self.cache.get().or_else(|| self.attach())?;
        cache.store.follow_configuration();
        if !self.bell.borrow().as_ref().is_some_and(Watch::is_quiet) {
            let mut bell = Watch::begin();
            bell.add(Topic::Relation(self.log.bell));
            self.log.drain(cache);
            self.bell.replace(Some(bell));
        }
        Some(cache)
    }

    #[cold]
    fn attach(&self) -> Option<Cache> {
        let store = Store::get()?;
        store.follow_configuration();
        self.cache.set(store.database().map(|database| Cache { store, database }));
        self.cache.get()
    }
}
