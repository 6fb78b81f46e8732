//! Stops a listing whose reply shows pages that nothing leads to, with the setting that would.

use skippr_error::{Error, Result};

use crate::config::PagingConfig;
use crate::json::folded;
use crate::paging::{ONE_PAGE, Standing};
use crate::signs::Signs;
use crate::words::{is_about_next, is_among, word_of};

/// Fails if a page that leads to no other shows signs of more.
pub(crate) fn refuse_unfollowed(
    signs: &Signs,

    paging: &PagingConfig,
    standing: &Standing,
) -> Result<()> {
    let (count, is_alone) = (standing.count, standing.is_first_page);
    let (total, is_unset) = (signs.total.as_ref(), paging.strategy.is_none());
    let by_number = "`paging: {strategy: page, param: page}` or `paging: {strategy: offset, param: \
        offset}`, with the API's name for that parameter";
    let lead = signs.lead.as_ref().filter(|lead| {
        is_alone
            && (is_about_next(word_of(&lead.name)) || total.is_none_or(|(total, _)| *total > count))
    });
    let is_silent =
        is_alone && is_unset && total.is_none() && !signs.knows_next && !standing.has_had_links;
    let (cause, setting) = if let Some(meant) = &signs.meant {
        ("its reply has nothing at paging.path".into(), format!("that to {meant}"))
    } else if let Some(lead) = lead {
        let key = if lead.is_header { "header" } else { "path" };
        let param = match word_of(&lead.name) {
            "nextPageToken" => "pageToken",
            word if is_among(word, "offset after continue marker bookmark") => word,
            _ => "cursor",
        };
        let setting = match folded(&lead.name) {
            name if lead.is_number && name.contains("offset") => {
                "`paging: {strategy: offset}`".into()
            }
            name if lead.is_number && name.ends_with("page") => "`paging: {strategy: page}`".into(),
            _ => format!(
                "`paging: {{strategy: cursor, {key}: {}, param: {param}}}`, with the \
                    API's name for that parameter",
                lead.name
            ),
        };
        (format!("it has a value in \"{}\"", lead.name), setting)
    } else if let Some((true, name)) = &signs.has_more {
        let after = "`paging: {strategy: cursor, path: data.-1.id, param: starting_after}`";
        (format!("\"{name}\" says so"), format!("{by_number}; or one like {after}"))
    } else if let Some((total, name)) = total.filter(|(total, _)| is_alone && *total > count) {
        (format!("\"{name}\" counts {total} records, and it has {count}"), by_number.into())
    } else if let Some((pages, name)) =
        signs.page_count.as_ref().filter(|(pages, _)| is_alone && *pages > 1)
    {
        (format!("\"{name}\" counts {pages} pages"), by_number.into())
    } else if let Some((_, name)) = standing
        .asked_size
        .as_ref()
        .or(signs.size.as_ref())
        .filter(|(size, _)| is_silent && *size == count)
    {
        (
            format!("it has as many records as \"{name}\" allows"),
            format!(
                "{by_number}; or `paging: {{strategy: link}}`, if the API would send that header"
            ),
        )
    } else {
        return Ok(());
    };
    let what = if is_unset {
        "it has more pages, and `paging` is not set"
    } else {
        "it has more pages, and `paging` does not lead to them"
    };
    Err(Error::config(what).cause(cause).fix(format!("set {setting}; {ONE_PAGE}")))
}
