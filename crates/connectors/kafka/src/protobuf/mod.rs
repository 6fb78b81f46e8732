//! Protobuf messages, by a schema from the registry.

mod imports;
mod values;

use std::collections::HashMap;

use prost_reflect::prost::encoding::decode_varint;
use prost_reflect::{DynamicMessage, FileDescriptor, MessageDescriptor};
use protox::Compiler;

use crate::registry::Document;
use crate::tagged::written;
use imports::Imports;

const MISFIT: &str = "it is not one message of its Protobuf schema";

pub(crate) struct ProtobufSchema {
    file: FileDescriptor,
    /// By the full name of each type that has been met.
    samples: HashMap<String, Vec<u8>>,
}

impl ProtobufSchema {
    /// The error is a cause.
    pub fn compile(root: Document, mut references: Vec<Document>) -> Result<Self, String> {
        let name = root.name.clone();
        references.push(root);
        let mut compiler = Compiler::with_file_resolver(Imports(references));
        compiler.open_file(&name).map_err(|error| format!("it does not compile: {error}"))?;
        let file = compiler.descriptor_pool().get_file_by_name(&name).ok_or("it has no content")?;
        Ok(Self { file, samples: HashMap::new() })
    }

    /// The message as a tagged record, and one that shows its types. The error is a cause.
    pub fn print_message(&mut self, mut value: &[u8]) -> Result<(Vec<u8>, &[u8]), &'static str> {
        let ty = self.take_type(&mut value).ok_or(MISFIT)?;
        let message = DynamicMessage::decode(ty.clone(), value).map_err(|_| MISFIT)?;
        let mut record = Vec::with_capacity(4 * value.len());
        values::write_record(&message, &mut record).ok_or(MISFIT)?;
        if !self.samples.contains_key(ty.full_name()) {
            let sample = written(|out| values::write_sample(&ty, &mut Vec::new(), out));
            self.samples.insert(ty.full_name().into(), sample);
        }
        Ok((record, &self.samples[ty.full_name()]))
    }

    /// A message starts with the path to its type: a count, and an index at each level of nesting.
    /// A count of none stands for the file's first type.
    fn take_type(&self, value: &mut &[u8]) -> Option<MessageDescriptor> {
        // They are zigzag varints, whose odd values are negative.
        let mut next = || {
            let zigzag = decode_varint(value).ok().filter(|zigzag| zigzag % 2 == 0)?;
            usize::try_from(zigzag / 2).ok()
        };
        let count = next()?;
        let mut ty = self.file.messages().nth(if count == 0 { 0 } else { next()? })?;
        for _ in 1..count {
            // Producers that work from the text do not count the types that stand for maps.
            let inner = ty.child_messages().filter(|inner| !inner.is_map_entry()).nth(next()?)?;
            ty = inner;
        }
        Some(ty)
    }
}
