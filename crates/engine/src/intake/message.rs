//! Reads one message as a small file.

use std::io::Cursor;

use skippr_formats::{Chunk, ChunkReader, Guess, ReadError, Reason, Step, Text, Unpacker};

/// It will not be read again, so one that gives no record is kept as a dead letter.
pub(super) fn chunks(
    body: &[u8],
    namespace: &str,
    unpacker: &Unpacker,
    guesses: &mut Vec<Guess>,
) -> Vec<Chunk> {
    let mut read = || {
        let content =
            unpacker.open((Box::new(Cursor::new(body.to_vec())) as Text).into())?.content()?;
        let name = format!("a message of {namespace}");
        let (mut reader, mut chunks) =
            (ChunkReader::new(content, &name, &unpacker.options, &unpacker.limits), Vec::new());
        while let Step::Chunk(chunk) = reader.step()? {
            chunks.push(chunk);
        }
        guesses.extend(reader.take_guesses());
        Ok(chunks)
    };
    let is_empty_list = || body.iter().filter(|byte| !byte.is_ascii_whitespace()).eq(b"[]");
    let cause = match read() {
        Ok(chunks) if chunks.is_empty() && !is_empty_list() => "it holds no record".into(),
        Ok(chunks) => return chunks,
        Err(ReadError::Refused { cause, .. }) => cause,
        Err(ReadError::Io(error)) => error.to_string(),
    };
    vec![Chunk::rejected(body.into(), Reason::Message(cause))]
}
