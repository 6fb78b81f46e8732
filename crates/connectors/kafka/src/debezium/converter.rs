//! Undoes what a converter of Kafka Connect has made of a key or a value.

use std::borrow::Cow;
use std::sync::Arc;

use super::ConnectType;
use crate::schemas::{Decoded, Unframed};
use crate::tagged::{connect_parts, field, members, written};

/// A key or a value, whose times and decimals are still as Connect spells them.
pub(crate) struct Payload<'a> {
    pub json: Cow<'a, [u8]>,
    /// [`ConnectType::Unchanged`] if it came with no schema.
    pub ty: &'a ConnectType,
    /// Of an envelope: shows the types of its rows.
    pub row_sample: &'a [u8],
}

/// It remembers the last schema, since the next message has the same as a rule.
pub(crate) struct Converter {
    schema: Vec<u8>,
    avro: Option<Arc<skippr_decode::avro::AvroSchema>>,
    ty: ConnectType,
    row_sample: Vec<u8>,
}

impl Converter {
    pub fn new() -> Self {
        Self { schema: Vec::new(), avro: None, ty: ConnectType::Unchanged, row_sample: Vec::new() }
    }

    /// The error is a cause.
    pub fn open<'a>(
        &'a mut self,
        message: Unframed<'a>,
        record_bytes: usize,
    ) -> Result<Payload<'a>, String> {
        match &message {
            Unframed::Protobuf(..) => {
                return Err("it is Protobuf, which does not show a null from a zero; Debezium's \
                            changes are read from JSON and Avro"
                    .into());
            }
            Unframed::Avro(schema, ty, _)
                if !self.avro.as_ref().is_some_and(|last| Arc::ptr_eq(last, schema)) =>
            {
                let known = members(schema.sample()).and_then(|all| field(&all, "after"));
                self.remember((*ty).clone(), Some(known.unwrap_or(b"null")));
                (self.avro, self.schema) = (Some(Arc::clone(schema)), Vec::new());
            }
            _ => {}
        }
        let is_avro = matches!(message, Unframed::Avro(..));
        let Decoded { mut json, .. } = message.decode(record_bytes)?;
        if !is_avro {
            let (schema, payload) = connect_parts(&json)
                .map_or((&b"null"[..], None), |(schema, payload)| (schema, Some(payload.to_vec())));
            if schema != self.schema {
                let parsed =
                    serde_json::from_slice(schema).map_err(|_| "its schema is too deep")?;
                self.remember(ConnectType::of_json(&parsed), None);
                (self.avro, self.schema) = (None, schema.into());
            }
            json = payload.map_or(json, Cow::Owned);
        }
        Ok(Payload { json, ty: &self.ty, row_sample: &self.row_sample })
    }

    fn remember(&mut self, ty: ConnectType, avro_sample: Option<&[u8]>) {
        let sample = written(|out| ty.field(b"after").write_sample(avro_sample, out));
        self.row_sample = if sample.starts_with(b"{") { sample } else { b"{}".into() };
        self.ty = ty;
    }
}
