//! The file while it is attached. Rows go in and out as Parquet.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use skippr_columnar::parquet::{Encodings, Footer};
use skippr_columnar::{arrow, memory};
use skippr_connector::{Batches, Load};
use skippr_decode::read_back;
use skippr_drivers::{Connection, Failure, literal, quote};
use skippr_error::{Context, Error, ErrorKind, Result};
use skippr_schema::{Schema, Type};
use skippr_sql::{
    Access, Column, EnclosedWork, ForeignKey, MappedColumn, NewValue, Obstacle, Scratch, Session,
    Table, UniqueKey, arranged, list,
};
use skippr_wal::disk;

use crate::enclosure::Enclosure;
use crate::{DuckDbFile, catalog, column_type, creation, nested, retyping};

/// DuckDB's lock keeps out other processes, but not the other pipelines of this one. There is one
/// for all files, since two paths may name the same, and a load uses every core anyway.
static TURN: Mutex<()> = Mutex::new(());

/// `status` and the page have the file open for a moment, and that must not count as being busy.
const GRACE: Duration = Duration::from_secs(2);

/// A load of more is copied into one file first, since these stay open until it is committed.
const MAX_OPEN_SEGMENTS: usize = 8;

const COLUMNS: &str = "SELECT lower(column_name), data_type, CAST(NOT is_nullable AND column_default IS NULL AS text) \
    FROM duckdb_columns() WHERE database_name = current_database() \
    AND lower(schema_name) = lower($1) AND lower(table_name) = lower($2) ORDER BY column_index";

pub(crate) struct DuckDbSession {
    duckdb: Connection,
    file: DuckDbFile,
    enclosure: Option<Enclosure>,
    /// It has left no transaction, setting or temporary table that the next session would meet.
    has_only_looked: bool,
    /// Fields are dropped in order, so this outlasts the database.
    _turn: MutexGuard<'static, ()>,
}

impl DuckDbSession {
    /// To a reader, a file that is not there is an empty database.
    pub fn open(file: DuckDbFile, access: Access) -> Result<Self> {
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        if is_open_in_this_process(&file.path) {
            return Err(Error::new(ErrorKind::Retry, format!("cannot use {}", file.name))
                .cause("this same program has it open, and two DuckDBs on one file would undo each other's changes")
                .fix("close that connection first; `Session.query` needs none"));
        }
        let spill = PathBuf::from(format!("{}.tmp", file.path.display()));
        let duckdb = file.spare.take_or_start(&spill)?;
        let (path, mut attached) = (
            literal(&file.path.to_string_lossy()),
            Self { duckdb, file, enclosure: None, has_only_looked: true, _turn: turn },
        );
        let options = match access {
            Access::Read if !creation::exists(&attached.file.path) => return Ok(attached),
            Access::Read => "TYPE duckdb, READ_ONLY",
            Access::Write => attached.create_file().map(|()| "TYPE duckdb")?,
        };
        // Under its own name, a file called like its schema would make each table's name ambiguous.
        let (attach, started) =
            (format!("ATTACH {path} AS _skippr_file ({options})"), Instant::now());
        while let Err(error) = attached.run(&attach, &[]) {
            if error.kind != ErrorKind::Busy || started.elapsed() > GRACE {
                return Err(error);
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        attached.run("USE _skippr_file", &[])?;
        attached.has_only_looked = access == Access::Read;
        Ok(attached)
    }

    /// See [`Warehouse::in_one_transaction`](skippr_sql::Warehouse::in_one_transaction). Returns
    /// whether it has committed.
    pub fn enclose(&mut self, work: &mut EnclosedWork) -> Result<bool> {
        self.run("BEGIN", &[])?;
        self.enclosure = Some(Enclosure::default());
        if !work(self)? {
            return Ok(false);
        }
        self.enclosure = None;
        self.run("COMMIT", &[]).map(|_| true)
    }

    fn create_file(&mut self) -> Result<()> {
        let (path, failure) = (self.file.path.clone(), self.failure());
        let write_empty = |aside: &Path| {
            let aside = literal(&aside.to_string_lossy());
            self.run(&format!("ATTACH {aside} AS _skippr_new (TYPE duckdb)"), &[])
                .and_then(|_| self.run("DETACH _skippr_new", &[]))
                .map(drop)
                .map_err(io::Error::other)
        };
        creation::create(&path, write_empty).context(|| failure)
    }

    /// The files are Parquet, with just these columns.
    fn insert(
        &mut self,
        table: &str,
        columns: &[MappedColumn],
        files: Vec<Scratch>,
    ) -> Result<u64> {
        // Each file may have the path of an earlier one.
        self.run("SET enable_external_file_cache = false", &[])?;
        // DuckDB has an allocator of its own, and by default holds five row groups for each core.
        self.run("SET write_buffer_row_group_count = 1", &[])?;
        memory::give_back();
        let (names, paths) =
            (list(columns, MappedColumn::quoted), list(&files, |file| literal(&file.path())));
        self.run(
            &format!("INSERT INTO {table} ({names}) SELECT * FROM read_parquet([{paths}])"),
            &[],
        )?;
        if let Some(enclosure) = &mut self.enclosure {
            enclosure.files.extend(files);
        }
        Ok(0)
    }

    fn folder(&self) -> &Path {
        self.file.path.parent().unwrap_or(Path::new("/"))
    }

    fn failure(&self) -> String {
        format!("cannot use {}", self.file.name)
    }

    /// Goes by the kind of error that the message starts with.
    fn explain(&self, failure: &Failure) -> Error {
        let cause = failure.cause();
        let (kind, fix) = match cause.split(" Error").next().unwrap_or_default() {
            _ if cause.contains("Could not set lock") => {
                (ErrorKind::Busy, "close the program that has it open")
            }
            _ if cause.contains("not a valid DuckDB database") => {
                (ErrorKind::Config, "name another path")
            }
            _ if cause.contains("Unimplemented type for cast") => {
                (ErrorKind::Config, "change the table's types")
            }
            "Conversion" | "Constraint" | "Out of Range" => {
                (ErrorKind::Data, "change the table so that it takes these rows")
            }
            "IO" | "Out of Memory" | "TransactionContext" | "FATAL" => {
                (ErrorKind::Retry, "remove the cause and run the command again")
            }
            _ => {
                (ErrorKind::Config, "correct the database or the config, and run the command again")
            }
        };
        let error = Error::new(kind, self.failure()).cause(&cause).fix(fix);
        match cause.split_once(" Error").map(|(class, _)| class) {
            Some("IO" | "Out of Memory" | "Catalog" | "Binder" | "Parser") | None => error,
            Some(class) => error.quoting_input(format!("{class} Error")),
        }
    }
}

impl Drop for DuckDbSession {
    fn drop(&mut self) {
        if self.has_only_looked {
            self.file.spare.keep(self.duckdb.clone());
        }
    }
}

fn schema_of(columns: &[MappedColumn]) -> Schema {
    Schema::new(columns.iter().map(|column| column.field.clone()).collect())
}

/// The files of a load's segments, if each has just these columns.
fn segments_with(columns: &[MappedColumn], load: &Load) -> Result<Option<Vec<Scratch>>> {
    let segments = Vec::from_iter(load.segments.iter().filter(|segment| segment.rows > 0));
    if !(1..=MAX_OPEN_SEGMENTS).contains(&segments.len()) {
        return Ok(None);
    }
    let (wanted, mut files) = (arrow::schema(&schema_of(columns)), Vec::new());
    for segment in segments {
        let file = load.parquet(segment)?;
        let footer = Footer::of(&file).context(|| format!("cannot read {}", segment.name))?;
        if !footer.has_columns(&wanted) {
            return Ok(None);
        }
        files.push(Scratch(file));
    }
    Ok(Some(files))
}

/// As by `duckdb.connect` in a notebook. Waiting would not help, since its holder waits for us.
fn is_open_in_this_process(path: &Path) -> bool {
    let identity =
        |path: &Path| fs::metadata(path).ok().map(|metadata| (metadata.dev(), metadata.ino()));
    let (wanted, mut open) =
        (identity(path), fs::read_dir("/proc/self/fd").into_iter().flatten().flatten());
    wanted.is_some() && open.any(|descriptor| identity(&descriptor.path()) == wanted)
}

impl Session for DuckDbSession {
    fn run(&mut self, sql: &str, texts: &[&str]) -> Result<Vec<Vec<String>>> {
        self.has_only_looked &= sql.starts_with("SELECT");
        let rows = match &mut self.enclosure {
            Some(enclosure) => enclosure.run(&mut self.duckdb, sql, texts),
            None => self.duckdb.texts(sql, texts),
        };
        rows.map_err(|failure| self.explain(&failure))
    }

    fn change(&mut self, sql: &str) -> Result<u64> {
        self.has_only_looked = false;
        let count = self.duckdb.count(sql).map_err(|failure| self.explain(&failure))?;
        self.enclosure.iter_mut().for_each(|enclosure| enclosure.note(sql, &[]));
        Ok(count)
    }

    /// Within one transaction, an earlier table's load may have left one of that name.
    fn create_temporary(&mut self, name: &str, columns: &str) -> Result<()> {
        self.run(&format!("CREATE OR REPLACE TEMPORARY TABLE {name} ({columns})"), &[]).map(drop)
    }

    fn begin(&mut self, _lock: &str) -> Result<()> {
        self.begin_snapshot()
    }

    fn begin_snapshot(&mut self) -> Result<()> {
        self.run("BEGIN", &[]).map(drop)
    }

    fn columns(&mut self, table: &Table) -> Result<Option<Vec<Column>>> {
        self.run(COLUMNS, &[&table.schema, &table.name]).map(Column::all_of)
    }

    /// A nested column is retyped only if each stored value comes back from the new type as it was.
    fn grow(&mut self, table: &Table, ours: &MappedColumn, theirs: &Column) -> Result<String> {
        let (name, old) = (ours.quoted(), &theirs.ty);
        let is_nested = matches!(ours.field.ty, Type::Struct(_) | Type::Array(_) | Type::Map(..));
        if !is_nested || !old.ends_with([')', ']']) {
            return Ok(old.clone());
        }
        let grown = nested::parse(old).map(|stored| nested::grown(&stored, &ours.field.ty));
        let new = grown.as_ref().map_or(ours.ty.clone(), column_type);
        if self.run(&format!("SELECT typeof(CAST(NULL AS {new}))"), &[])?.concat() == [old.as_str()]
        {
            return Ok(new);
        }
        let back = format!("TRY_CAST(TRY_CAST({name} AS {new}) AS {old})");
        let changed = format!(
            "SELECT 'changed' FROM {} WHERE {back} IS DISTINCT FROM {name} LIMIT 1",
            table.quoted()
        );
        match self.run(&changed, &[]) {
            Ok(changed) if changed.is_empty() => {}
            Err(error) if error.kind == ErrorKind::Retry => return Err(error),
            _ => return Ok(old.clone()),
        }
        self.begin_snapshot()?;
        let value = NewValue::Sql(format!("CAST({name} AS {new})"));
        for sql in self.retyping(table, &ours.name, &new, &value)? {
            self.run(&sql, &[])?;
        }
        self.run("COMMIT", &[]).map(|_| new)
    }

    fn retyping(
        &mut self,
        table: &Table,
        name: &str,
        ty: &str,
        value: &NewValue,
    ) -> Result<Vec<String>> {
        retyping::statements(self, table, name, ty, value)
    }

    fn obstacles(
        &mut self,
        table: &Table,
        _name: &str,
        _ty: &str,
        _cause: Option<&str>,
    ) -> Result<Vec<Obstacle>> {
        retyping::obstacles(self, table)
    }

    fn dependant(&mut self, table: &Table) -> Result<Option<String>> {
        Ok(self.run(catalog::CHILDREN, &[&table.schema, &table.name])?.concat().pop())
    }

    fn identity(&mut self, table: &Table) -> Result<Option<String>> {
        Ok(self.run(catalog::IDENTITY, &[&table.schema, &table.name])?.concat().pop())
    }

    /// DuckDB numbers its tables anew each time that it opens a file, so a comment stands in.
    fn mark(&mut self, table: &Table) -> Result<()> {
        if self.run(catalog::UNCOMMENTED, &[&table.schema, &table.name])?.is_empty() {
            return Ok(());
        }
        let comment = literal(&format!("Loaded by skipprd ({})", skippr_wal::random_id()?));
        self.run(&format!("COMMENT ON TABLE {} IS {comment}", table.quoted()), &[]).map(drop)
    }

    fn defaults(&mut self, table: &Table) -> Result<Vec<Vec<String>>> {
        self.run(catalog::DEFAULTS, &[&table.schema, &table.name])
    }

    fn unique_keys(&mut self, table: &Table) -> Result<Vec<UniqueKey>> {
        let rows = self.run(catalog::UNIQUE_KEYS, &[&table.schema, &table.name])?;
        Ok(UniqueKey::all_of(&rows))
    }

    fn foreign_keys(&mut self, table: &Table) -> Result<Vec<ForeignKey>> {
        let rows = self.run(catalog::FOREIGN_KEYS, &[&table.schema, &table.name])?;
        Ok(ForeignKey::all_of(&rows))
    }

    fn has_schema(&mut self, schema: &str) -> Result<bool> {
        let sql = "SELECT 'schema' FROM duckdb_schemas() WHERE database_name = current_database() AND lower(schema_name) = lower($1)";
        self.run(sql, &[schema]).map(|rows| !rows.is_empty())
    }

    fn check_privileges(&mut self, _schema: &str) -> Result<()> {
        let opened = match File::options().append(true).open(&self.file.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            opened => opened.map(drop),
        };
        opened.and_then(|()| disk::check_writable(self.folder())).context(|| self.failure())
    }

    fn copy(&mut self, table: &str, columns: &[MappedColumn], rows: Batches) -> Result<u64> {
        let scratch =
            Scratch::of_rows(self.folder(), &schema_of(columns), Encodings::Compact, rows)?;
        self.insert(table, columns, vec![scratch])
    }

    fn copy_load(&mut self, table: &str, columns: &[MappedColumn], load: &Load) -> Result<u64> {
        match segments_with(columns, load)? {
            Some(files) => self.insert(table, columns, files),
            None => self.copy(table, columns, arranged(load.all_batches(), columns)),
        }
    }

    /// Copies the rows out first, so that a slow reader does not keep writers waiting.
    fn select(
        mut self: Box<Self>,
        table: &Table,
        columns: &[MappedColumn],
        schema: &Schema,
    ) -> Result<Batches<'static>> {
        self.copy_out(table, &table.quoted(), columns, schema)
    }

    fn copy_out(
        &mut self,
        table: &Table,
        rows: &str,
        columns: &[MappedColumn],
        schema: &Schema,
    ) -> Result<Batches<'static>> {
        let failure = format!("cannot read {table} of {}", self.file.name);
        let scratch = Scratch(tempfile::tempfile().context(|| &failure)?);
        let values = list(columns, |column| {
            format!("CAST({} AS {}) AS {}", column.quoted(), column.ty, quote(&column.field.name))
        });
        let options = "FORMAT parquet, USE_TMP_FILE false";
        self.run(
            &format!(
                "COPY (SELECT {values} FROM {rows}) TO {} ({options})",
                literal(&scratch.path())
            ),
            &[],
        )?;
        let batches = read_back::foreign_parquet(scratch.0, schema).context(|| &failure)?;
        Ok(Box::new(batches.map(move |rows| rows.context(|| &failure))))
    }
}
