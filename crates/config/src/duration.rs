//! Lengths of time, as people type them.

use std::time::Duration;

/// A bare number is seconds. The error is the fix.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    const FORM: &str = "write it like 90s, 15m or 1h30m";
    let (mut rest, mut seconds) = (text.trim(), 0.0);
    loop {
        let split = |text: &str, digits: bool| {
            text.find(|letter: char| letter.is_alphabetic() == digits).unwrap_or(text.len())
        };
        let (number, after) = rest.split_at(split(rest, true));
        let (unit, after) = after.split_at(split(after, false));
        let size = match unit {
            "ms" => 0.001,
            "" | "s" => 1.0,
            "m" => 60.0,
            "h" => 3600.0,
            "d" => 86_400.0,
            _ => return Err(FORM),
        };
        seconds += size * number.trim().parse::<f64>().map_err(|_| FORM)?;
        rest = after;
        if rest.is_empty() {
            return Duration::try_from_secs_f64(seconds).map_err(|_| FORM);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_add_up_their_units() {
        assert_eq!(duration("1h30m"), Ok(Duration::from_secs(5400)));
        assert_eq!(duration("90"), Ok(Duration::from_secs(90)));
        assert_eq!(duration("250ms"), Ok(Duration::from_millis(250)));
        for wrong in ["", "soon", "5 weeks", "-1s"] {
            assert!(duration(wrong).is_err(), "{wrong}");
        }
    }
}
