//! The loads of `skipprd load`, which are written aside and then moved into the sink's folder.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use skippr_connector::{Load, Receipt, Sink};
use skippr_error::{Context, Result};
use skippr_folders::{Footer, Occupants};
use skippr_wal::{WorkFolder, disk};
use walkdir::WalkDir;

use crate::sink::FileSink;

/// One rename, which is undone by its reverse.
struct Move {
    from: PathBuf,
    to: PathBuf,
    flags: RenameFlags,
}

impl FileSink {
    pub(crate) fn occupants(&self, table: &str) -> Result<Occupants> {
        let (folder, mut files) = (self.table_folder(table), Vec::new());
        for entry in WalkDir::new(&folder).min_depth(1).into_iter().filter(|_| folder.exists()) {
            let entry = entry.map_err(io::Error::from).context(|| self.unusable())?;
            let path = entry.path().strip_prefix(&folder).unwrap_or(entry.path());
            let bytes = entry.metadata().map_or(0, |found| found.len());
            files.extend(
                (!entry.file_type().is_dir()).then(|| (path.to_string_lossy().into(), bytes)),
            );
        }
        Ok(Occupants::among(files))
    }

    pub(crate) fn footer(&self, table: &str, name: &str) -> Result<Footer> {
        let path = self.table_folder(table).join(name);
        let footer = fs::File::open(&path).and_then(|file| Footer::of(&file));
        footer.context(|| format!("cannot read {}", path.display()))
    }

    /// See [`Sink::deliver_all`].
    pub(crate) fn deliver_aside(
        &self,
        loads: &[Load],
        must_be_empty: bool,
    ) -> Result<Vec<(usize, Receipt)>> {
        let root = &self.folder;
        let nearest = if root.exists() { root } else { root.parent().unwrap_or(root) };
        let work = disk::create_folder(nearest).and_then(|()| WorkFolder::new_in(nearest));
        let work = work.context(|| self.failure())?;
        let aside = FileSink { folder: work.path().join("new"), ..self.clone() };
        disk::create_folder(&aside.folder).context(|| self.failure())?;
        let deliver = |(at, load)| aside.deliver(load).map(|receipt| (at, receipt));
        let receipts = loads.iter().enumerate().map(deliver).collect::<Result<_>>()?;

        // Keeps two loads from both finding a table empty.
        let lock = fs::File::open(nearest).context(|| self.failure())?;
        lock.lock().context(|| self.failure())?;
        let mut moves = Vec::new();
        if root.exists() {
            for load in loads {
                let (table, place) = (&load.id.table, format!("{}/{}", self.name, load.id.table));
                let displaced = self.occupants(table)?.displaced_by(load, must_be_empty, &place)?;
                let [from, to] = [&aside, self].map(|sink| sink.table_folder(table));
                moves.extend(moves_into(from, to, &displaced).context(|| self.failure())?);
            }
        } else {
            moves.push(Move { from: aside.folder, to: root.clone(), flags: RenameFlags::empty() });
        }
        make_all(&moves).context(|| self.failure()).map(|()| receipts)
    }
}

/// What brings the files of the folder `from` into the table's folder `to`, and the `displaced` ones
/// out of it. It is a single rename wherever that can do it.
fn moves_into(from: PathBuf, to: PathBuf, displaced: &[String]) -> io::Result<Vec<Move>> {
    let plain = |from, to| Move { from, to, flags: RenameFlags::empty() };
    let Ok(present) = fs::symlink_metadata(&to) else {
        return Ok(Vec::from_iter(from.exists().then(|| plain(from, to))));
    };
    disk::create_folder(&from)?;
    let (new, all_go) = (disk::names_in(&from)?, disk::names_in(&to)?.len() == displaced.len());
    if present.is_dir() && all_go && !displaced.is_empty() && can_exchange(&from) {
        fs::set_permissions(&from, present.permissions())?;
        return Ok(vec![Move { from, to, flags: RenameFlags::EXCHANGE }]);
    }
    let arrivals = new.iter().map(|name| plain(from.join(name), to.join(name)));
    let departures = displaced.iter().map(|name| plain(to.join(name), from.join(name)));
    Ok(arrivals.chain(departures).collect())
}

/// Some file systems, such as NFS, cannot swap two names.
fn can_exchange(folder: &Path) -> bool {
    let swap = || {
        let [one, other] = [(); 2].map(|()| disk::scratch_file(folder));
        Ok::<_, io::Error>(renameat_with(
            CWD,
            one?.path(),
            CWD,
            other?.path(),
            RenameFlags::EXCHANGE,
        )?)
    };
    swap().is_ok()
}

/// Makes the moves with nothing slow between them, or else undoes those that it has made.
fn make_all(moves: &[Move]) -> io::Result<()> {
    for (done, Move { from, to, flags }) in moves.iter().enumerate() {
        if let Err(error) = renameat_with(CWD, from, CWD, to, *flags) {
            for Move { from, to, flags } in moves[..done].iter().rev() {
                let _ = renameat_with(CWD, to, CWD, from, *flags);
            }
            return Err(error.into());
        }
    }
    let ends = moves.iter().flat_map(|one| [&one.from, &one.to]);
    let folders = std::collections::BTreeSet::from_iter(ends.filter_map(|path| path.parent()));
    folders.into_iter().try_for_each(disk::sync_folder)
}
