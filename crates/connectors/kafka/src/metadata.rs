//! The fields that say what came with a message's value.

use std::ffi::CStr;
use std::ptr;

use rdkafka::Message;
use rdkafka::bindings::{rd_kafka_header_get_all, rd_kafka_message_headers};
use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as FOUND;
use skippr_connector::FieldFate;
use skippr_decode::FolderKey;
use skippr_decode::tagged::close;
use skippr_error::{Error, Result};
use skippr_schema::names::MESSAGE_FIELDS;
use skippr_schema::{Tag, Type};

use crate::keys::{Key, is_text};
use crate::tagged::{self, write_null, written};

pub(crate) const KEY: &str = MESSAGE_FIELDS[0];
const HEADERS: &str = MESSAGE_FIELDS[1];
const TIMESTAMP: &str = MESSAGE_FIELDS[2];
const PARTITION: &str = MESSAGE_FIELDS[3];
const OFFSET: &str = MESSAGE_FIELDS[4];
/// For a key that is no text. In one column with text, it could not be told from its base64.
pub(crate) const KEY_BYTES: &str = "_skippr_key_bytes";
const PREFIX: &str = "_skippr_";

/// Which of the fields land.
#[derive(Clone, Default)]
pub(crate) struct Metadata {
    fields: Vec<&'static str>,
    /// The config has listed them.
    is_listed: bool,
    /// The key is dropped or hashed, so every kind of key must be in the one field.
    is_key_private: bool,
}

impl Metadata {
    pub fn new(include: Option<bool>, listed: Option<Vec<String>>, place: &str) -> Result<Self> {
        let refusal = |problem: &str| Error::config(format!("{place}: metadata_fields {problem}"));
        let mut fields = MESSAGE_FIELDS.to_vec();
        fields.retain(|_| include == Some(true));
        let Some(listed) = listed else { return Ok(Self { fields, ..Self::default() }) };
        if fields.is_empty() {
            return Err(
                refusal("applies only with include_metadata").fix("set `include_metadata: true`")
            );
        }
        let is_named = |field: &str, name: &str| field.strip_prefix(PREFIX) == Some(name);
        if let Some(name) = listed.iter().find(|name| !fields.iter().any(|it| is_named(it, name))) {
            return Err(refusal(&format!("has no \"{name}\""))
                .fix("choose from key, headers, timestamp, partition and offset"));
        }
        fields.retain(|field| listed.iter().any(|name| is_named(field, name)));
        Ok(Self { fields, is_listed: true, is_key_private: false })
    }

    /// For a pipeline that drops or hashes fields, whose values a key or a header may repeat.
    pub fn concealing(self, fate_of: impl Fn(&str) -> FieldFate, place: &str) -> Result<Self> {
        let is_open = |field: &&str| self.fields.contains(field) && !fate_of(field).is_private;
        let open: Vec<&str> = [KEY, HEADERS].into_iter().filter(is_open).collect();
        if open.is_empty() || self.is_listed {
            return Ok(Self { is_key_private: fate_of(KEY).is_private, ..self });
        }
        let open = open.join(" and ");
        Err(Error::config(format!("{place}: include_metadata would land {open} unchanged"))
            .cause("a key or a header may repeat a field that drop_fields or hash_fields hides")
            .fix(format!(
                "add {open} to hash_fields or drop_fields; or list what may land, as in \
                 `metadata_fields: [timestamp, partition, offset]`"
            )))
    }

    pub fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }

    pub fn has_key(&self) -> bool {
        self.fields.contains(&KEY)
    }

    /// The field in which a key that is no text lands.
    pub fn field_of_binary_keys(&self) -> &'static str {
        if self.is_key_private { KEY } else { KEY_BYTES }
    }

    /// Values that show the types of the fields. That of the key depends on the message.
    pub fn sample(&self) -> Vec<FolderKey> {
        let null = |ty: Type| written(|out| write_null(Tag::of(&ty), out));
        let sample = |&name: &&str| {
            let value = match name {
                HEADERS => {
                    let (text, bytes) = (null(Type::String), null(Type::Binary));
                    let header = [(&b"key"[..], &text[..]), (b"value", &text), (b"bytes", &bytes)];
                    [b"[", &written(|out| tagged::write_object(header, out))[..], b"]"].concat()
                }
                TIMESTAMP => null(Type::Timestamp),
                PARTITION => null(Type::Integer),
                OFFSET => null(Type::Long),
                _ => b"null".into(),
            };
            FolderKey { name: name.into(), value }
        };
        self.fields.iter().map(sample).collect()
    }

    pub fn of(&self, message: &BorrowedMessage, key: &Key) -> Vec<FolderKey> {
        let field = |&name: &&'static str| {
            let (mut name, mut value) = (name, Vec::new());
            match (name, key, message.timestamp().to_millis()) {
                (KEY, Key::Text(text), _) => tagged::write_text(text, &mut value),
                (KEY, Key::Decoded(json), _) => value.clone_from(json),
                (KEY, Key::Bytes(bytes), _) => {
                    name = self.field_of_binary_keys();
                    tagged::write_binary(bytes, &mut value);
                }
                (HEADERS, ..) => write_headers(message, &mut value),
                (TIMESTAMP, _, Some(millis)) => {
                    tagged::write_instant(i128::from(millis) * 1_000_000, &mut value);
                }
                (PARTITION, ..) => {
                    tagged::write_integer(&Type::Integer, message.partition().into(), &mut value);
                }
                (OFFSET, ..) => tagged::write_integer(&Type::Long, message.offset(), &mut value),
                _ => value.extend_from_slice(b"null"),
            }
            FolderKey { name: name.into(), value }
        };
        self.fields.iter().map(field).collect()
    }
}

/// Appends `record`, which is a tagged object, with `fields` added.
pub(crate) fn write_with_fields(record: &[u8], fields: &[FolderKey], out: &mut Vec<u8>) {
    let members = record[1..record.len() - 1].trim_ascii();
    let write_own = |out: &mut Vec<u8>| {
        out.extend_from_slice(members);
        out.extend((!members.is_empty()).then_some(b','));
    };
    // Of two fields with one name, the first keeps it, and that must not be the producer's.
    let has_namesake =
        !fields.is_empty() && memchr::memmem::find(members, PREFIX.as_bytes()).is_some();
    out.push(b'{');
    if !has_namesake {
        write_own(out);
    }
    for FolderKey { name, value } in fields {
        tagged::write_name(name.as_bytes(), out);
        out.extend_from_slice(value);
        out.push(b',');
    }
    if has_namesake {
        write_own(out);
    }
    close(b'}', out);
}

/// A list, since headers have an order and may repeat a key.
fn write_headers(message: &BorrowedMessage, out: &mut Vec<u8>) {
    out.push(b'[');
    for (key, value) in headers(message) {
        out.extend_from_slice(b"{\"key\":");
        tagged::write_text(String::from_utf8_lossy(key).as_bytes(), out);
        match value {
            Some(text) if is_text(text) => {
                out.extend_from_slice(b",\"value\":");
                tagged::write_text(text, out);
            }
            Some(bytes) => {
                out.extend_from_slice(b",\"bytes\":");
                tagged::write_binary(bytes, out);
            }
            None => {}
        }
        out.extend_from_slice(b"},");
    }
    close(b']', out);
}

#[expect(unsafe_code, reason = "the rdkafka crate panics at a header whose key is not UTF-8")]
fn headers<'m>(message: &'m BorrowedMessage) -> impl Iterator<Item = (&'m [u8], Option<&'m [u8]>)> {
    let mut all = ptr::null_mut();
    // SAFETY: the message is valid while it is borrowed, and it owns the list that this finds.
    let has_any = unsafe { rd_kafka_message_headers(message.ptr(), &raw mut all) } == FOUND;
    (0..).take_while(move |_| has_any).map_while(move |index| {
        let (mut key, mut value, mut length) = (ptr::null(), ptr::null(), 0);
        // SAFETY: on success, `key` ends in a NUL, and `value` is null or has `length` bytes. Both
        // live as long as the message.
        unsafe {
            let code =
                rd_kafka_header_get_all(all, index, &raw mut key, &raw mut value, &raw mut length);
            (code == FOUND).then(|| {
                let bytes = || std::slice::from_raw_parts(value.cast(), length);
                (CStr::from_ptr(key).to_bytes(), (!value.is_null()).then(bytes))
            })
        }
    })
}
