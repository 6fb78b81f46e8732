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
        let path = take_path(&mut value).ok_or(MISFIT)?;
        let mut types: Vec<_> =
            [true, false].into_iter().filter_map(|counts| self.type_at(&path, counts)).collect();
        types.dedup();
        let mut fitting = types.into_iter().filter_map(|ty| {
            let mut record = Vec::with_capacity(4 * value.len());
            values::write_record(&DynamicMessage::decode(ty.clone(), value).ok()?, &mut record)?;
            Some((ty, record))
        });
        let (ty, record) = fitting.next().ok_or(MISFIT)?;
        if fitting.next().is_some() {
            return Err("it fits two nested types of its Protobuf schema, and either may be meant");
        }
        if !self.samples.contains_key(ty.full_name()) {
            let sample = written(|out| values::write_sample(&ty, &mut Vec::new(), out));
            self.samples.insert(ty.full_name().into(), sample);
        }
        Ok((record, &self.samples[ty.full_name()]))
    }

    /// Each map has a nested type for its entries. Some producers count those, and others do not.
    fn type_at(&self, path: &[usize], counts_maps: bool) -> Option<MessageDescriptor> {
        let outermost = self.file.messages().nth(path.first().copied().unwrap_or(0))?;
        let ty = path.iter().skip(1).try_fold(outermost, |ty, &index| {
            ty.child_messages().filter(|inner| counts_maps || !inner.is_map_entry()).nth(index)
        });
        ty.filter(|ty| !ty.is_map_entry())
    }
}

/// A message starts with the path to its type: a count, and an index for each level of nesting.
/// An empty path stands for the file's first type.
fn take_path(value: &mut &[u8]) -> Option<Vec<usize>> {
    // They are zigzag varints, whose odd values are negative.
    let mut next = || {
        let zigzag = decode_varint(value).ok().filter(|zigzag| zigzag % 2 == 0)?;
        usize::try_from(zigzag / 2).ok()
    };
    (0..next()?).map(|_| next()).collect()
}
