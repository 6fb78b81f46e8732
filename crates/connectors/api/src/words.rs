//! What APIs call the parts of their replies. Each list has [`folded`] names, with spaces between.

use crate::json::folded;

/// The list of records, and the objects around it.
pub(crate) const RECORD_LISTS: &str = "data items results result records rows value values entries \
    entry hits docs response elements features content list objects embedded d nodes member";
/// Counts of the records on all pages, the surest first.
pub(crate) const TOTALS: &str = "totalcount total totalresults totalitems totalrecords totalelements \
    totalentries totalsize totalrows totalhits nbhits numfound odatacount filteredtablerowscount \
    wptotal paginationtotalcount count";
pub(crate) const ESTIMATES: &str = "resultsizeestimate estimatedtotalhits";
pub(crate) const PAGE_COUNTS: &str =
    "totalpages wptotalpages nbpages pagecount paginationpagecount lastpage pages";
/// Flags that are set if more pages follow, and flags that are set if none does.
pub(crate) const MORE_FLAGS: &str = "hasmore hasnext hasnextpage hasmorepages more moreresults \
    morerecords moreitemsincollection istruncated exceededtransferlimit";
pub(crate) const LAST_FLAGS: &str = "islast islastpage last done endofstream";
/// What is sent back to get the next page, if its name does not start with `next`.
pub(crate) const TOKENS: &str = "cursor after endcursor aftercursor pagetoken paginationtoken \
    continue continuation continuationtoken mscontinuation scrollid marker bookmark lastevaluatedkey";
/// Members that show an object to be a page, though they do not lead to the next.
pub(crate) const PAGE_MARKS: &str =
    "ok page offset limit maxresults startat perpage pagesize paging pagination responsemetadata";
pub(crate) const MESSAGES: &str = "message msg detail errormessage note information";
pub(crate) const ERRORS: &str = "error errors errormessage errormessages errorcode fault";
/// Parts of the names of members that are about a reply, and are not its records.
const ABOUT_THE_REPLY: &str = "meta link page paging pagination cursor next prev total count offset \
    limit more status success error warning message request size start skip token took time \
    included kind etag object url code version odata context last first max info summary view";

pub(crate) fn is_among(name: &str, words: &str) -> bool {
    let name = folded(name);
    words.split(' ').any(|word| word == name)
}

/// The last step of a path, without any prefix such as `hydra:`.
pub(crate) fn word_of(path: &str) -> &str {
    if path.starts_with("@odata.") { path } else { path.rsplit(['.', ':']).next().unwrap_or(path) }
}

pub(crate) fn is_about_the_reply(name: &str) -> bool {
    let name = folded(name);
    name == "ok" || ABOUT_THE_REPLY.split(' ').any(|word| name.contains(word))
}

/// Such as `next`, `nextPageToken` or `next_url`, but not `next_billing_date`.
pub(crate) fn is_about_next(name: &str) -> bool {
    let name = folded(name);
    name.trim_start_matches("odata").strip_prefix("next").is_some_and(|ending| {
        ending.is_empty()
            || is_among(ending, "url uri link href recordsurl cursor token offset marker")
            || ["page", "start", "continuation"].iter().any(|start| ending.starts_with(start))
    })
}

/// Whether a name is of paging wherever it stands.
pub(crate) fn is_plainly_of_paging(name: &str) -> bool {
    let is_of_two_words = folded(name).len() > "count".len();
    is_of_two_words
        && (is_about_next(name)
            || [TOTALS, PAGE_COUNTS, MORE_FLAGS].iter().any(|it| is_among(name, it)))
}
