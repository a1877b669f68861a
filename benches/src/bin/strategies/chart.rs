//! A row of panels for each case: loads and waiting reads over time, under each strategy.

use std::error::Error;
use std::path::Path;

use plotters::coord::Shift;
use plotters::prelude::*;

use crate::Outcome;
use crate::record::{Span, Trial};

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn = Result<(), Box<dyn Error>>;

const FONT: &str = "sans-serif";
const COLUMNS: usize = 4;
const PANEL: (u32, u32) = (260, 190);
const LEGEND_HEIGHT: u32 = 40;
const SAMPLES: usize = 200;
/// Where the logarithmic axis shows zero.
const FLOOR: f64 = 0.4;

const WAITING: RGBColor = RGBColor(245, 190, 100);
const LOADING: RGBColor = RGBColor(0, 90, 170);
const FAILING: RGBColor = RGBColor(200, 30, 60);

pub fn draw(outcomes: &[Outcome], path: &Path) -> Drawn {
    let size = (PANEL.0 * COLUMNS as u32, PANEL.1 * outcomes.len() as u32 + LEGEND_HEIGHT);
    let root = SVGBackend::new(path, size).into_drawing_area();
    root.fill(&WHITE)?;
    let (legend, rows) = root.split_vertically(LEGEND_HEIGHT);
    draw_legend(&legend)?;
    for (outcome, row) in outcomes.iter().zip(rows.split_evenly((outcomes.len(), 1))) {
        let (heading, panels) = row.split_vertically(24);
        heading.draw_text(&outcome.case.title(), &(FONT, 18, FontStyle::Bold).into(), (10, 6))?;
        let seconds = outcome.trials.iter().flatten().map(Trial::duration).fold(0.0, f64::max);
        let contenders = outcome.case.contenders.iter().zip(&outcome.trials);
        for ((contender, trials), panel) in contenders.zip(panels.split_evenly((1, COLUMNS))) {
            draw_panel(&panel, contender.name, &trials[0], seconds)?;
        }
    }
    Ok(root.present()?)
}

fn draw_legend(area: &Area) -> Drawn {
    let labels = [("loads running", LOADING), ("reads waiting", WAITING), ("reads ending in an error", FAILING)];
    for ((label, colour), left) in labels.into_iter().zip((10..).step_by(140)) {
        area.draw(&Rectangle::new([(left, 13), (left + 14, 27)], colour.filled()))?;
        area.draw_text(label, &(FONT, 16).into(), (left + 20, 15))?;
    }
    Ok(())
}

fn draw_panel(area: &Area, name: &str, trial: &Trial, seconds: f64) -> Drawn {
    let mut chart = ChartBuilder::on(area)
        .caption(name, (FONT, 15))
        .margin(8)
        .x_label_area_size(18)
        .y_label_area_size(30)
        .build_cartesian_2d(0.0..seconds, (FLOOR..700.0).log_scale())?;
    chart
        .configure_mesh()
        .disable_x_mesh()
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.1))
        .label_style((FONT, 13))
        .x_labels(6)
        .x_label_formatter(&|at| format!("{at:.0} s"))
        .y_label_formatter(&|count| format!("{count:.0}"))
        .draw()?;

    let moments = || (0..=SAMPLES).map(|sample| seconds * sample as f64 / SAMPLES as f64);
    let in_progress = |spans: Vec<Span>| {
        moments().map(move |at| {
            let count = spans.iter().filter(|span| (span.began..span.ended).contains(&(trial.origin + at))).count();
            (at, FLOOR.max(count as f64))
        })
    };
    chart.draw_series(AreaSeries::new(in_progress(trial.waits()), FLOOR, WAITING))?;
    chart.draw_series(LineSeries::new(in_progress(trial.load_spans()), LOADING.stroke_width(2)))?;

    let (errors, step) = (trial.errors(), seconds / SAMPLES as f64);
    let has_error = |at: &f64| errors.iter().any(|span| (*at..at + step).contains(&(span.ended - trial.origin)));
    let mark = |at| Rectangle::new([(at, 450.0), (at + step, 700.0)], FAILING.filled());
    chart.draw_series(moments().filter(has_error).map(mark))?;
    Ok(())
}
