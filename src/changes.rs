//! What has been written since a result was computed, and which entries have been invalidated.

mod clocks;
mod commits;
mod contents;
mod log;
mod pending;
mod prepared;
mod replay;
mod tracking;
mod uncommitted;
mod written;

pub use commits::Commits;
pub use contents::hash_as_seen;
pub use log::Log;
pub use pending::selects as is_invalidated_here;
pub use tracking::note_write;

use crate::analysis;
use crate::pg::server_state;
use crate::validity::{Changes, Position, Read, Reason};

/// This server's changes, as the judge asks about them.
#[derive(Clone, Copy)]
pub struct Server(Option<&'static Commits>);

impl Server {
    #[inline]
    pub fn get() -> Self {
        Self(Commits::get())
    }

    #[inline]
    fn commits(self) -> &'static Commits {
        self.0.expect("asked only where commits are reported")
    }
}

impl Changes for Server {
    #[inline]
    fn are_reported(&self) -> bool {
        self.0.is_some()
    }

    #[inline]
    fn position(&self) -> Position {
        self.0.map_or_else(|| Position(server_state::ended_transactions()), Commits::position)
    }

    #[inline]
    fn first_written(&self, reads: impl Iterator<Item = Read>, since: Position) -> Option<Reason> {
        self.commits().first_written(reads, since)
    }

    fn is_snapshot_behind(&self, reads: impl Iterator<Item = Read>) -> bool {
        self.commits().is_snapshot_behind(reads)
    }

    fn hash_rows(&self, reads: impl Iterator<Item = Read>) -> Option<u64> {
        contents::hash_now(reads)
    }

    fn unfollowed_ddl(&self) -> u32 {
        analysis::unfollowed_stamp()
    }
}
