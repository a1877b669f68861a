//! What a case measured, and whether that meets its goal.

pub struct Outcome {
    pub name: &'static str,
    pub summary: &'static str,
    pub rows: Vec<Row>,
}

#[derive(Clone, Copy)]
pub enum Unit {
    Seconds,
    /// Sampled as seconds per operation, so that in every comparison less is better.
    Throughput,
    Bytes,
    Share,
    Count,
}

impl Unit {
    pub fn format(self, value: f64) -> String {
        let scaled = |value: f64, scales: &[(f64, &str)]| {
            let (scale, suffix) = scales.iter().rfind(|(scale, _)| value.abs() >= *scale).unwrap_or(&scales[0]);
            format!("{}{suffix}", three_digits(value / scale))
        };
        match self {
            Self::Seconds => scaled(value, &[(1e-9, " ns"), (1e-6, " µs"), (1e-3, " ms"), (1.0, " s")]),
            Self::Throughput => scaled(1.0 / value, &[(1.0, "/s"), (1e3, "k/s"), (1e6, "M/s")]),
            Self::Bytes => scaled(value, &[(1.0, " B"), (1e3, " kB"), (1e6, " MB")]),
            Self::Share => format!("{:.1}%", 100.0 * value),
            Self::Count => format!("{value:.0}"),
        }
    }
}

pub fn three_digits(value: f64) -> String {
    let decimals = [100.0, 10.0, 1.0].iter().filter(|bound| value != 0.0 && value.abs() < **bound).count();
    format!("{value:.decimals$}")
}

pub fn median(samples: &[f64]) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
}

pub fn range(samples: &[f64]) -> (f64, f64) {
    samples.iter().fold((f64::INFINITY, f64::NEG_INFINITY), |(low, high), sample| (low.min(*sample), high.max(*sample)))
}

#[derive(Clone, Copy)]
pub enum Goal {
    AtLeast(f64),
    AtMost(f64),
}

/// One measure, round by round. Its goal applies to the ratio if it has a baseline, else to the measure itself.
#[derive(Clone)]
pub struct Row {
    pub what: String,
    pub unit: Unit,
    pub samples: Vec<f64>,
    pub baseline: Option<(String, Vec<f64>)>,
    pub goal: Option<Goal>,
}

impl Row {
    pub fn new(what: &str, unit: Unit, samples: &[f64]) -> Self {
        Self { what: what.into(), unit, samples: samples.into(), baseline: None, goal: None }
    }

    pub fn against(&self, baseline: &str, samples: &[f64]) -> Self {
        Self { baseline: Some((baseline.into(), samples.into())), ..self.clone() }
    }

    pub fn at_least(self, goal: impl Into<Option<f64>>) -> Self {
        Self { goal: goal.into().map(Goal::AtLeast), ..self }
    }

    pub fn at_most(self, goal: f64) -> Self {
        Self { goal: Some(Goal::AtMost(goal)), ..self }
    }

    /// What the goal applies to, round by round. A ratio above 1 beats the baseline.
    pub fn scores(&self) -> Vec<f64> {
        match &self.baseline {
            Some((_, theirs)) => theirs.iter().zip(&self.samples).map(|(theirs, ours)| theirs / ours).collect(),
            None => self.samples.clone(),
        }
    }

    pub fn meets_goal(&self) -> Option<bool> {
        let score = median(&self.scores());
        self.goal.map(|goal| match goal {
            Goal::AtLeast(bound) => score >= bound,
            Goal::AtMost(bound) => score <= bound,
        })
    }
}
