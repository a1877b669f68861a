//! A footprint's dependencies as they stood at one moment.

use super::dependency::Dependency;
use super::footprint::Footprint;
use crate::pg::watch::Watch;

/// Their stamps, added up.
#[derive(Clone)]
pub struct Seal {
    /// Of the objects used.
    pub objects: u64,
    /// Of what could give their names another meaning.
    pub resolution: u64,
    pub is_uncommitted: bool,
    pub watch: Watch,
    /// Whether the watch covers every dependency.
    pub is_watched: bool,
}

impl Seal {
    pub fn new() -> Self {
        Self { objects: 0, resolution: 0, is_uncommitted: false, watch: Watch::begin(), is_watched: true }
    }

    /// As the catalogs stand now.
    pub fn of(footprint: &Footprint) -> Self {
        let mut seal = Self::new();
        footprint.dependencies.iter().for_each(|dependency| seal.add(*dependency));
        seal
    }

    pub fn add(&mut self, dependency: Dependency) {
        let stamp = dependency.stamp();
        let sum =
            if matches!(dependency, Dependency::Resolution(_)) { &mut self.resolution } else { &mut self.objects };
        *sum = sum.wrapping_add(stamp.value);
        self.is_uncommitted |= stamp.is_uncommitted;
        match &stamp.watch {
            Some(watch) => self.watch.include(watch),
            None => self.is_watched = false,
        }
    }

    pub fn whole(&self) -> u64 {
        self.objects.wrapping_add(self.resolution)
    }
}
