//! What a person is told of a file that would double rows or lose them.

use skippr_error::{Error, ErrorKind, shell_word};

pub(super) const SHORT_ROW: &str =
    "its last row has no line end, and lacks cells or a closing quote";

const LAND_ALL: &str = "set `on_rewrite: append` on the source to land all of it";
const MEANT: &str = "if it is meant so, add --allow-shrink once, or set `allow_shrink: true`";

const DROP_MISSING: &str = "if those rows may go, add --drop-missing";

fn reload(key: &str, pipeline: &str) -> String {
    format!("`skipprd reload -p {pipeline} --input {}`", shell_word(&globset::escape(key)))
}

/// `reloading` is the pipeline's name, if the file may be a correction of its one earlier version.
pub(super) fn repeats(key: &str, (unit, line): (&str, u64), reloading: Option<&String>) -> Error {
    let correct = reloading.map(|pipeline| {
        format!("if it corrects its earlier rows, replace them with {}; or ", reload(key, pipeline))
    });
    Error::data(format!(
        "{key} was rewritten or downloaded again, and repeats records that have landed"
    ))
    .cause(format!("{unit} {line} is one of them, so appending the file would double rows"))
    .fix(format!(
        "{}take those records out of the file; or use write_mode: merge with a SQL or Iceberg sink, or \
         replace_file if the rows landed with `lineage`; or {LAND_ALL}",
        correct.unwrap_or_default()
    ))
}

/// `option` is the key of the config that can leave it out.
pub(super) fn copy(key: &str, original: &str, option: &str) -> Error {
    Error::data(format!("{key} is a copy of {original}, which has landed"))
        .cause("loading it would double its rows")
        .fix(format!("delete it, or leave it out with `{option}`; or {LAND_ALL}"))
}

pub(super) fn other_columns(key: &str, pipeline: &str) -> Error {
    Error::data(format!("{key} was rewritten with other columns"))
        .cause("its rows cannot be compared with those that have landed, so appending it may double them")
        .fix(format!(
            "if it has all of its earlier rows, replace them with {} and --drop-missing; or use \
             write_mode: merge or replace_file; or, if its rows are new, for one sync {LAND_ALL}",
            reload(key, pipeline)
        ))
}

pub(super) fn extends(key: &str, original: &str) -> String {
    format!(
        "{key} starts with all of {original}, which is still there; both land whole, so use \
         write_mode: merge if they are one export"
    )
}

pub(super) fn grown_row(key: &str, pipeline: &str) -> Error {
    Error::data(format!("the last row of {key} has grown since it landed"))
        .cause("the file had been closed with no line end or within quotes, so that row was not held back")
        .fix(format!(
            "run {}; or delete the short row from the sink, unless it became a dead letter, and set \
             `on_rewrite: append` on the source for one sync, which lands the row whole and goes on",
            reload(key, pipeline)
        ))
}

pub(super) fn rewritten_before_upgrade(key: &str) -> String {
    format!(
        "{key} was rewritten, and the state of an earlier release cannot tell whether it repeats \
         records; all of it lands"
    )
}

pub(super) fn without_lineage(key: &str, pipeline: &str) -> Error {
    Error::data(format!("{key} was rewritten, and its earlier rows cannot be replaced"))
        .cause("they landed without `lineage`, so they do not name their file")
        .fix(format!(
            "run {}; or delete those rows from the sink, and for one sync {LAND_ALL}",
            reload(key, pipeline)
        ))
}

pub(super) fn had_other_contents(key: &str) -> Error {
    Error::data(format!("{key} cannot give all of its rows again"))
        .cause("some landed from earlier files of that name, which it has taken the place of")
        .fix(format!("reload any other inputs with --input; or, {DROP_MISSING}"))
}

pub(super) fn overwritten(key: &str) -> Error {
    Error::data(format!("{key} cannot give all of its rows again"))
        .cause("it has been overwritten or rotated since they landed")
        .fix(
            "if it is a correction, add --drop-missing, which lets its earlier rows go; otherwise \
             run `sync`, which lands what is new and follows a rotation",
        )
}

pub(super) fn moved_on(key: &str) -> Error {
    Error::data(format!("{key} cannot give all of its rows again"))
        .cause("it has lost records at one end and gained others at the other, as an export of the last days does")
        .fix(format!("use write_mode: merge for such a file; or, {DROP_MISSING}"))
}

pub(super) fn edited(key: &str, pipeline: &str) -> Error {
    Error::data(format!("{key} may not give all of its rows again"))
        .cause("it has been rewritten since they landed")
        .fix(format!(
            "if it corrects them, run {} first; or, {DROP_MISSING}",
            reload(key, pipeline)
        ))
}

pub(super) fn empty(key: &str) -> Error {
    Error::data(format!("{key} is empty or holds no record, so no rows were replaced"))
        .cause("a failed export looks like that")
        .fix(format!("export it again, or delete it; {MEANT}"))
}

pub(super) fn cut_off(key: &str, sign: &str) -> Error {
    Error::data(format!("{key} seems to be cut off, so no rows were replaced"))
        .cause(sign)
        .fix(format!("give a whole copy; {MEANT}"))
}

pub(super) fn unfinished_json(key: &str) -> Error {
    Error::data(format!("{key} is cut off, so no rows were replaced"))
        .cause("it ends before its JSON does")
        .fix("give a whole copy")
}

pub(super) fn being_written(key: &str) -> Error {
    Error::new(ErrorKind::Retry, format!("{key} is being written, and cannot be read whole"))
        .fix("run the command again once its writer has closed it")
}

pub(super) fn keeps_moving(key: &str) -> Error {
    Error::new(ErrorKind::Retry, format!("{key} was moved or emptied each time it was to be read"))
        .fix("run the command again; nothing is lost")
}
