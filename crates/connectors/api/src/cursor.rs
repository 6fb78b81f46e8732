//! Reads the cursor values of records, and works out from which one the next sync reads.
//!
//! Values are whole numbers: seconds for a time, and the whole part of a number. Records that
//! differ by less are ties, which their hashes tell apart.

use std::fmt::Write;

use chrono::format::StrftimeItems;
use chrono::{DateTime, FixedOffset};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use skippr_error::{Error, Result};
use skippr_schema::calendar::{self, Clock};

use crate::config::{EndpointConfig, text_of};
use crate::json::{Json, folded, plain_path};

/// An API may show a record a while after the time that it gives it, as when its index lags.
const MARGIN_SECONDS: i64 = 300;
/// A time with no zone may be up to this far behind UTC.
const ZONE_SECONDS: i64 = 14 * 3600;
const DAY_SECONDS: i64 = 86_400;

pub(crate) struct Cursor {
    pub path: String,
    pub param: Option<String>,
    pub start: Option<Value>,
    pub is_newest_first: bool,
    format: Option<String>,
    lookback: Lookback,
}

#[derive(Clone, Copy)]
enum Lookback {
    /// In the cursor's own unit, which for a time is seconds.
    Number(i64),
    Seconds(i64),
}

/// How the records spell their cursor, so that a value can be sent back alike. Part of the state
/// format.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Spelling {
    Number,
    Date,
    /// `suffix` is what follows the seconds, with zeros for a fraction. `offset` is that of its
    /// zone, in seconds.
    Time {
        separator: char,
        suffix: String,
        offset: Option<i32>,
    },
}

impl Cursor {
    pub fn new(config: &EndpointConfig) -> Result<Option<Self>> {
        let Some(path) = &config.cursor else {
            let others = [
                ("cursor_param", config.cursor_param.is_some()),
                ("cursor_start", config.cursor_start.is_some()),
                ("cursor_format", config.cursor_format.is_some()),
                ("newest_first", config.newest_first.is_some()),
                ("lookback", config.lookback.is_some()),
            ];
            return others.iter().find(|(_, is_set)| *is_set).map_or(Ok(None), |(key, _)| {
                Err(Error::config(format!("{key} needs a cursor"))
                    .fix("name the field in `cursor`, such as updated_at"))
            });
        };
        let format = config.cursor_format.clone();
        let is_known = |format: &str| {
            matches!(format, "unix" | "unix_ms")
                || (format.contains('%') && StrftimeItems::new(format).parse().is_ok())
        };
        if !format.as_deref().is_none_or(is_known) {
            return Err(Error::config("cursor_format is not known")
                .fix("write unix, unix_ms, or a pattern such as %Y-%m-%dT%H:%M:%SZ"));
        }
        let lookback = config.lookback.as_ref().map_or("0".into(), text_of);
        let lookback = match lookback.trim().parse::<u32>() {
            Ok(number) => Lookback::Number(number.into()),
            Err(_) => {
                let time = skippr_config::duration(&lookback).map_err(|fix| {
                    Error::config("lookback is neither a number nor a time").fix(fix)
                })?;
                Lookback::Seconds(time.as_secs().min(u32::MAX.into()) as i64)
            }
        };
        Ok(Some(plain_path(path)).filter(|path| !path.is_empty()).map(|path| Self {
            path,
            param: config.cursor_param.clone().filter(|param| !param.is_empty()),
            start: config.cursor_start.clone(),
            is_newest_first: config.newest_first == Some(true),
            format,
            lookback,
        }))
    }

    /// `spelling` is that of the values so far, and is set by the first.
    pub fn value(&self, field: Json, spelling: &mut Option<Spelling>) -> Result<Option<i64>> {
        if field.is_null() || field.raw() == b"\"\"" {
            return Ok(None);
        }
        let text = field.text().unwrap_or_default();
        let refusal = |problem: &str| {
            Error::data(format!("the cursor \"{}\" {problem}", self.path))
                .fix("name a field that is an ISO 8601 time or a number in every record")
        };
        let (value, clock) = parse(&text)
            .ok_or_else(|| refusal("has a value that is neither a time nor a number"))?;
        if (*spelling.get_or_insert_with(|| spelling_of(&text, value, clock)) == Spelling::Number)
            != clock.is_none()
        {
            return Err(refusal("has both times and numbers"));
        }
        Ok(Some(value))
    }

    pub fn start_value(&self) -> Option<i64> {
        let (value, clock) = parse(&text_of(self.start.as_ref()?))?;
        Some(if clock.is_none() && self.format.as_deref() == Some("unix_ms") {
            value / 1000
        } else {
            value
        })
    }

    /// The value below which nothing new can turn up. `safe` is one that the API had reached when
    /// the pass began, which was at the time `started`.
    pub fn floor(&self, safe: i64, started: i64, spelling: &Spelling) -> Result<i64> {
        let (unit, lag) = match spelling {
            Spelling::Number => (self.unit_of_time(safe), 0),
            Spelling::Date => (Some(1), ZONE_SECONDS + DAY_SECONDS),
            Spelling::Time { offset, .. } => (Some(1), offset.map_or(ZONE_SECONDS, |_| 0)),
        };
        let lookback = match self.lookback {
            Lookback::Number(number) => number,
            Lookback::Seconds(seconds) => seconds.saturating_mul(unit.ok_or_else(|| {
                Error::config(format!(
                    "lookback is a time, and the cursor \"{}\" is a plain number",
                    self.path
                ))
                .fix("write lookback as a number")
            })?),
        };
        let latest =
            unit.map_or(i64::MAX, |unit| (started - MARGIN_SECONDS - lag).saturating_mul(unit));
        Ok(safe.saturating_sub(lookback).min(latest))
    }

    /// Whether a number of this size is one that rises with each change, and so neither a time nor an id.
    pub fn is_version(&self, value: i64) -> bool {
        self.unit_of_time(value).is_none() && !folded(&self.path).ends_with("id")
    }

    /// How many of a number make a second, if it is a time since 1970. To take a counter for a
    /// time only makes a sync read more.
    fn unit_of_time(&self, value: i64) -> Option<i64> {
        let name = folded(&self.path);
        let is_counter = ["id", "number", "seq", "sequence", "version", "revision"]
            .iter()
            .any(|ending| name.ends_with(ending));
        let fits = |unit: &i64| (500_000_000..100_000_000_000).contains(&(value / unit));
        [1, 1000, 1_000_000, 1_000_000_000].into_iter().find(fits).filter(|_| !is_counter)
    }

    /// What to send so as to get every record from `floor` on. It is a step lower, since some APIs
    /// leave out the records of the very value that they are sent.
    pub fn since(&self, floor: i64, spelling: &Spelling) -> Value {
        let below = floor.saturating_sub(if *spelling == Spelling::Date { DAY_SECONDS } else { 1 });
        let (seconds, offset, usual) = match spelling {
            Spelling::Number => match self.unit_of_time(floor).filter(|_| self.format.is_some()) {
                Some(unit) => (below / unit, 0, String::new()),
                None => return (if floor == 0 { 0 } else { below }).into(),
            },
            Spelling::Date => (below, 0, "%Y-%m-%d".into()),
            Spelling::Time { separator, suffix, offset } => {
                (below, offset.unwrap_or(0), format!("%Y-%m-%d{separator}%H:%M:%S{suffix}"))
            }
        };
        let (pattern, offset) = match self.format.as_deref() {
            Some("unix") => return seconds.into(),
            Some("unix_ms") => return seconds.saturating_mul(1000).into(),
            Some(pattern) => (pattern, 0),
            None => (&*usual, offset),
        };
        let has = |marks: &[&str]| marks.iter().any(|mark| pattern.contains(mark));
        // The API may leave out all of the minute or the day that it is sent.
        let step = match self.format {
            Some(_) if !has(&["%H", "%T", "%R", "%s", "%+", "%X"]) => DAY_SECONDS,
            Some(_) if !has(&["%S", "%T", "%s", "%+", "%X"]) => 60,
            _ => 0,
        };
        // It reads a time with no zone in one of its own choosing.
        let is_instant = !matches!(spelling, Spelling::Date | Spelling::Time { offset: None, .. });
        let loses_zone =
            self.format.is_some() && is_instant && !has(&["z", "Z", "%s", "%+", "GMT", "UTC"]);
        let time =
            DateTime::from_timestamp(seconds - step - i64::from(loses_zone) * ZONE_SECONDS, 0)
                .unwrap_or_default();
        let mut text = String::new();
        if let Some(zone) = FixedOffset::east_opt(offset) {
            let _ = write!(text, "{}", time.with_timezone(&zone).format(pattern));
        }
        text.into()
    }
}

/// With no clock, it is a number.
fn parse(text: &str) -> Option<(i64, Option<Clock>)> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    if let Some(number) =
        whole.parse().ok().filter(|_| fraction.bytes().all(|it| it.is_ascii_digit()))
    {
        return Some((number, None));
    }
    let moment = calendar::parse(text.as_bytes())?;
    Some((moment.nanos.div_euclid(1_000_000_000).try_into().ok()?, Some(moment.clock)))
}

fn spelling_of(text: &str, value: i64, clock: Option<Clock>) -> Spelling {
    const SECONDS_END: usize = "2031-01-01T00:00:00".len();
    let has_zone = match clock {
        None => return Spelling::Number,
        Some(Clock::None) => return Spelling::Date,
        Some(clock) => clock == Clock::Utc,
    };
    let parts =
        text.split_at_checked(SECONDS_END).and_then(|(wall, rest)| Some((parse(wall)?.0, rest)));
    let (wall, rest) = parts.unwrap_or((value, if has_zone { "Z" } else { "" }));
    let zone = rest.trim_start_matches(|it: char| it == '.' || it.is_ascii_digit());
    let fraction = rest[..rest.len() - zone.len()].replace(|it: char| it.is_ascii_digit(), "0");
    Spelling::Time {
        separator: if text.as_bytes().get(10) == Some(&b' ') { ' ' } else { 'T' },
        suffix: fraction + zone,
        offset: has_zone.then_some((wall - value) as i32),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cursor(path: &str, format: Option<&str>) -> Cursor {
        let config = EndpointConfig {
            cursor: Some(path.into()),
            cursor_format: format.map(Into::into),
            ..Default::default()
        };
        Cursor::new(&config).unwrap().unwrap()
    }

    fn read(cursor: &Cursor, json: &str) -> (i64, Spelling) {
        let mut spelling = None;
        let value = cursor.value(Json::trusted(json.as_bytes()), &mut spelling).unwrap();
        (value.unwrap(), spelling.unwrap())
    }

    #[test]
    fn value_goes_back_as_it_came_and_a_step_lower() {
        for (json, format, sent) in [
            (r#""2024-03-01T00:00:00Z""#, None, r#""2024-02-29T23:59:59Z""#),
            (r#""2024-03-01T10:00:05.250+02:00""#, None, r#""2024-03-01T10:00:04.000+02:00""#),
            (r#""2024-03-01 10:00:05""#, None, r#""2024-03-01 10:00:04""#),
            (r#""2024-03-01""#, None, r#""2024-02-29""#),
            (r#""1700000000.000200""#, None, "1699999999"),
            ("42", None, "41"),
            (r#""2024-03-01T02:00:01+02:00""#, Some("unix_ms"), "1709251200000"),
            (r#""2024-03-02T10:00:00Z""#, Some("%d/%m/%Y"), r#""29/02/2024""#),
            (r#""2024-03-02T10:05:04.000-0800""#, Some("%F %H:%M"), r#""2024-03-02 04:04""#),
            ("1709251201000", Some("%FT%TZ"), r#""2024-03-01T00:00:00Z""#),
        ] {
            let cursor = cursor("at", format);
            let (value, spelling) = read(&cursor, json);
            assert_eq!(cursor.since(value, &spelling).to_string(), sent, "{json}");
        }
    }

    #[test]
    fn floor_of_a_time_stays_behind_the_clock() {
        let floor = |path, json| {
            let cursor = cursor(path, None);
            let (value, spelling) = read(&cursor, json);
            cursor.floor(value, 1_700_000_000, &spelling).unwrap()
        };
        assert_eq!(floor("at", r#""2099-01-01T00:00:00Z""#), 1_700_000_000 - 300);
        assert_eq!(floor("at", r#""2099-01-01T00:00:00""#), 1_700_000_000 - 300 - 14 * 3600);
        assert_eq!(floor("at", "1700000000000"), 1_699_999_700_000);
        assert_eq!(floor("at", "1600000000"), 1_600_000_000);
        assert_eq!(floor("event_id", "2400000000"), 2_400_000_000);
    }
}
