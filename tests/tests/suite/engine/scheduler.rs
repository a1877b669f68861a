//! Moves real backends through a miss one step at a time, and checks each step against a model.
//!
//! With `pg_stampede.debug_steps` on, a backend stops at its n-th step until the advisory lock
//! `(its pid, n)` is released. Every action returns only once all backends have stopped, gone to
//! sleep behind a leader or answered, so the same actions always give the same events.

use stampede_tests::{Answer, Call, Cluster, Pending, SUPERUSER, Session, wait_for};

use crate::fixtures::*;

/// The first key's query names its table. The second's is only seen to read one as it runs.
pub const KEYS: usize = 2;

/// A call that has waited this often for nothing may compute beside the leader.
const WAITS_BEFORE_GOING_ALONE: usize = 3;
/// Without new faults or writes, far more rounds than any call needs.
const ROUND_LIMIT: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Missed,
    Joined,
    Locked,
    Claimed,
    Started,
    Computed,
    Reserved,
    Published,
}

impl Step {
    pub const OF_A_LEADER: [Self; 7] =
        [Self::Missed, Self::Locked, Self::Claimed, Self::Started, Self::Computed, Self::Reserved, Self::Published];

    fn parse(name: &str) -> Option<Self> {
        Self::OF_A_LEADER.into_iter().chain([Self::Joined]).find(|step| format!("{step:?}").eq_ignore_ascii_case(name))
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Cancel,
    Terminate,
}

#[derive(Clone, Copy, Debug)]
pub enum Selector {
    Key,
    Prefix,
    Tag,
    Relation,
}

impl Selector {
    pub const ALL: [Self; 4] = [Self::Key, Self::Prefix, Self::Tag, Self::Relation];
}

struct Backend {
    pid: i32,
    /// The number of the step whose lock the scheduler holds.
    gate: i32,
    /// `None` during a call.
    session: Option<Session>,
    call: Option<Progress>,
}

struct Progress {
    pending: Pending<Answer>,
    key: usize,
    /// The version that had committed when the call began.
    oldest_allowed: usize,
    /// `None` while it sleeps.
    step: Option<Step>,
    is_leading: bool,
    /// It has joined a leader that is still there.
    is_waiting: bool,
    waits: usize,
    /// Nothing since it took the lock excuses its result from being kept.
    must_be_kept: bool,
}

#[derive(Default)]
struct Entry {
    committed_versions: Vec<usize>,
    must_be_stored: bool,
}

pub struct Scheduler<'a> {
    cluster: &'a Cluster,
    control: Session,
    writer: Session,
    backends: Vec<Backend>,
    entries: [Entry; KEYS],
    /// Counts writes that were rolled back too, so that no version is used twice.
    last_version: usize,
    key_being_written: Option<usize>,
    computations: usize,
    title: String,
    events: Vec<String>,
}

impl<'a> Scheduler<'a> {
    pub fn new(cluster: &'a Cluster, backends: usize) -> Self {
        let setup = "CREATE TABLE item_0 AS SELECT 0 AS version;
                     CREATE TABLE item_1 AS TABLE item_0;
                     CREATE FUNCTION read_item_1() RETURNS int LANGUAGE plpgsql
                         AS 'BEGIN RETURN (TABLE item_1); END'";
        let mut this = Self {
            cluster,
            control: connect_after(cluster, SUPERUSER, setup),
            writer: cluster.connect(),
            backends: Vec::new(),
            entries: Default::default(),
            last_version: 0,
            key_being_written: None,
            computations: 0,
            title: String::new(),
            events: Vec::new(),
        };
        this.backends = (0..backends).map(|_| this.connect()).collect();
        this
    }

    fn connect(&mut self) -> Backend {
        let session = connect_after(self.cluster, SUPERUSER, "LOAD 'pg_stampede'; SET pg_stampede.debug_steps = on");
        self.control.run(&format!("SELECT pg_advisory_lock({}, 0)", session.pid()));
        Backend { pid: session.pid(), gate: 0, session: Some(session), call: None }
    }

    /// Starts afresh. A failure prints `title` after the events that led to it.
    pub fn reset(&mut self, title: &str) {
        self.writer.run("UPDATE item_0 SET version = 0; UPDATE item_1 SET version = 0");
        self.writer.run("SELECT cache_clear()");
        self.entries = [(); KEYS].map(|()| Entry { committed_versions: vec![0], must_be_stored: false });
        (self.title, self.events, self.last_version) = (title.into(), Vec::new(), 0);
    }

    pub fn is_idle(&self, backend: usize) -> bool {
        self.backends[backend].call.is_none()
    }

    pub fn is_writing(&self) -> bool {
        self.key_being_written.is_some()
    }

    /// The step that the backend has stopped at.
    pub fn step_of(&self, backend: usize) -> Option<Step> {
        self.backends[backend].call.as_ref()?.step
    }

    pub fn computations(&self) -> usize {
        self.computations
    }

    fn progress(&mut self, backend: usize) -> &mut Progress {
        self.backends[backend].call.as_mut().expect("a call in progress")
    }

    fn calls_for(&mut self, key: usize) -> impl Iterator<Item = &mut Progress> {
        self.backends.iter_mut().filter_map(|backend| backend.call.as_mut()).filter(move |call| call.key == key)
    }

    pub fn begin_write(&mut self, key: usize, selector: Selector) {
        self.last_version += 1;
        self.events.push(format!("version {} of key {key} is written, with its {selector:?}", self.last_version));
        self.writer.run(&format!("BEGIN; UPDATE item_{key} SET version = {}", self.last_version));
        self.writer.invalidate(&format!("{selector:?} => 'item_{key}'"));
        self.key_being_written = Some(key);
    }

    pub fn end_write(&mut self, commits: bool) {
        let key = self.key_being_written.take().expect("a write in progress");
        let end = if commits { "COMMIT" } else { "ROLLBACK" };
        self.events.push(end.into());
        self.writer.run(end);
        if commits {
            self.entries[key].committed_versions.push(self.last_version);
            self.excuse_from_keeping(key);
        }
    }

    pub fn clear(&mut self) {
        self.events.push("the cache is cleared".into());
        self.control.run("SELECT cache_clear()");
        (0..KEYS).for_each(|key| self.excuse_from_keeping(key));
    }

    fn excuse_from_keeping(&mut self, key: usize) {
        self.entries[key].must_be_stored = false;
        self.calls_for(key).for_each(|call| call.must_be_kept = false);
    }

    pub fn begin_call(&mut self, backend: usize, key: usize) {
        self.events.push(format!("{backend} asks for key {key}"));
        let query = ["TABLE item_0", "SELECT read_item_1() AS version"][key];
        let call = Call::new(&format!("item_{key}"), query).with(&format!("tags => '{{item_{key}}}'"));
        let statement = format!("SELECT {} -> 0 -> 'version'", call.expression());
        let session = self.backends[backend].session.take().expect("an idle backend");
        self.backends[backend].call = Some(Progress {
            pending: Pending::spawn(session, move |session| session.try_answer(&statement)),
            key,
            oldest_allowed: *self.entries[key].committed_versions.last().expect("a version"),
            step: None,
            is_leading: false,
            is_waiting: false,
            waits: 0,
            must_be_kept: false,
        });
        self.settle(backend);
        assert!(self.is_idle(backend) || !self.entries[key].must_be_stored, "a valid entry was not served");
    }

    pub fn advance(&mut self, backend: usize) {
        self.progress(backend).step.take().expect("a backend that has stopped");
        self.move_gate(backend);
        self.settle(backend);
    }

    fn move_gate(&mut self, backend: usize) {
        let Backend { pid, gate, .. } = &mut self.backends[backend];
        self.control.run(&format!("SELECT pg_advisory_lock({pid}, {gate} + 1), pg_advisory_unlock({pid}, {gate})"));
        *gate += 1;
    }

    pub fn fail(&mut self, backend: usize, fault: Fault) {
        self.events.push(format!("{backend} meets {fault:?}"));
        let Backend { pid, gate, .. } = self.backends[backend];
        let call = self.backends[backend].call.take().expect("a call in progress");
        match fault {
            Fault::Cancel => {
                self.control.cancel_backend(pid);
                let (session, result) = call.pending.join();
                assert_eq!(result.expect_err("a cancelled call").sqlstate(), QUERY_CANCELED);
                self.backends[backend].session = Some(session);
                if call.step.is_some() {
                    self.move_gate(backend);
                }
            }
            Fault::Terminate => {
                self.control.terminate_backend(pid);
                call.pending.join().1.expect_err("a terminated call");
                self.control.wait_until(&format!("SELECT count(*) = 0 FROM pg_stat_activity WHERE pid = {pid}"));
                self.control.run(&format!("SELECT pg_advisory_unlock({pid}, {gate})"));
                self.backends[backend] = self.connect();
            }
        }
        if call.is_leading {
            self.dismiss_waiters(call.key);
        }
    }

    /// Waits until the backend stops, sleeps or answers.
    fn settle(&mut self, backend: usize) {
        let Backend { pid, gate, call, .. } = &self.backends[backend];
        let call = call.as_ref().expect("a call in progress");
        if call.is_waiting {
            let is_asleep = format!("SELECT wait_event_type = 'Extension' FROM pg_stat_activity WHERE pid = {pid}");
            self.control.wait_until(&is_asleep);
            return self.events.push(format!("{backend} sleeps"));
        }
        // The name is read after the lock, since it is set before.
        let name_of_step = format!(
            "SELECT (SELECT application_name FROM pg_stat_get_activity(lock.pid)) FROM pg_locks lock
             WHERE pid = {pid} AND locktype = 'advisory' AND objid = {gate} AND NOT granted"
        );
        let step = wait_for(&format!("{backend} stops or answers"), || match call.pending.is_finished() {
            true => Some(None),
            false => Step::parse(&self.control.value(&name_of_step)).map(Some),
        });
        let (key, was_leading) = (call.key, call.is_leading);
        match step {
            Some(step) => self.check_step(backend, step),
            None => self.check_answer(backend),
        }
        if was_leading && step.is_none_or(|step| step == Step::Missed) {
            self.dismiss_waiters(key);
        }
    }

    /// Every sleeper must wake by itself when its leader's flight ends.
    fn dismiss_waiters(&mut self, key: usize) {
        for backend in 0..self.backends.len() {
            if let Some(call) = self.backends[backend].call.as_mut().filter(|call| call.key == key) {
                (call.is_waiting, call.is_leading) = (false, false);
                if call.step.is_none() {
                    self.settle(backend);
                }
            }
        }
    }

    fn check_step(&mut self, backend: usize, step: Step) {
        self.events.push(format!("{backend} is at {step:?}"));
        let key = self.progress(backend).key;
        let has_leader = self.calls_for(key).any(|call| call.is_leading);
        let must_be_stored = self.entries[key].must_be_stored;
        self.computations += usize::from(step == Step::Started);
        let call = self.progress(backend);
        call.step = Some(step);
        match step {
            Step::Locked => {
                assert!(!has_leader, "two backends lead one entry");
                (call.is_leading, call.must_be_kept) = (true, true);
            }
            Step::Joined => {
                assert!(has_leader, "a backend waits for nobody");
                (call.is_waiting, call.waits) = (true, call.waits + 1);
            }
            Step::Started | Step::Published if !call.is_leading => {
                assert!(call.waits >= WAITS_BEFORE_GOING_ALONE, "a backend computes without the lock");
                self.excuse_from_keeping(key);
            }
            Step::Started => assert!(!must_be_stored, "a valid entry is computed again"),
            Step::Published => self.entries[key].must_be_stored = call.must_be_kept,
            Step::Missed | Step::Claimed | Step::Computed | Step::Reserved => {}
        }
    }

    fn check_answer(&mut self, backend: usize) {
        let call = self.backends[backend].call.take().expect("a call in progress");
        let (session, answer) = call.pending.finish_and_reuse();
        self.backends[backend].session = Some(session);
        self.events.push(format!("{backend} gets version {} as {:?}", answer.value, answer.status));
        let version = answer.value.parse().expect("a version");
        assert!(self.entries[call.key].committed_versions.contains(&version), "an uncommitted value was served");
        assert!(version >= call.oldest_allowed, "an invalidated value was served");
    }

    /// Lets every call end, reads what they left, checks for leaks and returns the events.
    pub fn finish(&mut self) -> Vec<String> {
        if self.is_writing() {
            self.end_write(true);
        }
        let keys_in_use: Vec<_> = (0..KEYS).filter(|key| self.calls_for(*key).next().is_some()).collect();
        self.end_calls();
        for key in keys_in_use {
            self.begin_call(0, key);
            self.end_calls();
        }
        let leftovers = "SELECT (SELECT count(*) FROM cache_activity), count(*) FROM pg_locks
                         WHERE locktype = 'advisory' AND pid <> pg_backend_pid()";
        assert_eq!(self.control.value(leftovers), "0|0", "flights and locks");
        assert_store_is_sound(&mut self.control);
        self.events.clone()
    }

    fn end_calls(&mut self) {
        for _ in 0..ROUND_LIMIT {
            for backend in 0..self.backends.len() {
                if self.step_of(backend).is_some() {
                    self.advance(backend);
                }
            }
        }
        assert!(self.backends.iter().all(|backend| backend.call.is_none()), "a call never ends");
    }
}

impl Drop for Scheduler<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("---- events ----\n{}\n---- {} ----", self.events.join("\n"), self.title);
        }
    }
}
