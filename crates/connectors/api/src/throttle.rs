//! Spaces the requests of all threads, by `rate_limit` and by what the server asks for.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use skippr_connector::Stop;
use skippr_error::{Error, ErrorKind, Result};
use skippr_http::HeaderMap;

/// A server that wants a longer pause fails the sync, so that nobody takes it for hung.
const LONGEST_PAUSE: Duration = Duration::from_secs(3700);
const NAP: Duration = Duration::from_millis(50);

pub(crate) struct Throttle {
    interval: Duration,
    next_request: Mutex<Instant>,
}

impl Throttle {
    /// `None` if it is no rate, or under one request an hour.
    pub fn new(rate_limit: Option<&str>) -> Option<Self> {
        let interval = rate_limit.map_or(Some(Duration::ZERO), interval_of)?;
        (interval < LONGEST_PAUSE)
            .then(|| Self { interval, next_request: Mutex::new(Instant::now()) })
    }

    /// Returns once a request may go.
    pub fn wait(&self, stop: &Stop) -> Result<()> {
        loop {
            if stop.is_requested() {
                return Err(Error::new(ErrorKind::Retry, "the run was stopped"));
            }
            let mut next = self.next_request.lock().unwrap_or_else(PoisonError::into_inner);
            let now = Instant::now();
            let left = next.saturating_duration_since(now);
            if left.is_zero() {
                *next = now + self.interval;
                return Ok(());
            }
            drop(next);
            if left > LONGEST_PAUSE {
                let left = left.as_secs() / 60;
                return Err(Error::new(
                    ErrorKind::Retry,
                    format!("the server wants no request for {left} minutes"),
                )
                .fix("sync again then; `rate_limit` keeps a sync within the server's quota"));
            }
            std::thread::sleep(left.min(NAP));
        }
    }

    /// No thread sends a request within `pause`.
    pub fn hold(&self, pause: Duration) {
        let mut next = self.next_request.lock().unwrap_or_else(PoisonError::into_inner);
        *next = (*next).max(Instant::now() + pause.min(Duration::from_secs(86_400)));
    }
}

fn interval_of(rate: &str) -> Option<Duration> {
    let (count, period) = rate.split_once('/').unwrap_or((rate, "s"));
    let period = match period.trim() {
        "s" | "sec" | "second" => "1s",
        "m" | "min" | "minute" => "1m",
        "h" | "hour" => "1h",
        "d" | "day" => "1d",
        other => other,
    };
    let count: f64 = count.trim().parse().ok()?;
    Duration::try_from_secs_f64(skippr_config::duration(period).ok()?.as_secs_f64() / count).ok()
}

/// How long a refusal says to wait: by `Retry-After`, or until a quota that is used up is renewed.
pub(crate) fn requested_pause(headers: &HeaderMap) -> Option<Duration> {
    let header = |name: &str| headers.get(name)?.to_str().ok().map(str::trim);
    let seconds = |text: &str| Duration::try_from_secs_f64(text.parse().ok()?).ok();
    // The server's times are on the server's clock.
    let now = server_time(headers);
    if let Some(after) = header("retry-after") {
        let until =
            || Some(httpdate::parse_http_date(after).ok()?.duration_since(now).unwrap_or_default());
        return seconds(after).or_else(until);
    }
    let prefixes = ["x-ratelimit-", "x-rate-limit-", "ratelimit-"];
    let prefix = prefixes.iter().find(|it| header(&format!("{it}remaining")) == Some("0"))?;
    let (reset, now) =
        (seconds(header(&format!("{prefix}reset"))?)?, now.duration_since(UNIX_EPOCH).ok()?);
    // It is a length of time, or a time in seconds or milliseconds since 1970.
    Some(match reset.as_secs() {
        ..1_000_000_000 => reset,
        1_000_000_000..1_000_000_000_000 => reset.saturating_sub(now),
        _ => (reset / 1000).saturating_sub(now),
    })
}

/// This machine's, if the reply has none.
pub(crate) fn server_time(headers: &HeaderMap) -> SystemTime {
    let date =
        headers.get("date").and_then(|date| httpdate::parse_http_date(date.to_str().ok()?).ok());
    date.unwrap_or_else(SystemTime::now)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rate_is_a_count_in_a_period() {
        for (rate, millis) in
            [("10", 100), ("10/s", 100), ("120 / min", 500), ("100/10s", 100), ("0.5/s", 2000)]
        {
            assert_eq!(interval_of(rate), Some(Duration::from_millis(millis)), "{rate}");
        }
        assert!(
            ["0/s", "-1", "fast", "5/fortnight"].iter().all(|rate| interval_of(rate).is_none())
        );
    }

    #[test]
    fn pause_goes_by_the_clock_of_the_server() {
        let pause = |pairs: &[(&'static str, &str)]| {
            let pairs = [&[("date", "Sun, 09 Sep 2001 01:46:40 GMT")], pairs].concat();
            let headers =
                pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            requested_pause(&headers.collect()).map(|pause| pause.as_secs())
        };
        assert_eq!(pause(&[("retry-after", "Sun, 09 Sep 2001 01:47:00 GMT")]), Some(20));
        assert_eq!(
            pause(&[("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "1000000030")]),
            Some(30)
        );
        assert_eq!(pause(&[("x-ratelimit-remaining", "9"), ("x-ratelimit-reset", "5")]), None);
    }
}
