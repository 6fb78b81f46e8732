use chrono::TimeDelta;
use skippr_schema::{Field, Schema, Type};

use super::*;
use crate::runs::OpenRun;

fn minute(number: i64) -> DateTime<Utc> {
    DateTime::UNIX_EPOCH + TimeDelta::minutes(number)
}

/// Of the run that starts in this minute.
fn note(start: i64) -> RunNote {
    let open = OpenRun { id: start.to_string(), started_at: minute(start), worker: None };
    let run = StartedRun { open, verb: RunVerb::Sync, conceals: false };
    RunNote { at: minute(start), run: Some(run), ..RunNote::default() }
}

fn schema(names: impl Iterator<Item = String>) -> Change {
    let schema = Schema::new(names.map(|name| Field::new(&name, Type::Long)).collect());
    Change::Schema { namespace: "t".into(), schema }
}

fn with_table() -> State {
    let mut state = State::default();
    state.apply_commit(vec![schema(["id".into()].into_iter())]).unwrap();
    state
}

fn commit(state: &mut State, rows: u64, note: RunNote) {
    let segment = Segment { rows, ..Segment::default() };
    let append = Change::Append { table: TableId::Rows("t".into()), segment };
    state.apply_commit(vec![append, Change::NoteRun(note.into())]).unwrap();
}

fn run(state: &mut State, start: i64, rows: u64, ending: Ending) {
    commit(state, rows, RunNote { ending: Some(ending), ..note(start) });
}

#[test]
fn week_of_runs_that_find_nothing_is_one_entry() {
    let mut state = with_table();
    run(&mut state, 0, 5, Ending::Ok);
    (1..=10_080).for_each(|start| run(&mut state, start, 0, Ending::Ok));
    let [first, idle] = &state.history.runs[..] else { panic!("not two entries") };
    assert_eq!((first.total.rows, idle.number), (5, 10_081));
    assert_eq!(idle.repeats, Some((10_079, minute(1))));
}

#[test]
fn failure_outlasts_thousands_of_runs_that_went_well() {
    let (mut state, failed) = (with_table(), Ending::Failed { error: "down".into(), fix: None });
    run(&mut state, 0, 1, failed.clone());
    (1..=3_000).for_each(|start| run(&mut state, start, start as u64 % 2, Ending::Ok));
    let runs = &state.history.runs;
    assert_eq!((runs.len(), &runs[0].ending), (MAX_RUNS, &Some(failed)));
    assert!(runs[MAX_RUNS - RECENT_RUNS..].iter().map(|run| run.number).eq(2_972..=3_001));
    assert_eq!(state.history.totals["t"].loaded_rows, 1_501);
}

#[test]
fn run_of_weeks_keeps_its_rows_by_day_and_its_latest_by_minute() {
    let mut state = with_table();
    (0..21 * 1_440).for_each(|at| commit(&mut state, 2, RunNote { at: minute(at), ..note(0) }));
    let Timeline { minutes, hours, days } = &state.history.timeline;
    assert!(days.values().map(|slot| slot.rows).eq([2_880; 21]));
    assert!(hours.values().map(|slot| slot.rows).eq([120; 192]));
    assert!(minutes.values().map(|slot| slot.rows).eq([2; 180]));
}

#[test]
fn history_stays_small_however_much_is_said_and_changed() {
    let mut state = with_table();
    for start in 0..500 {
        let long = |number| format!("{start} {number} {}", "é\"".repeat(500));
        let warning = |number| Message::new(Severity::Warning, &long(number), None, minute(start));
        let repaired = RunCounts { repairs: 1, ..RunCounts::default() };
        let note = RunNote {
            at: minute(start * 1_440),
            messages: (0..30).map(warning).collect(),
            tables: (0..300).map(|number| (format!("t{number}"), repaired.clone())).collect(),
            ending: Some(Ending::Ok),
            ..note(start)
        };
        state.apply_commit(vec![schema((0..30).map(long)), Change::NoteRun(note.into())]).unwrap();
    }
    let latest = state.history.runs.last().unwrap();
    assert_eq!((latest.number, latest.total.repairs), (500, 300));
    assert_eq!(state.history.schema_changes.last().unwrap().run, Some(500));
    assert!(json_bytes(&state.history) < 200 << 10);
}
