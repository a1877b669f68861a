//! Every ratio as a bar that starts at 1, on a logarithmic axis.

use std::error::Error;
use std::path::Path;

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::figures::{Goal, Outcome, median, range, three_digits};

const WIDTH: u32 = 1100;
const LABEL_WIDTH: u32 = 560;
const RATIO_WIDTH: u32 = 70;
const ROW_HEIGHT: u32 = 20;
const FRAME_HEIGHT: u32 = 40;

const MET: RGBColor = RGBColor(0, 114, 178);
const NOT_MET: RGBColor = RGBColor(213, 94, 0);
const NO_GOAL: RGBColor = RGBColor(170, 170, 170);
const CAPTION: &str = "Right of 1x, pg_stampede is ahead. Blue meets its goal (the black mark); orange does not.";

pub fn draw(outcomes: &[Outcome], path: &Path) -> Result<(), Box<dyn Error>> {
    let mut bars = Vec::new();
    for outcome in outcomes {
        for row in &outcome.rows {
            if let Some((baseline, _)) = &row.baseline {
                let label = format!("{}: {} vs {baseline}", outcome.name, row.what).replace('`', "");
                bars.push((label, median(&row.scores()), row));
            }
        }
    }
    let (lowest, highest) = range(&bars.iter().map(|(_, ratio, _)| ratio.log2()).collect::<Vec<_>>());
    let (left, right) = (lowest.floor().min(-2.0), highest.ceil().max(5.0));

    let canvas = SVGBackend::new(path, (WIDTH, 2 * FRAME_HEIGHT + ROW_HEIGHT * bars.len() as u32)).into_drawing_area();
    canvas.fill(&WHITE)?;
    let chart = ChartBuilder::on(&canvas)
        .margin_top(FRAME_HEIGHT)
        .margin_bottom(FRAME_HEIGHT)
        .margin_left(LABEL_WIDTH)
        .margin_right(RATIO_WIDTH)
        .build_cartesian_2d(left..right, bars.len() as f64..0.0)?;
    let plot = chart.plotting_area();
    let write = |text: &str, position, side| {
        canvas.draw_text(text, &TextStyle::from(("sans-serif", 15)).pos(Pos::new(side, VPos::Center)), position)
    };
    let beside = |x, y, (dx, dy)| {
        let (x, y) = plot.map_coordinate(&(x, y));
        (x + dx, y + dy)
    };

    write(CAPTION, (WIDTH as i32 / 2, FRAME_HEIGHT as i32 / 2), HPos::Center)?;
    for power in left as i32..=right as i32 {
        let (x, bottom) = (f64::from(power), bars.len() as f64);
        plot.draw(&PathElement::new([(x, 0.0), (x, bottom)], BLACK.mix(if power == 0 { 0.8 } else { 0.1 })))?;
        let tick = if power < 0 { format!("1/{}", (-x).exp2()) } else { format!("{}x", x.exp2()) };
        write(&tick, beside(x, bottom, (0, 14)), HPos::Center)?;
    }
    for (index, (label, ratio, row)) in bars.iter().enumerate() {
        let top = index as f64;
        let color = row.meets_goal().map_or(NO_GOAL, |is_met| if is_met { MET } else { NOT_MET });
        plot.draw(&Rectangle::new([(0.0, top + 0.2), (ratio.log2(), top + 0.8)], color.filled()))?;
        if let Some(Goal::AtLeast(goal)) = row.goal {
            let mark = [(goal.log2(), top + 0.1), (goal.log2(), top + 0.9)];
            plot.draw(&PathElement::new(mark, BLACK.stroke_width(2)))?;
        }
        write(label, beside(left, top + 0.5, (-10, 0)), HPos::Right)?;
        write(&format!("{}x", three_digits(*ratio)), beside(right, top + 0.5, (10, 0)), HPos::Left)?;
    }
    Ok(canvas.present()?)
}
