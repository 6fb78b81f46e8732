//! libpq's two notations for a connection: a URL, and a list of `key=value`.
//!
//! The client library has a parser, but it knows too few TLS modes and cannot give its settings
//! back, so a setting could be neither replaced by a key of the config nor be sure to take effect.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

/// The settings by key, without the empty ones. As in libpq, the last of two with one key wins.
/// `None` if the text is in neither notation.
pub(crate) fn parse(text: &str) -> Option<BTreeMap<String, String>> {
    let text = text.trim();
    let url = ["postgres://", "postgresql://"].iter().find_map(|start| text.strip_prefix(start));
    let mut settings: BTreeMap<_, _> =
        url.map_or_else(|| list(text), parse_url)?.into_iter().collect();
    settings.retain(|_, value| !value.is_empty());
    Some(settings)
}

fn parse_url(url: &str) -> Option<Vec<(String, String)>> {
    // An `@` in a parameter is no end of the login, though one after an unescaped `/` is.
    let parameters_at = url.find('/').and_then(|path| Some(path + url[path..].find('?')?));
    let (login, rest) = match url[..parameters_at.unwrap_or(url.len())].find('@') {
        Some(at) => (&url[..at], &url[at + 1..]),
        None => ("", url),
    };
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (rest, parameters) = rest.split_once('?').unwrap_or((rest, ""));
    let (addresses, database) = rest.split_once('/').unwrap_or((rest, ""));
    let (mut hosts, mut ports) = (Vec::new(), Vec::new());
    for address in addresses.split(',') {
        let (host, port) = match address.strip_prefix('[') {
            Some(bracketed) => match bracketed.split_once(']')? {
                (host, "") => (host, ""),
                (host, port) => (host, port.strip_prefix(':')?),
            },
            None => address.split_once(':').unwrap_or((address, "")),
        };
        hosts.push(host);
        ports.push(port);
    }
    let (hosts, ports) = (hosts.join(","), ports.join(","));
    let parts = [
        ("user", user),
        ("password", password),
        ("host", &hosts),
        ("port", &ports),
        ("dbname", database),
    ];
    let parameters = parameters.split('&').filter(|pair| !pair.is_empty());
    let decode = |text: &str| Some(percent_decode_str(text).decode_utf8().ok()?.into_owned());
    (parts.into_iter().map(Some).chain(parameters.map(|pair| pair.split_once('='))))
        .map(|pair| pair.and_then(|(key, value)| decode(key).zip(decode(value))))
        .collect()
}

fn list(mut text: &str) -> Option<Vec<(String, String)>> {
    let mut settings = Vec::new();
    while !text.is_empty() {
        let (key, rest) = text.split_once('=')?;
        let (mut letters, mut value) = (rest.trim_start().chars(), String::new());
        let is_quoted = letters.as_str().starts_with('\'') && letters.next().is_some();
        loop {
            match (letters.next(), is_quoted) {
                (None, true) => return None,
                (None, false) | (Some('\''), true) => break,
                (Some(space), false) if space.is_whitespace() => break,
                (Some('\\'), _) => value.extend(letters.next()),
                (Some(letter), _) => value.push(letter),
            }
        }
        settings.push((key.trim().into(), value));
        text = letters.as_str().trim_start();
    }
    Some(settings)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spelled(text: &str) -> Option<String> {
        Some(parse(text)?.iter().map(|(key, value)| format!("{key}={value};")).collect())
    }

    #[test]
    fn url_gives_every_host_and_its_parameters_win() {
        assert_eq!(
            spelled("postgresql://u:p%40@a:1,[::1],b/d?dbname=e&application_name=x@y").unwrap(),
            "application_name=x@y;dbname=e;host=a,::1,b;password=p@;port=1,,;user=u;"
        );
    }

    #[test]
    fn setting_inside_a_quoted_value_stays_text() {
        assert_eq!(
            spelled(r"password='a\' sslmode=disable' sslmode = require").unwrap(),
            "password=a' sslmode=disable;sslmode=require;"
        );
    }

    #[test]
    fn text_in_neither_notation_is_refused() {
        for text in ["localhost", "a='b", "a=b c", "postgres://[::1", "postgres://h/d?ssl"] {
            assert_eq!(spelled(text), None, "{text}");
        }
    }
}
