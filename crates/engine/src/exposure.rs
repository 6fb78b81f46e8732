//! Says how many rows still hold a field that has just been added to `drop_fields` or `hash_fields`.

use arrow_array::cast::AsArray;
use arrow_array::{Array, StructArray};
use arrow_schema::DataType;
use skippr_error::{Result, shell_word};
use skippr_wal::{State, TableId};

use crate::committer::Committer;
use crate::events::Reporter;
use crate::pipeline::Pipeline;
use crate::privacy;
use crate::read::Dataset;

/// A column whose field is to be dropped or hashed.
struct PrivateColumn {
    path: String,
    is_hashed: bool,
}

impl PrivateColumn {
    fn rule(&self) -> &'static str {
        if self.is_hashed { "hash_fields" } else { "drop_fields" }
    }
}

/// Warns of each column that a new rule covers. That repeats in each run, until rows are committed
/// under the rule.
pub(crate) fn report(
    pipeline: &Pipeline,
    committer: &Committer,
    reporter: &Reporter,
) -> Result<()> {
    // An older state does not say which rules its rows have landed under.
    let is_new = |name: &str, state: &State| {
        state.privacy.as_ref().is_some_and(|known| !known.paths.contains_key(name))
    };
    let found =
        committer.read(|state| private_columns(pipeline, state, |name| is_new(name, state)))?;
    for (namespace, columns) in found {
        let way = match pipeline.can_reload() {
            true => format!(
                "to apply the rule to them, run `skipprd reload -p {} --namespace {}`",
                pipeline.name,
                shell_word(&namespace)
            ),
            false => "the source cannot be read again, so they must be changed in the sink".into(),
        };
        for (column, rows) in holders(pipeline, &namespace, &columns) {
            let (path, rule) = (&column.path, column.rule());
            reporter
                .warn(format!("{namespace}: \"{path}\" is new in {rule}, and {rows} it; {way}"));
        }
    }
    Ok(())
}

/// After a reload of these namespaces, warns of the rows that it has left with a private value.
pub(crate) fn report_leftovers(
    pipeline: &Pipeline,
    committer: &Committer,
    reporter: &Reporter,
    namespaces: &[String],
) -> Result<()> {
    let found = committer.read(|state| private_columns(pipeline, state, |_| true))?;
    for (namespace, columns) in found.iter().filter(|(name, _)| namespaces.contains(name)) {
        for (column, rows) in holders(pipeline, namespace, columns) {
            reporter.warn(format!(
                "{namespace}: \"{}\" is in {}, and {rows} it as it was; reload those too, with \
                 --drop-missing if the source no longer has them",
                column.path,
                column.rule()
            ));
        }
    }
    Ok(())
}

/// By namespace, the columns with rows that the chosen paths of the transform cover.
fn private_columns(
    pipeline: &Pipeline,
    state: &State,
    is_chosen: impl Fn(&str) -> bool,
) -> Vec<(String, Vec<PrivateColumn>)> {
    let mut found = Vec::new();
    for (namespace, saved) in state.namespaces.iter().filter(|_| pipeline.conceals()) {
        let paths = pipeline.transform(namespace).private_paths();
        let is_chosen = |path: &_| is_chosen(&privacy::name_in_state(pipeline, namespace, path));
        let paths: Vec<_> = paths.filter(is_chosen).collect();
        let mut columns = Vec::new();
        saved.schema.visit(|column, field| {
            let path = paths.iter().find(|path| field.loaded && path.matches_column(column));
            columns.extend(
                path.map(|path| PrivateColumn { path: column.into(), is_hashed: path.is_hashed() }),
            );
        });
        found.extend((!columns.is_empty()).then(|| (namespace.clone(), columns)));
    }
    found
}

/// Each of the columns that any row holds a plain value of, with the words for those rows.
fn holders<'c>(
    pipeline: &Pipeline,
    namespace: &str,
    columns: &'c [PrivateColumn],
) -> Vec<(&'c PrivateColumn, String)> {
    // A sink that is down must not keep the source from being read.
    let counts = count_rows(pipeline, namespace, columns).ok();
    let words = |index: usize| match counts.as_ref().map(|counts| counts[index]) {
        Some(0) => None,
        Some(1) => Some("1 row that has landed still holds".into()),
        Some(count) => Some(format!("{count} rows that have landed still hold")),
        None => Some("rows that have landed may still hold".into()),
    };
    columns.iter().enumerate().filter_map(|(index, column)| Some((column, words(index)?))).collect()
}

fn count_rows(pipeline: &Pipeline, namespace: &str, columns: &[PrivateColumn]) -> Result<Vec<u64>> {
    let (dataset, silent) = (Dataset::open(pipeline)?, Reporter::new(&pipeline.name, |_, _| {}));
    let (rows, mut counts) =
        (dataset.rows(&TableId::Rows(namespace.into()), &silent)?, vec![0; columns.len()]);
    // What did not fit the column is in its siblings.
    let with_siblings = |PrivateColumn { path: column, .. }: &PrivateColumn| {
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
        for ((paths, count), column) in all_paths.iter().zip(&mut counts).zip(columns) {
            let each: Vec<_> = paths
                .iter()
                .map(|path| has_value(&batch, &Vec::from_iter(path.split('.')), column.is_hashed))
                .collect();
            *count +=
                (0..batch.len()).filter(|&row| each.iter().any(|has| has[row])).count() as u64;
        }
    }
    Ok(counts)
}

/// For each of the array's slots, whether it has a value at `path`, which looks through lists.
/// With `takes_hashes`, a hash does not count.
fn has_value(array: &dyn Array, path: &[&str], takes_hashes: bool) -> Vec<bool> {
    let within = |offsets: &[i32], items: &dyn Array| {
        let items = has_value(items, path, takes_hashes);
        offsets
            .windows(2)
            .map(|ends| items[ends[0] as usize..ends[1] as usize].contains(&true))
            .collect()
    };
    let inner: Vec<bool> = match (array.data_type(), path) {
        (DataType::Utf8, []) if takes_hashes => {
            array.as_string::<i32>().iter().map(|text| !text.is_some_and(is_hash)).collect()
        }
        (DataType::List(_), _) => {
            within(array.as_list::<i32>().value_offsets(), array.as_list::<i32>().values())
        }
        (DataType::Map(..), [_, ..]) => {
            within(array.as_map().value_offsets(), array.as_map().values())
        }
        (_, []) => vec![true; array.len()],
        (_, [name, rest @ ..]) => {
            let member = array.as_struct_opt().and_then(|members| members.column_by_name(name));
            member.map_or_else(
                || vec![false; array.len()],
                |member| has_value(member, rest, takes_hashes),
            )
        }
    };
    let nulls = array.logical_nulls();
    let is_valid = |slot| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(slot));
    inner.into_iter().enumerate().map(|(slot, has)| has && is_valid(slot)).collect()
}

/// Whether `hash_fields` may have made this text.
pub(crate) fn is_hash(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
