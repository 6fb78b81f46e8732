//! Says how many rows still hold a field that has just been added to `drop_fields` or `hash_fields`.

use arrow_array::cast::AsArray;
use arrow_array::{Array, StructArray};
use arrow_schema::DataType;
use skippr_error::{Result, shell_word};
use skippr_wal::{State, TableId};

use crate::committer::Committer;
use crate::events::Reporter;
use crate::pipeline::Pipeline;
use crate::read::Dataset;

/// Warns for each such column. That repeats in each run, until rows are committed under the new rule.
pub(crate) fn report(
    pipeline: &Pipeline,
    committer: &Committer,
    reporter: &Reporter,
) -> Result<()> {
    for (namespace, columns) in committer.read(|state| newly_private(pipeline, state))? {
        // A sink that is down must not keep the source from being read.
        let counts = count_rows(pipeline, &namespace, &columns).ok();
        let way = match pipeline.can_reload() {
            true => format!(
                "to apply the rule to them, run `skipprd reload -p {} --namespace {}`",
                pipeline.name,
                shell_word(&namespace)
            ),
            false => "the source cannot be read again, so they must be changed in the sink".into(),
        };
        for (index, (column, rule)) in columns.iter().enumerate() {
            let rows = match counts.as_ref().map(|counts| counts[index]) {
                Some(0) => continue,
                Some(1) => "1 row that has landed still holds".into(),
                Some(count) => format!("{count} rows that have landed still hold"),
                None => "rows that have landed may still hold".into(),
            };
            reporter
                .warn(format!("{namespace}: \"{column}\" is new in {rule}, and {rows} it; {way}"));
        }
    }
    Ok(())
}

/// By namespace, each column's dotted path with the name of the rule that now covers it.
fn newly_private(pipeline: &Pipeline, state: &State) -> Vec<(String, Vec<(String, &'static str)>)> {
    // An older state does not say which rules its rows have landed under.
    let Some(known) = &state.privacy else { return Vec::new() };
    let paths =
        pipeline.transform.private_paths().filter(|path| !known.paths.contains_key(path.name()));
    let (paths, mut found) = (paths.collect::<Vec<_>>(), Vec::new());
    for (namespace, saved) in state.namespaces.iter().filter(|_| !paths.is_empty()) {
        let mut columns = Vec::new();
        saved.schema.visit(|column, field| {
            let path = paths.iter().find(|path| field.loaded && path.matches_column(column));
            let rule =
                path.map(|path| if path.is_hashed() { "hash_fields" } else { "drop_fields" });
            columns.extend(rule.map(|rule| (column.to_owned(), rule)));
        });
        found.extend((!columns.is_empty()).then(|| (namespace.clone(), columns)));
    }
    found
}

fn count_rows(
    pipeline: &Pipeline,
    namespace: &str,
    columns: &[(String, &str)],
) -> Result<Vec<u64>> {
    let (dataset, silent) = (Dataset::open(pipeline)?, Reporter::new(&pipeline.name, |_, _| {}));
    let (rows, mut counts) =
        (dataset.rows(&TableId::Rows(namespace.into()), &silent)?, vec![0; columns.len()]);
    // What did not fit the column is in its siblings.
    let with_siblings = |(column, _): &(String, &str)| {
        let (mut paths, name) = (vec![column.clone()], column.rsplit('.').next());
        rows.schema.visit(|path, field| {
            let is_beside =
                path.strip_suffix(&field.name) == name.and_then(|name| column.strip_suffix(name));
            paths.extend(
                (is_beside && field.sibling_of.as_deref() == name).then(|| path.to_owned()),
            );
        });
        paths
    };
    let all_paths: Vec<Vec<String>> = columns.iter().map(with_siblings).collect();
    for batch in rows.batches {
        let batch = StructArray::from(batch?);
        for (paths, count) in all_paths.iter().zip(&mut counts) {
            let each: Vec<_> = paths
                .iter()
                .map(|path| has_value(&batch, &Vec::from_iter(path.split('.'))))
                .collect();
            *count +=
                (0..batch.len()).filter(|&row| each.iter().any(|has| has[row])).count() as u64;
        }
    }
    Ok(counts)
}

/// For each of the array's slots, whether it has a value at `path`, which looks through lists.
fn has_value(array: &dyn Array, path: &[&str]) -> Vec<bool> {
    let within = |offsets: &[i32], items: &dyn Array| {
        let items = has_value(items, path);
        offsets
            .windows(2)
            .map(|ends| items[ends[0] as usize..ends[1] as usize].contains(&true))
            .collect()
    };
    let inner: Vec<bool> = match (array.data_type(), path) {
        (_, []) => vec![true; array.len()],
        (DataType::List(_), _) => {
            within(array.as_list::<i32>().value_offsets(), array.as_list::<i32>().values())
        }
        (DataType::Map(..), _) => within(array.as_map().value_offsets(), array.as_map().values()),
        (_, [name, rest @ ..]) => {
            let member = array.as_struct_opt().and_then(|members| members.column_by_name(name));
            member.map_or_else(|| vec![false; array.len()], |member| has_value(member, rest))
        }
    };
    let nulls = array.logical_nulls();
    let is_valid = |slot| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(slot));
    inner.into_iter().enumerate().map(|(slot, has)| has && is_valid(slot)).collect()
}
