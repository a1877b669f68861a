//! Counting and pausing executions from inside a query, without the extension's help.

use crate::{Cluster, DATABASE, SUPERUSER, Session, wait_for};

/// A PL/pgSQL function `name()` that logs each execution, passes a gate and returns 1.
///
/// The gate is a table that the function reads, and it is closed by locking that table. To the cache
/// the function is opaque; to count runs of a transparent query, compare `gen_random_uuid()` values.
pub struct Probe {
    name: String,
    database: String,
}

impl Probe {
    pub fn install(cluster: &Cluster, name: &str) -> Self {
        Self::install_in(cluster, DATABASE, name)
    }

    pub fn install_in(cluster: &Cluster, database: &str, name: &str) -> Self {
        cluster.connect_to(database, SUPERUSER).run(&format!(
            "CREATE TABLE public.{name}_gate ();
             GRANT SELECT ON public.{name}_gate TO PUBLIC;
             CREATE FUNCTION public.{name}() RETURNS int LANGUAGE plpgsql AS $$
             BEGIN
                 RAISE LOG 'probe % ran', '{name}';
                 PERFORM FROM public.{name}_gate;
                 RETURN 1;
             END $$"
        ));
        Self { name: name.into(), database: database.into() }
    }

    /// How many executions have begun on `cluster`, which may be a standby.
    pub fn executions(&self, cluster: &Cluster) -> usize {
        cluster.count_in_log(&format!("probe {} ran", self.name))
    }

    /// Holds every execution at the gate, until the result is opened or dropped.
    pub fn close_gate(&self, cluster: &Cluster) -> ClosedGate {
        let table = format!("public.{}_gate", self.name);
        let mut holder = cluster.connect_to(&self.database, SUPERUSER);
        holder.run(&format!("BEGIN; LOCK TABLE {table}"));
        ClosedGate { holder, table }
    }
}

#[must_use]
pub struct ClosedGate {
    holder: Session,
    table: String,
}

impl ClosedGate {
    /// The process ids of the executions held here.
    pub fn arrivals(&mut self) -> Vec<i32> {
        let rows = self
            .holder
            .rows(&format!("SELECT pid FROM pg_locks WHERE relation = '{}'::regclass AND NOT granted", self.table));
        let pid_of = |row: &Vec<String>| row[0].parse().expect("a process id");
        rows.iter().map(pid_of).collect()
    }

    /// Waits until exactly `count` executions are held here, and returns their process ids.
    #[track_caller]
    pub fn wait_for_arrivals(&mut self, count: usize) -> Vec<i32> {
        wait_for(&format!("{count} executions are at the gate"), || {
            Some(self.arrivals()).filter(|pids| pids.len() == count)
        })
    }

    /// Lets the present arrivals through, and holds every later one.
    pub fn pass_arrivals(&mut self, cluster: &Cluster) {
        let database = self.holder.value("SELECT current_database()");
        let successor = cluster
            .connect_to(&database, SUPERUSER)
            .start(&format!("BEGIN; LOCK TABLE {}", self.table))
            .wait_until_blocked(&mut cluster.connect());
        self.holder.run("ROLLBACK");
        self.holder = successor.finish_and_reuse().0;
    }

    pub fn open(mut self) {
        self.holder.run("ROLLBACK");
    }
}
