//! Listings, in the order of the keys' bytes.

use percent_encoding::percent_decode_str;

use super::Bucket;
use super::xml::{Document, ListedObject, Listing};
use crate::failure::Outcome;
use crate::request::{Proof, Request};

/// One version of one object.
#[derive(Clone, Debug)]
pub struct Entry {
    pub key: String,
    /// Without its quotes.
    pub etag: String,
    pub bytes: u64,
}

pub struct Page {
    pub entries: Vec<Entry>,
    pub folders: Vec<String>,
}

impl Bucket {
    /// Every object whose key starts with `prefix` and comes after `start_after`.
    pub fn list(&self, prefix: &str, start_after: Option<&str>) -> Outcome<Vec<Entry>> {
        let mut entries = Vec::new();
        for page in self.pages(prefix, start_after.map(|key| ("start-after", key))) {
            entries.extend(page?.entries);
        }
        entries.sort_by(|a, b| a.key.cmp(&b.key));
        entries.dedup_by(|a, b| a.key == b.key);
        Ok(entries)
    }

    /// The folders just below `prefix`, as prefixes.
    pub fn folders(&self, prefix: &str) -> Outcome<Vec<String>> {
        let pages = self.pages(prefix, Some(("delimiter", "/"))).map(|page| Ok(page?.folders));
        pages.collect::<Outcome<Vec<_>>>().map(|folders| folders.concat())
    }

    pub fn pages<'a>(
        &'a self,
        prefix: &'a str,
        option: Option<(&'a str, &'a str)>,
    ) -> impl Iterator<Item = Outcome<Page>> + 'a {
        let mut next = Some(String::new());
        std::iter::from_fn(move || {
            let token = next.take()?;
            let mut query = vec![("list-type", "2"), ("encoding-type", "url"), ("prefix", prefix)];
            query.extend(option);
            query.extend((!token.is_empty()).then_some(("continuation-token", &*token)));
            let request = Request {
                proof: Proof::Xml(|answer| matches!(answer, Document::Listing(_))),
                what: format!("cannot list {}", self.uri(prefix)),
                action: "s3:ListBucket".into(),
                resource: format!("the bucket {}", self.name),
                ..self.request("GET", "", &query)
            };
            Some(self.document(&request).and_then(|answer| {
                let Document::Listing(mut listing) = answer else {
                    return Err(self.garbled(&request));
                };
                if listing.is_truncated == "true" {
                    let further = listing
                        .next_continuation_token
                        .take()
                        .filter(|further| !further.is_empty() && *further != token);
                    next = Some(further.ok_or_else(|| self.garbled(&request))?);
                }
                Ok(page(listing))
            }))
        })
    }
}

fn page(listing: Listing) -> Page {
    let key = |text: String| match listing.encoding_type.as_deref() {
        Some("url") => percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned(),
        _ => text,
    };
    let entry = |object: ListedObject| Entry {
        key: key(object.key),
        etag: object.etag.trim_matches('"').into(),
        bytes: object.size,
    };
    let folders = listing.common_prefixes.into_iter().filter_map(|folder| folder.prefix);
    Page {
        entries: listing.contents.into_iter().map(entry).collect(),
        folders: folders.map(key).collect(),
    }
}
