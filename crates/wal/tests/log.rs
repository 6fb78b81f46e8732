//! The commit protocol on a real disk: takeovers, snapshots and damage.

use std::fs;
use std::io::Write;
use std::sync::Arc;

use skippr_wal::{
    Change, Checkpoint, CheckpointUpdate, FORMAT_VERSION, LocalStore, Log, Store, TableId, Worker,
    disk, read_state,
};
use tempfile::TempDir;

fn store() -> (TempDir, Arc<LocalStore>) {
    let folder = TempDir::new().unwrap();
    let store = LocalStore::new(folder.path().into(), folder.path().into());
    (folder, Arc::new(store))
}

fn step(from: u64) -> Vec<Change> {
    let at = |position: u64| (position > 0).then(|| Checkpoint::new(&position).unwrap());
    vec![Change::Checkpoint(CheckpointUpdate {
        key: "input".into(),
        from: at(from),
        to: at(from + 1),
    })]
}

fn position(store: &dyn Store) -> u64 {
    read_state(store).unwrap().checkpoints.read("input").unwrap().unwrap()
}

#[test]
fn put_has_one_winner_and_never_overwrites() {
    let (_folder, store) = store();
    let winners: Vec<u8> = std::thread::scope(|scope| {
        let store = &store;
        let put =
            |n: u8| scope.spawn(move || store.put_if_absent("a/k", &[n]).unwrap().then_some(n));
        let racers: Vec<_> = (0..8).map(put).collect();
        racers.into_iter().filter_map(|racer| racer.join().unwrap()).collect()
    });
    assert_eq!(store.get("a/k").unwrap(), Some(winners));
    assert_eq!(store.list("a").unwrap(), ["k"]);
}

#[test]
fn writer_that_was_taken_over_cannot_commit() {
    let (_folder, store) = store();
    let mut stale = Log::claim(store.clone()).unwrap();
    Log::claim(store.clone()).unwrap().commit(step(0)).unwrap();
    assert!(stale.commit(step(0)).err().unwrap().what.contains("another writer"));
    assert!(stale.sweep().is_err());
}

#[test]
fn writer_that_slept_through_a_snapshot_cannot_commit() {
    let (_folder, store) = store();
    let mut stale = Log::claim(store.clone()).unwrap();
    let mut fresh = Log::claim(store.clone()).unwrap();
    (0..3).for_each(|from| _ = fresh.commit(step(from)).unwrap());
    fresh.snapshot().unwrap();
    assert!(stale.commit(step(0)).err().unwrap().what.contains("another writer"));
    assert_eq!(position(&*store), 3);
}

#[test]
fn same_input_cannot_be_committed_twice() {
    let (_folder, store) = store();
    let mut log = Log::claim(store.clone()).unwrap();
    log.commit(step(0)).unwrap();
    assert!(log.commit(step(0)).is_err());
    assert_eq!(position(&*store), 1);
}

#[test]
fn snapshots_keep_the_log_short() {
    let (_folder, store) = store();
    let mut log = Log::claim(store.clone()).unwrap();
    for from in 0..100 {
        log.commit(step(from)).unwrap();
        log.snapshot_if_due(|| false).unwrap();
    }
    assert!(store.list("commits").unwrap().len() <= 32);
    assert_eq!(store.list("snapshots").unwrap().len(), 1);
    assert_eq!(&read_state(&*store).unwrap(), log.state());
}

#[test]
fn sweep_takes_only_what_no_commit_can_name() {
    let (folder, store) = store();
    let put = |log: &mut Log| {
        let mut file = disk::scratch_file(folder.path()).unwrap();
        file.write_all(b"rows").unwrap();
        log.new_segment().fill(file, 1).unwrap()
    };
    let mut old = Log::claim(store.clone()).unwrap();
    let (kept, _orphan) = (put(&mut old), put(&mut old));
    old.commit(vec![Change::Append { table: TableId::DeadLetters, segment: kept.clone() }])
        .unwrap();
    let awaiting_commit = put(&mut Log::claim(store.clone()).unwrap());
    old.sweep().unwrap();
    assert_eq!(store.list("segments").unwrap(), [kept.name, awaiting_commit.name]);
}

#[test]
fn damaged_missing_or_newer_commit_stops_the_reader_and_is_named() {
    let (folder, store) = store();
    let mut log = Log::claim(store.clone()).unwrap();
    (0..2).for_each(|from| _ = log.commit(step(from)).unwrap());
    let path = folder.path().join("commits/00000000000000000002");
    let good = fs::read_to_string(&path).unwrap();
    let complaint = || read_state(&*store).unwrap_err().to_string();

    fs::write(&path, good.replace("input", "inpux")).unwrap();
    assert!(complaint().contains("00000000000000000002") && complaint().contains("checksum"));
    let [now, next] = [0, 1].map(|later| format!("skippr-commit {}", FORMAT_VERSION + later));
    fs::write(&path, good.replace(&now, &next)).unwrap();
    assert!(complaint().contains("newer skipprd"));
    fs::remove_file(&path).unwrap();
    assert!(complaint().contains("missing"));
}

#[test]
fn racing_workers_make_each_step_once_through_snapshots() {
    let (_folder, store) = store();
    let work = |index| {
        let (mut log, mut won) = (Log::join(store.clone(), Worker { index, count: 4 }).unwrap(), 0);
        loop {
            let at = log
                .state()
                .checkpoints
                .get("input")
                .map_or(0, |checkpoint| checkpoint.read().unwrap());
            if at == 200 {
                return won;
            }
            match log.commit(step(at)) {
                Ok(_) => won += 1,
                Err(error) => assert!(error.is_conflict(), "{error}"),
            }
            if at % 16 == u64::from(index) {
                log.snapshot().unwrap();
            }
        }
    };
    let wins: u64 = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..4).map(|index| scope.spawn(move || work(index))).collect();
        workers.into_iter().map(|worker| worker.join().unwrap()).sum()
    });
    assert_eq!((wins, position(&*store)), (200, 200));
}

#[test]
fn sweep_spares_the_segments_of_a_worker_until_it_has_gone() {
    let (folder, store) = store();
    let [mut one, mut other] =
        [0, 1].map(|index| Log::join(store.clone(), Worker { index, count: 2 }).unwrap());
    other.new_segment().fill(disk::scratch_file(folder.path()).unwrap(), 1).unwrap();
    let mut left_by_sweep = || {
        one.refresh()
            .and_then(|()| one.sweep())
            .map(|()| store.list("segments").unwrap().len())
            .unwrap()
    };
    assert_eq!(left_by_sweep(), 1);
    other.leave().unwrap();
    assert_eq!(left_by_sweep(), 0);
}
