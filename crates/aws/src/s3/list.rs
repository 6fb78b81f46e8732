//! Listings, in the order of the keys' bytes.

use percent_encoding::percent_decode_str;

use super::{Bucket, Element};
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
                proof: Proof::Xml("ListBucketResult", Some("IsTruncated")),
                what: format!("cannot list {}", self.uri(prefix)),
                action: "s3:ListBucket".into(),
                resource: format!("the bucket {}", self.name),
                ..self.request("GET", "", &query)
            };
            Some(self.document(&request).and_then(|listing| {
                if listing.text_of("IsTruncated") == Some("true") {
                    let further = listing
                        .text_of("NextContinuationToken")
                        .filter(|own| !own.is_empty() && *own != token);
                    next = Some(further.ok_or_else(|| self.garbled(&request))?.into());
                }
                page(&listing).ok_or_else(|| self.garbled(&request))
            }))
        })
    }
}

fn page(listing: &Element) -> Option<Page> {
    let key = |text: &str| match listing.text_of("EncodingType") {
        Some("url") => percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned(),
        _ => text.to_owned(),
    };
    let entry = |own: &Element| {
        Some(Entry {
            key: key(own.text_of("Key")?),
            etag: own.text_of("ETag").unwrap_or_default().trim_matches('"').into(),
            bytes: own.text_of("Size")?.parse().ok()?,
        })
    };
    Some(Page {
        entries: listing.all("Contents").map(entry).collect::<Option<_>>()?,
        folders: listing
            .all("CommonPrefixes")
            .filter_map(|own| own.text_of("Prefix"))
            .map(key)
            .collect(),
    })
}
