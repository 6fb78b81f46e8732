//! The files in a zip archive as objects, each with a checkpoint of its own.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use skippr_formats::{Opened, ReadError, Unpacker, zip};

use crate::source::table_logs::{self, Tables};
use crate::source::{Object, Opener, Source, is_by_product};

/// Stands between an archive's key and a path within it.
pub(super) const SEPARATOR: &str = "!/";
/// An archive can hold itself.
const MAX_NESTING: usize = 3;

/// The members can be opened for as long as the archive can. They keep no file open themselves.
pub(super) fn members(
    archive: &Object,
    file: &Arc<File>,
    source: &dyn Source,
    unpacker: &Unpacker,
) -> Result<Vec<Object>, ReadError> {
    if archive.key.matches(SEPARATOR).count() >= MAX_NESTING {
        let cause = format!("it lies within {MAX_NESTING} other archives");
        return Err(ReadError::Refused { cause, fix: "unpack it first".into() });
    }
    let shared = Arc::new(Shared {
        file: Mutex::new(Arc::downgrade(file)),
        open: archive.open.clone(),
        unpacker: unpacker.clone(),
    });
    let object = |member: zip::Member| {
        let shared = shared.clone();
        let (key, namespace) = (
            format!("{}{SEPARATOR}{}", archive.key, member.path),
            source.member_namespace(archive, &member.path),
        );
        let (version, bytes) = (format!("{}:{:08x}", member.bytes, member.checksum), member.bytes);
        let open = Arc::new(move || Ok(member.open(shared.file()?)?.into()));
        Object { namespace, live: archive.live.clone(), ..Object::new(key, version, bytes, open) }
    };
    let is_wanted = |member: &zip::Member| {
        !member.path.split('/').any(is_junk) && source.wants_member(&member.path)
    };
    let all = zip::members(file)?;
    let path_of = |member: &zip::Member| format!("./{}", member.path);
    let tables: Tables = all.iter().filter_map(|own| table_logs::of_key(&path_of(own))).collect();
    let wanted: Vec<_> = all.into_iter().filter(is_wanted).collect();
    for (folder, format) in tables {
        if wanted.iter().any(|member| Path::new(&path_of(member)).starts_with(&folder)) {
            let cause = format!("it holds {format} table, and {}", table_logs::CAUSE);
            return Err(ReadError::Refused { cause, fix: table_logs::FIX.into() });
        }
    }
    Ok(wanted.into_iter().map(object).collect())
}

fn is_junk(name: &str) -> bool {
    is_by_product(name) && !matches!(name, "." | "..")
}

/// An archive's file, which is opened again only if no member has it open.
struct Shared {
    file: Mutex<Weak<File>>,
    open: Opener,
    unpacker: Unpacker,
}

impl Shared {
    fn file(&self) -> io::Result<Arc<File>> {
        let mut known = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(file) = known.upgrade() {
            return Ok(file);
        }
        let Opened::Zip(file) = self.unpacker.open((self.open)()?)? else {
            return Err(io::ErrorKind::InvalidData.into());
        };
        let file = Arc::new(file);
        *known = Arc::downgrade(&file);
        Ok(file)
    }
}
