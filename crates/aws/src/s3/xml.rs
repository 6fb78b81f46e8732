//! The parts of S3's XML answers that we read.

use serde::Deserialize;

/// An answer, by the name of its root element.
#[derive(Deserialize)]
pub(crate) enum Document {
    #[serde(rename = "ListBucketResult")]
    Listing(Listing),
    #[serde(rename = "InitiateMultipartUploadResult", rename_all = "PascalCase")]
    UploadBegun {
        upload_id: String,
    },
    #[serde(rename = "CompleteMultipartUploadResult")]
    UploadCompleted {},
    #[serde(rename = "ListMultipartUploadsResult")]
    OpenUploads {
        #[serde(rename = "Upload", default)]
        uploads: Vec<OpenUpload>,
    },
    Error {},
}

impl Document {
    /// `None` unless the document is whole and has every element that we need.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        quick_xml::de::from_reader(bytes).ok()
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Listing {
    pub is_truncated: String,
    pub next_continuation_token: Option<String>,
    pub encoding_type: Option<String>,
    #[serde(default)]
    pub contents: Vec<ListedObject>,
    #[serde(default)]
    pub common_prefixes: Vec<ListedFolder>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct ListedObject {
    pub key: String,
    #[serde(rename = "ETag", default)]
    pub etag: String,
    pub size: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct ListedFolder {
    pub prefix: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct OpenUpload {
    pub key: String,
    pub upload_id: Option<String>,
}

/// What a refusal says, whatever its root element is called.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct ErrorDetail {
    pub code: Option<String>,
    pub message: Option<String>,
    /// Services other than S3 wrap the `Error` element in an `ErrorResponse`.
    error: Option<Box<ErrorDetail>>,
}

impl ErrorDetail {
    /// Empty if the body is not XML.
    pub fn parse(bytes: &[u8]) -> Self {
        let mut root: Self = quick_xml::de::from_reader(bytes).unwrap_or_default();
        root.error.take().map_or(root, |inner| *inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LISTING: &str = r#"<?xml version="1.0" encoding="UTF-8"?>
        <ListBucketResult xmlns="http://s3.amazonaws.com/doc/2006-03-01/">
          <IsTruncated>false</IsTruncated>
          <Contents><Key> a &amp; b&#10; </Key><ETag>&quot;1&quot;</ETag><Size>3</Size></Contents>
          <CommonPrefixes><Prefix>b/</Prefix></CommonPrefixes>
          <Contents><Key> </Key><Size>0</Size><Owner><ID>7</ID></Owner></Contents>
        </ListBucketResult>"#;
    const COMPLETED: &str =
        "<CompleteMultipartUploadResult> <Key>a</Key> </CompleteMultipartUploadResult>";

    #[test]
    fn keys_keep_their_spaces_and_may_lie_between_folders() {
        let Some(Document::Listing(listing)) = Document::parse(LISTING.as_bytes()) else {
            panic!("the listing was not read");
        };
        let keys: Vec<&str> = listing.contents.iter().map(|object| &*object.key).collect();
        assert_eq!(keys, [" a & b\n ", " "]);
        assert_eq!(listing.common_prefixes.len(), 1);
    }

    #[test]
    fn answer_that_is_cut_off_anywhere_is_no_document() {
        for whole in [LISTING, COMPLETED].map(str::as_bytes) {
            assert!(Document::parse(whole).is_some());
            for end in 0..whole.len() {
                assert!(Document::parse(&whole[..end]).is_none(), "cut at {end}");
            }
        }
    }

    #[test]
    fn error_is_found_at_the_root_or_just_below_it() {
        let error = "<Error><Code>SlowDown</Code><Message>wait</Message></Error>";
        assert!(matches!(Document::parse(error.as_bytes()), Some(Document::Error {})));
        for body in [error, &format!("<ErrorResponse>{error}</ErrorResponse>")] {
            assert_eq!(ErrorDetail::parse(body.as_bytes()).code.as_deref(), Some("SlowDown"));
        }
    }
}
