//! The findings as an SVG: a pair of bars for each, on a scale of its own.

use super::report::{Finding, Target, rounded};

const WIDTH: f64 = 760.0;
const ROW: f64 = 66.0;
const MARGIN: f64 = 16.0;
const BARS_FROM: f64 = 120.0;
const LONGEST_BAR: f64 = 440.0;

pub fn draw(findings: &[Finding]) -> String {
    let rows: String = findings.iter().enumerate().map(|(index, finding)| row(index, finding)).collect();
    let legend = MARGIN + ROW * findings.len() as f64 + 8.0;
    let height = legend + MARGIN;
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12" fill="#1f2328">
<title>pult beside its peers and limits</title>
<rect width="100%" height="100%" fill="#fff"/>
{rows}<text x="{MARGIN}" y="{legend}" fill="#59636e">A black mark is the target. Each pair of bars has its own scale.</text>
</svg>
"##
    )
}

fn row(index: usize, finding: &Finding) -> String {
    let Finding { name, unit, figures, ratio, target } = finding;
    let scale = LONGEST_BAR / figures[0].1.max(figures[1].1);
    let (Target::AtLeast(share) | Target::AtMost(share)) = target;
    let mark = BARS_FROM + (share * figures[1].1 * scale).min(LONGEST_BAR);
    let bar = |(label, figure): (&str, f64), y: f64, colour: &str| {
        let (width, baseline) = ((figure * scale).max(1.0), y + 11.0);
        format!(
            r#"<text x="{MARGIN}" y="{baseline}">{label}</text><rect x="{BARS_FROM}" y="{y}" width="{width:.1}" height="14" fill="{colour}"/><text x="{}" y="{baseline}">{} {unit}</text>"#,
            BARS_FROM + LONGEST_BAR + 10.0,
            rounded(figure),
        )
    };
    format!(
        r#"<g transform="translate(0 {})"><text x="{MARGIN}" y="12" font-weight="bold">{name}</text><text x="{}" y="12">{}× ({target}): {}</text>
{}
{}
<rect x="{mark:.1}" y="17" width="2" height="20"/></g>
"#,
        MARGIN + ROW * index as f64,
        BARS_FROM + LONGEST_BAR + 10.0,
        rounded(*ratio),
        finding.verdict(),
        bar(figures[0], 20.0, if finding.is_met() { "#2f6fde" } else { "#d1495b" }),
        bar(figures[1], 38.0, "#b6bdc6"),
    )
}
