//! What happened to the reads of one trial, judged in the same way for every strategy.

/// Times are the server's, in seconds since the epoch.
#[derive(Clone, Copy)]
pub struct Span {
    pub began: f64,
    pub ended: f64,
}

pub struct Load {
    pub span: Span,
    pub failed: bool,
}

pub struct Read {
    pub span: Span,
    /// When the load that it got began. `None` for an error.
    pub value: Option<f64>,
}

pub struct Trial {
    /// When the fill or the cold start began.
    pub origin: f64,
    /// Without the fill.
    pub loads: Vec<Load>,
    pub reads: Vec<Read>,
}

impl Trial {
    /// The reads that ran a load or waited for one: it ended while they were under way, and gave
    /// them its value or failed. No threshold on latency is involved.
    pub fn waits(&self) -> Vec<Span> {
        let was_held_by = |read: &Read, load: &Load| {
            (read.span.began..=read.span.ended).contains(&load.span.ended)
                && (read.value == Some(load.span.began) || load.failed)
        };
        let waited = self.reads.iter().filter(|read| self.loads.iter().any(|load| was_held_by(read, load)));
        waited.map(|read| read.span).collect()
    }

    pub fn errors(&self) -> Vec<Span> {
        self.reads.iter().filter(|read| read.value.is_none()).map(|read| read.span).collect()
    }

    pub fn load_spans(&self) -> Vec<Span> {
        self.loads.iter().map(|load| load.span).collect()
    }

    pub fn most_loads_at_once(&self) -> usize {
        concurrency(&self.load_spans()).into_iter().map(|(_, count)| count).max().unwrap_or(0)
    }

    /// The greatest time from the start of a load to the start of a read that got its value.
    pub fn oldest_served(&self) -> f64 {
        self.reads.iter().filter_map(|read| Some(read.span.began - read.value?)).fold(0.0, f64::max)
    }

    pub fn longest_read(&self) -> f64 {
        self.reads.iter().map(|read| read.span.ended - read.span.began).fold(0.0, f64::max)
    }

    pub fn duration(&self) -> f64 {
        self.reads.iter().map(|read| read.span.ended - self.origin).fold(0.0, f64::max)
    }
}

/// Each moment at which the number of spans in progress changes, with the new number.
pub fn concurrency(spans: &[Span]) -> Vec<(f64, usize)> {
    let mut changes: Vec<_> = spans.iter().flat_map(|span| [(span.began, 1), (span.ended, -1)]).collect();
    changes.sort_by(|a, b| a.0.total_cmp(&b.0));
    let apply = |count: &mut usize, (at, change): (f64, isize)| {
        *count = count.saturating_add_signed(change);
        Some((at, *count))
    };
    changes.into_iter().scan(0, apply).collect()
}
