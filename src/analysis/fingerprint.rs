//! A footprint's dependencies as they stood at one moment.

use super::dependency::Dependency;
use super::footprint::Footprint;
use crate::pg::sys::TransactionId;
use crate::pg::watch::Watch;

/// The stamps of some dependencies, added up.
#[derive(Clone)]
pub struct Stamps {
    /// Of the objects used.
    pub objects: u64,
    /// Of what could give their names another meaning.
    pub resolution: u64,
    pub is_uncommitted: bool,
    /// The transactions that wrote the rows, as far as a snapshot could miss them.
    pub recent_writers: Vec<TransactionId>,
    pub watch: Watch,
    /// Whether the watch covers every dependency.
    pub is_watched: bool,
}

impl Stamps {
    pub fn new() -> Self {
        let (watch, recent_writers) = (Watch::begin(), Vec::new());
        Self { objects: 0, resolution: 0, is_uncommitted: false, recent_writers, watch, is_watched: true }
    }

    /// As the catalogs stand now.
    pub fn of(footprint: &Footprint) -> Self {
        let mut stamps = Self::new();
        footprint.dependencies.iter().for_each(|dependency| stamps.add(*dependency));
        stamps
    }

    pub fn add(&mut self, dependency: Dependency) {
        let stamp = dependency.stamp();
        let sum =
            if matches!(dependency, Dependency::Resolution(_)) { &mut self.resolution } else { &mut self.objects };
        *sum = sum.wrapping_add(stamp.value);
        self.is_uncommitted |= stamp.is_uncommitted;
        self.recent_writers
            .extend(stamp.recent_writers.iter().filter(|writer| crate::pg::snapshot::is_recent(**writer)));
        match &stamp.watch {
            Some(watch) => self.watch.include(watch),
            None => self.is_watched = false,
        }
    }

    pub fn whole(&self) -> u64 {
        self.objects.wrapping_add(self.resolution)
    }
}
