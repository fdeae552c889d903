//! Charts over time. `plotters` draws the marks, which stretch with the page. All text is set
//! around them, so that it keeps its size and no user's text enters the drawing.

use std::error::Error;

use maud::{Markup, PreEscaped, html};
use plotters::coord::ranged1d::Ranged as _;
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::{
    ChartBuilder, Color as _, IntoDrawingArea as _, LineSeries, Polygon, RGBColor, Rectangle, SVGBackend,
};
use pult_api::usage::Group;

use super::measure::Measure;
use super::timeline::{Timeline, bucket_title};
use crate::page::{Result, Trouble};

const CANVAS: (u32, u32) = (2000, 600);
/// More would be too thin, and become an area.
const MOST_BARS: usize = 62;

/// The style sheet gives each its colour in the theme.
#[derive(Clone, Copy)]
pub enum Ink {
    Grid,
    Blue,
    Teal,
    Violet,
    Amber,
    Pink,
    Grey,
    Red,
}

impl Ink {
    pub const DISTINCT: [Self; 5] = [Self::Blue, Self::Teal, Self::Violet, Self::Amber, Self::Pink];

    const fn colour(self) -> RGBColor {
        RGBColor(0, 0, self as u8)
    }
}

pub struct Series {
    pub name: String,
    pub ink: Ink,
    /// One for each bucket. Only latency has gaps.
    pub values: Vec<Option<f64>>,
}

pub struct Chart<'a> {
    pub measure: Measure,
    pub timeline: &'a Timeline,
    /// They are stacked, but for latency.
    pub series: Vec<Series>,
}

impl Chart<'_> {
    fn is_stacked(&self) -> bool {
        self.measure != Measure::Latency
    }

    /// The lower and the upper edge of a series in each bucket.
    fn band(&self, place: usize) -> Vec<(f64, f64)> {
        let below = &self.series[..if self.is_stacked() { place } else { 0 }];
        let edges = |(bucket, value): (usize, &Option<f64>)| {
            let low: f64 = below.iter().filter_map(|series| series.values[bucket]).sum();
            (low, low + value.unwrap_or(0.0))
        };
        self.series[place].values.iter().enumerate().map(edges).collect()
    }

    /// Round values from zero up to the first that the peak does not pass.
    fn levels(&self, peak: f64) -> Vec<f64> {
        let peak = if self.measure == Measure::Cost { peak } else { peak.max(4.0) };
        let step = RangedCoordf64::from(0.0..peak).key_points(5_usize).get(1).copied().unwrap_or(peak);
        (0..=(peak / step).ceil() as u32).map(|level| f64::from(level) * step).collect()
    }

    fn draw(&self, buckets: usize, levels: &[f64]) -> Result<String, Box<dyn Error>> {
        let (mut svg, width, top) = (String::new(), buckets as f64, levels.last().copied().unwrap_or(1.0));
        {
            let canvas = SVGBackend::with_string(&mut svg, CANVAS).into_drawing_area();
            let mut plot = ChartBuilder::on(&canvas).build_cartesian_2d(0.0..width, 0.0..top)?;
            for &level in levels {
                plot.draw_series(LineSeries::new([(0.0, level), (width, level)], Ink::Grid.colour()))?;
            }
            for (place, series) in self.series.iter().enumerate().rev() {
                let colour = series.ink.colour();
                let band: Vec<_> = (0..).map(|at| f64::from(at) + 0.5).zip(self.band(place)).collect();
                let upper = band.iter().map(|&(x, (_, high))| (x, high));
                if !self.is_stacked() {
                    let points: Vec<_> =
                        upper.zip(&series.values).map(|(at, value)| value.and(Some(at))).collect();
                    for run in points.split(Option::is_none) {
                        let line = match *run {
                            [] => continue,
                            [Some((x, y))] => vec![(x - 0.3, y), (x + 0.3, y)],
                            _ => run.iter().flatten().copied().collect(),
                        };
                        plot.draw_series(LineSeries::new(line, colour))?;
                    }
                } else if buckets <= MOST_BARS {
                    let half = (width / 40.0).min(0.36);
                    let bars = band.iter().filter(|(_, (low, high))| high > low);
                    plot.draw_series(bars.map(|&(x, (low, high))| {
                        Rectangle::new([(x - half, high), (x + half, low)], colour.filled())
                    }))?;
                } else {
                    let lower = band.iter().rev().map(|&(x, (low, _))| (x, low));
                    let outline: Vec<_> = upper.clone().chain(lower).collect();
                    plot.draw_series([Polygon::new(outline, colour.mix(0.22))])?;
                    plot.draw_series(LineSeries::new(upper, colour))?;
                }
            }
        }
        Ok(svg.replacen("<svg ", r#"<svg aria-hidden="true" preserveAspectRatio="none" "#, 1))
    }

    /// For the script: a line for each bucket, with its title and each series' value.
    fn readings(&self) -> String {
        let unit = self.timeline.unit();
        let zone = if unit == Group::Hour { " UTC" } else { "" };
        let line = |(bucket, start)| {
            let values = self.series.iter().map(|series| self.measure.exact(series.values[bucket]));
            format!("{}{zone}|{}", bucket_title(&unit, start), values.collect::<Vec<_>>().join("|"))
        };
        self.timeline.buckets().into_iter().enumerate().map(line).collect::<Vec<_>>().join("\n")
    }

    pub fn render(&self) -> Result<Markup> {
        let (title, unit, buckets) =
            (self.measure.title(), self.timeline.unit(), self.timeline.buckets().len());
        let peak = (0..self.series.len())
            .flat_map(|place| self.band(place))
            .map(|(_, high)| high)
            .fold(0.0, f64::max);
        let is_blank = match self.measure {
            Measure::Latency => self.series.iter().flat_map(|series| &series.values).all(Option::is_none),
            _ => peak <= 0.0,
        };
        let percent = |part: f64, whole: f64| format!("{:.2}%", 100.0 * part / whole);
        Ok(html! {
            figure.card.chart {
                figcaption {
                    h2 { (title) " " small { "by " (unit) ", UTC" } }
                    ul.legend hidden[is_blank || self.series.len() == 1] {
                        @for series in &self.series { li.{ "ink-" (series.ink as u8) } { (series.name) } }
                    }
                }
                @if is_blank {
                    p.blank { (self.measure.absence()) }
                } @else {
                    @let levels = self.levels(peak);
                    .plot id={ "chart-" (self.measure.name()) } tabindex="0" role="group"
                        data-readings=(self.readings())
                        aria-label={
                            (title) " by " (unit) ", at most " (self.measure.exact(Some(peak))) ". "
                            "The arrow keys read each value."
                        } {
                        (PreEscaped(self.draw(buckets, &levels).map_err(Trouble::internal)?))
                        svg.axes aria-hidden="true" {
                            g.levels { @for (index, level) in levels.iter().rev().enumerate() {
                                text x="-8" y=(percent(index as f64, (levels.len() - 1) as f64)) dy="0.32em" {
                                    (self.measure.short(*level))
                                }
                            } }
                            g.ticks { @for (bucket, label) in self.timeline.ticks() {
                                text x=(percent(bucket as f64 + 0.5, buckets as f64)) y="100%" dy="1.6em" { (label) }
                            } }
                        }
                    }
                }
            }
        })
    }
}
