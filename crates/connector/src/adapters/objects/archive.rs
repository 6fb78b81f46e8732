//! The files in a zip archive as objects, each with a checkpoint of its own.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use skippr_decode::{Opened, ReadError, Unpacker, zip};

use super::table_logs::{self, Tables};
use super::{Object, ObjectSource, is_by_product};
use crate::Opener;

/// Stands between an archive's key and a path within it.
pub const SEPARATOR: &str = "!/";
/// Bounds the nesting of archives, since an archive can contain itself.
const MAX_NESTING: usize = 3;

/// Lists an archive's members as objects. They reopen the archive when needed, and keep no file
/// open. With no `source`, all members are wanted.
pub fn members(
    archive: &Object,
    file: &Arc<File>,
    source: Option<&dyn ObjectSource>,
    unpacker: &Unpacker,
) -> Result<Vec<Object>, ReadError> {
    if archive.key.matches(SEPARATOR).count() >= MAX_NESTING {
        let cause = format!("it lies within {MAX_NESTING} other archives");
        return Err(ReadError::Refused { cause, fix: "unpack it first".into() });
    }
    let shared = Arc::new(SharedArchive {
        file: Mutex::new(Arc::downgrade(file)),
        open: archive.open.clone(),
        unpacker: unpacker.clone(),
    });
    let sheets = source.map(|source| source.sheets().version_suffix()).unwrap_or_default();
    let object = |member: zip::Member| {
        let shared = shared.clone();
        let (key, namespace) = (
            format!("{}{SEPARATOR}{}", archive.key, member.path),
            source.and_then(|source| source.member_namespace(archive, &member.path)),
        );
        let routing = source.map(|source| source.member_routing(archive, &member.path));
        let (bytes, checksum) = (member.bytes, member.checksum);
        let version = format!("{bytes}:{checksum:08x}{sheets}");
        let open = Arc::new(move || Ok(member.open(shared.file()?)?.into()));
        Object {
            namespace,
            routing: routing.unwrap_or_default(),
            live: archive.live.clone(),
            ..Object::new(key, version, bytes, open)
        }
    };
    let is_wanted = |member: &zip::Member| {
        !member.path.split('/').any(is_junk)
            && source.is_none_or(|source| source.wants_member(&member.path))
    };
    let all = zip::members(file)?;
    let path_of = |member: &zip::Member| format!("./{}", member.path);
    let tables: Tables =
        all.iter().filter_map(|member| table_logs::of_key(&path_of(member))).collect();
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
struct SharedArchive {
    file: Mutex<Weak<File>>,
    open: Opener,
    unpacker: Unpacker,
}

impl SharedArchive {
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
