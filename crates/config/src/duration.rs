//! Lengths of time, as people type them.

use std::time::Duration;

/// `humantime` knows more units, but it would take the typo `15M` for fifteen months.
const UNITS: [&str; 5] = ["ms", "s", "m", "h", "d"];

/// A bare number is seconds. The error is the fix.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let text = text.trim();
    let last_unit = if text.ends_with(char::is_numeric) { "s" } else { "" };
    let mut words = text.split(|letter: char| !letter.is_alphabetic());
    humantime::parse_duration(&format!("{text}{last_unit}"))
        .ok()
        .filter(|_| words.all(|word| word.is_empty() || UNITS.contains(&word)))
        .ok_or("write it like 90s, 15m or 1h30m")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_add_up_their_units() {
        assert_eq!(duration("1h30m"), Ok(Duration::from_secs(5400)));
        assert_eq!(duration("90"), Ok(Duration::from_secs(90)));
        assert_eq!(duration("250ms"), Ok(Duration::from_millis(250)));
        assert_eq!(duration("1.5h"), duration(" 1 h 30 m "));
        assert_eq!(duration("0.5"), Ok(Duration::from_millis(500)));
        assert_eq!(duration("3d"), Ok(Duration::from_secs(3 * 86_400)));
        for wrong in ["", "soon", "5 weeks", "-1s", "15M"] {
            assert!(duration(wrong).is_err(), "{wrong}");
        }
    }
}
