//! Colour on a terminal. Only our own words get it, so no input can choose one.

use anstream::stream::RawStream;
use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};

pub const STRONG: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();
const GOOD: Style = AnsiColor::Green.on_default();
const DOUBTFUL: Style = AnsiColor::Yellow.on_default();
const BAD: Style = AnsiColor::Red.on_default().bold();

/// What a line starts with when it tells how something has gone.
const LABELS: [(&str, Style); 14] = [
    ("error:", BAD),
    ("[skippr] config failed:", BAD),
    ("Sync failed:", BAD),
    ("warning:", DOUBTFUL),
    ("  guessed:", DOUBTFUL),
    ("  rejected:", DOUBTFUL),
    ("  waiting:", DOUBTFUL),
    ("  cause:", FAINT),
    ("  fix:", GOOD),
    ("Sync complete:", GOOD),
    ("Loaded", GOOD),
    ("ok  ", GOOD),
    ("warn  ", DOUBTFUL),
    ("FAIL  ", BAD),
];

/// It stays plain unless `stream` is a terminal that has colours, and `NO_COLOR` is not set.
pub fn paint(text: &str, style: Style, stream: &impl RawStream) -> String {
    match AutoStream::choice(stream) {
        ColorChoice::Never => text.into(),
        _ => format!("{style}{text}{style:#}"),
    }
}

pub fn paint_label(line: &str, stream: &impl RawStream) -> String {
    let painted = LABELS.iter().find_map(|(label, style)| {
        line.strip_prefix(label).map(|rest| paint(label, *style, stream) + rest)
    });
    painted.unwrap_or_else(|| line.into())
}
