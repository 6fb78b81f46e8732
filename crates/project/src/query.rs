//! SQL over what has landed. Each namespace is a view of Parquet files, so that DuckDB reads only
//! the columns and row groups that a statement needs.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::extension::Json;
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use skippr_columnar::arrow::{Columns, conform};
use skippr_connector::Batches;
use skippr_drivers::{Connection, Failure, literal, quote, start_duckdb};
use skippr_engine::{Dataset, Pin, Reporter, Rows};
use skippr_error::{Context, Error, Result};
use skippr_export::FileFormat;
use skippr_schema::names::stem;
use skippr_wal::{TableId, private};
use tempfile::TempDir;

use crate::project::Project;

/// A statement with one of these in it may list tables without naming them.
const LISTING_WORDS: [&str; 3] = ["show ", "information_schema", "duckdb_"];

/// The table of a pipeline's dead letters.
const DEAD_LETTERS: &str = "_deadletters";

/// A table shows the rows that it had when a statement first named it.
pub struct Queries<'a> {
    project: &'a Project,
    duckdb: Connection,
    /// By pipeline and namespace. Dead letters have none.
    views: HashSet<(String, Option<String>)>,
    /// What the views read.
    files: Vec<PathBuf>,
    /// Keep the segments that the views read.
    pins: Vec<Pin>,
    scratch: TempDir,
}

pub struct Answer {
    pub schema: SchemaRef,
    /// DuckDB's name for each column's type. Empty for a statement that is no query.
    pub types: Vec<String>,
    pub batches: Batches<'static>,
}

impl<'a> Queries<'a> {
    pub fn new(project: &'a Project) -> Result<Self> {
        let scratch = private::temporary_folder("skippr-query-")
            .context(|| "cannot make a temporary folder")?;
        let duckdb = start_duckdb(&scratch.path().join("spill"))?;
        Ok(Self {
            project,
            duckdb,
            views: HashSet::new(),
            files: Vec::new(),
            pins: Vec::new(),
            scratch,
        })
    }

    pub fn run(&mut self, sql: &str, reporter: &Reporter) -> Result<Answer> {
        let sql = sql.trim().trim_end_matches(';');
        // Only pipelines that may be meant are opened, so the others need no variable and no server.
        let words = sql.to_lowercase();
        let lists_all = LISTING_WORDS.iter().any(|word| words.contains(word));
        let is_named = |name: &str, is_listed: bool| {
            (lists_all && is_listed) || names(&words, &name.to_lowercase())
        };
        let pipelines = self.project.config.pipeline_names();
        for pipeline in pipelines.iter().filter(|name| is_named(name, true)) {
            self.add_views(pipeline, &is_named, reporter)?;
        }
        let fix = format!(
            "tables are <pipeline>.<namespace>, or <pipeline> where it has one, once rows have landed, and <pipeline>.{DEAD_LETTERS}; pipelines: {}",
            pipelines.join(", ")
        );
        let files = self.files.clone();
        let refused = move |failure: Failure| {
            if files.iter().any(|path| !path.exists()) {
                return Error::data("the rows were replaced while they were being read")
                    .cause("files that a table had when it was first named have been removed since")
                    .fix("run the command again");
            }
            // DuckDB knows only the tables that were named, so it would suggest one of its catalog's.
            let cause = failure.cause();
            let is_of_table = cause.contains("Table with name");
            let unhinted = cause.split_once(" Did you mean").filter(|_| is_of_table);
            let cause = unhinted.map_or(&*cause, |(cause, _)| cause);
            let error = Error::data("the statement failed").cause(cause);
            if failure.message.starts_with("Catalog") { error.fix(&fix) } else { error }
        };
        // With a second statement after it, `DESCRIBE` would run that.
        let described =
            (!sql.contains(';')).then(|| self.duckdb.texts(&format!("DESCRIBE {sql}"), &[]).ok());
        let columns = described.flatten().unwrap_or_default();
        let types: Vec<String> = columns.iter().filter_map(|row| row.get(1).cloned()).collect();
        let exact = with_odd_types_as_text(sql, &columns);
        let (schema, batches) =
            self.duckdb.stream(exact.as_deref().unwrap_or(sql), &[]).map_err(&refused)?;
        let schema = with_json_marked(&schema, &types);
        let marked = schema.clone();
        let mark =
            move |batch: Result<RecordBatch, Failure>| Ok(batch?.with_schema(marked.clone())?);
        Ok(Answer {
            schema,
            types,
            batches: Box::new(batches.map(mark).map(move |batch| batch.map_err(&refused))),
        })
    }

    /// `is_named` takes a table's name, and whether a list of all tables should show it.
    fn add_views(
        &mut self,
        name: &str,
        is_named: &dyn Fn(&str, bool) -> bool,
        reporter: &Reporter,
    ) -> Result<()> {
        let pipeline = self.project.pipeline(name)?;
        let dataset = Dataset::open(&pipeline)?;
        let (namespaces, views_before) = (dataset.namespaces(), self.views.len());
        for &namespace in namespaces
            .iter()
            .filter(|namespace| namespaces.len() == 1 || is_named(&stem(namespace), true))
        {
            if self.views.contains(&(name.into(), Some(namespace.into()))) {
                continue;
            }
            let rows = dataset.rows(&TableId::Rows(namespace.into()), reporter)?;
            let alias = (namespaces.len() == 1).then(|| quote(name));
            self.add_view(
                name,
                Some(namespace),
                [in_schema(name, &stem(namespace))].into_iter().chain(alias),
                rows,
            )?;
        }
        // No namespace's view starts with `_`, so the first name is always free.
        let short = &DEAD_LETTERS[1..];
        let is_free = namespaces.iter().all(|namespace| stem(namespace) != short);
        let titles = [DEAD_LETTERS].into_iter().chain(is_free.then_some(short));
        let has_letters = dataset.has_dead_letters();
        if titles.clone().any(|title| is_named(title, has_letters))
            && !self.views.contains(&(name.into(), None))
        {
            let views = titles.map(|title| in_schema(name, title));
            self.add_view(name, None, views, dataset.dead_letters_to_query(reporter)?)?;
        }
        self.pins.extend((self.views.len() > views_before).then(|| dataset.into_pin()));
        Ok(())
    }

    /// Gives the rows of a namespace, or else the dead letters, each of these quoted names.
    fn add_view(
        &mut self,
        pipeline: &str,
        namespace: Option<&str>,
        views: impl Iterator<Item = String>,
        rows: Rows,
    ) -> Result<()> {
        let files = self.files(rows)?;
        let rows = format!(
            "FROM read_parquet([{}], union_by_name = true, hive_partitioning = false)",
            files.iter().map(|path| pattern(path)).collect::<Vec<_>>().join(", ")
        );
        let schema = format!("CREATE SCHEMA IF NOT EXISTS memory.{}", quote(pipeline));
        let views = views.map(|view| format!("CREATE VIEW IF NOT EXISTS {view} AS {rows}"));
        for statement in [schema].into_iter().chain(views) {
            self.duckdb.texts(&statement, &[]).map_err(|failure| {
                let table = namespace.unwrap_or(DEAD_LETTERS);
                Error::data(format!("cannot read {pipeline}.{table}")).cause(failure.cause())
            })?;
        }
        self.files.extend(files);
        self.views.insert((pipeline.into(), namespace.map(Into::into)));
        Ok(())
    }

    /// The first file has every column. It has the rows too, unless they are in Parquet already.
    fn files(&self, rows: Rows) -> Result<Vec<PathBuf>> {
        let Rows { schema, batches, parquet_files, .. } = rows;
        let (columns, first) = (
            Columns::of(schema),
            self.scratch.path().join(format!("{}.parquet", self.views.len())),
        );
        let batches = batches.take(if parquet_files.is_some() { 0 } else { usize::MAX });
        let batches = batches.map(|batch| {
            conform(&batch.map_err(io::Error::other)?, &columns.arrow).map_err(io::Error::other)
        });
        let written = File::create(&first)
            .and_then(|file| FileFormat::Parquet.write(&columns.stored, batches, file));
        written.context(|| format!("cannot write {}", first.display()))?;
        Ok([first].into_iter().chain(parquet_files.into_iter().flatten()).collect())
    }
}

fn in_schema(pipeline: &str, table: &str) -> String {
    format!("memory.{}.{}", quote(pipeline), quote(table))
}

/// Whether `name` stands in `sql` as a word of its own.
fn names(sql: &str, name: &str) -> bool {
    let is_in_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    sql.match_indices(name).any(|(at, _)| {
        !sql[..at].ends_with(is_in_word) && !sql[at + name.len()..].starts_with(is_in_word)
    })
}

/// The glob that matches this path alone.
fn pattern(path: &Path) -> String {
    let absolute = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let plain =
        |letter: char| if "*?[".contains(letter) { format!("[{letter}]") } else { letter.into() };
    literal(&absolute.to_string_lossy().chars().map(plain).collect::<String>())
}

/// Arrow has no such types, and DuckDB would hand over other values in their place.
fn with_odd_types_as_text(sql: &str, columns: &[Vec<String>]) -> Option<String> {
    const ODD: [&str; 4] = ["UHUGEINT", "BIGNUM", "BIT", "TIME WITH TIME ZONE"];
    let is_odd = |column: &Vec<String>| column.get(1).is_some_and(|ty| ODD.contains(&&**ty));
    let value = |(column, place): (&Vec<String>, usize)| {
        format!(
            "#{place}{} AS {}",
            if is_odd(column) { "::VARCHAR" } else { "" },
            quote(&column[0])
        )
    };
    columns.iter().any(is_odd).then(|| {
        format!(
            "SELECT {} FROM (\n{sql}\n)",
            Vec::from_iter(columns.iter().zip(1..).map(value)).join(", ")
        )
    })
}

/// DuckDB hands over JSON as plain text.
fn with_json_marked(schema: &Schema, types: &[String]) -> SchemaRef {
    let mark = |(at, field): (usize, &Arc<Field>)| {
        let is_json =
            types.get(at).is_some_and(|ty| ty == "JSON") && *field.data_type() == DataType::Utf8;
        if is_json {
            Arc::new(field.as_ref().clone().with_extension_type(Json::default()))
        } else {
            field.clone()
        }
    };
    Arc::new(Schema::new(schema.fields().iter().enumerate().map(mark).collect::<Vec<_>>()))
}
