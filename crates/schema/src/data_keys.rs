//! Tells an object whose keys are data (ids, URLs) from a record with many fields.

use crate::profile::Profile;
use crate::types::Key;

/// Whether `members`, the keys of `objects` objects that have no column yet, are data.
pub(crate) fn are_data(members: &[(&Key, &Profile)], objects: u64) -> bool {
    let distinct = members.len() as u64;
    let uses: u64 = members.iter().map(|(_, member)| member.count).sum();
    let share_below = |percent: u64| uses * 100 < distinct * objects * percent;
    let all = |test: fn(&str) -> bool| distinct > 0 && members.iter().all(|(k, _)| test(&k.text));

    let many_and_rare = distinct >= 200 && share_below(10);
    let never_repeated = distinct >= 32 && objects >= 16 && uses < distinct * 2;
    many_and_rare || never_repeated || all(is_address) || (all(is_serial) && share_below(50))
}

/// A URL, an email address, a UUID or a hash: nobody names a field that way.
fn is_address(key: &str) -> bool {
    let is_email = key.split_once('@').is_some_and(|(user, host)| {
        !user.is_empty() && host.contains('.') && !host.starts_with("odata")
    });
    let is_hex = key.len() >= 24 && key.bytes().all(|b| b.is_ascii_hexdigit() || b == b'-');
    key.contains("://") || is_email || is_hex
}

/// A number, a date or an IP address: a field name only if it keeps coming back.
fn is_serial(key: &str) -> bool {
    key.starts_with(|first: char| first.is_ascii_digit())
        && key.bytes().all(|byte| byte.is_ascii_digit() || b"-.:/TZ ".contains(&byte))
}
