//! Bar charts in SVG: a row for each case, and a panel for each measure.

const LABELS: usize = 180;
const PANEL: usize = 240;
const ROW: usize = 26;

pub struct Chart {
    pub title: &'static str,
    pub measures: [&'static str; 3],
    /// The first is the baseline.
    pub rows: Vec<(&'static str, [f64; 3])>,
}

pub fn render(charts: &[Chart]) -> String {
    let text = |x: usize, y: usize, style: &str, text: &str| {
        format!("<text x=\"{x}\" y=\"{y}\" {style}>{text}</text>\n")
    };
    let (mut body, mut top) = (String::new(), 0);
    for Chart { title, measures, rows } in charts {
        body += &text(12, top + 28, "font-size=\"16\" font-weight=\"bold\"", title);
        for (row, (name, _)) in rows.iter().enumerate() {
            body += &text(12, top + 78 + row * ROW, "", name);
        }
        for (panel, measure) in measures.iter().enumerate() {
            let (left, most) =
                (LABELS + panel * PANEL, rows.iter().map(|(_, values)| values[panel]).fold(1.0, f64::max));
            body += &text(left, top + 54, "fill=\"#555\"", measure);
            for (row, value) in rows.iter().map(|(_, values)| values[panel]).enumerate() {
                let (y, width) = (top + 64 + row * ROW, (value / most * (PANEL - 70) as f64) as usize + 1);
                let colour = if row == 0 { "#9aa0a6" } else { "#2a6fb0" };
                body += &format!(
                    "<rect x=\"{left}\" y=\"{y}\" width=\"{width}\" height=\"19\" fill=\"{colour}\"/>\n"
                );
                body += &text(left + width + 6, y + 14, "", &format!("{value:.0}"));
            }
        }
        top += 74 + rows.len() * ROW;
    }
    let width = LABELS + 3 * PANEL;
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{top}\" font-family=\"sans-serif\" font-size=\"13\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n{body}</svg>\n"
    )
}
