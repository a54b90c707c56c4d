//! Draws the chart as SVG: a panel of bars for each case, each on a linear scale of its own.

const WIDTH: usize = 720;
const LABEL_WIDTH: usize = 130;
const BAR_WIDTH_MAX: f64 = 490.0;
const ROW_HEIGHT: usize = 22;

pub struct Panel {
    pub title: String,
    /// Each tool's name and milliseconds.
    pub bars: Vec<(&'static str, f64)>,
}

pub fn draw(panels: &[Panel]) -> String {
    let mut shapes = String::new();
    let mut y = 0;
    for Panel { title, bars } in panels {
        y += ROW_HEIGHT + 10;
        shapes += &format!("<text x='12' y='{y}' font-weight='bold'>{title}</text>\n");
        let longest = bars.iter().map(|(_, milliseconds)| *milliseconds).fold(0.0, f64::max);
        for (name, milliseconds) in bars {
            y += ROW_HEIGHT;
            let width = (milliseconds / longest * BAR_WIDTH_MAX).max(1.0);
            let colour = if name.starts_with("rushd") {
                "#0969da"
            } else {
                "#afb8c1"
            };
            let time = match *milliseconds {
                ..100.0 => format!("{milliseconds:.1} ms"),
                ..1000.0 => format!("{milliseconds:.0} ms"),
                _ => format!("{:.1} s", milliseconds / 1000.0),
            };
            let top = y - 13;
            let label_end = LABEL_WIDTH - 8;
            let value_start = LABEL_WIDTH as f64 + width + 6.0;
            shapes += &format!(
                "<text x='{label_end}' y='{y}' text-anchor='end'>{name}</text>\
                 <rect x='{LABEL_WIDTH}' y='{top}' width='{width:.1}' height='16' fill='{colour}'/>\
                 <text x='{value_start:.1}' y='{y}'>{time}</text>\n"
            );
        }
    }
    let height = y + ROW_HEIGHT;
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{height}' viewBox='0 0 {WIDTH} {height}' \
         font-family='sans-serif' font-size='13' fill='#1f2328'>\n\
         <title>Median build times; shorter is better</title>\n\
         <rect width='100%' height='100%' fill='white'/>\n{shapes}</svg>\n"
    )
}
