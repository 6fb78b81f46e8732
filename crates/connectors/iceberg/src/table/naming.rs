//! The names of the files that we write. They are a stored format, since only files with such
//! names are ever deleted.
//!
//! A name is `skippr-<table>-<base>-<random>-<number>.<ending>`. *Base* is the table's last sequence
//! number when the transaction began, which tells a leftover from a file that may yet be committed.

use iceberg::spec::TableMetadata;

/// The property that moves each of a table's two folders, and where that is otherwise.
pub(crate) const FOLDER_PROPERTIES: [(&str, &str); 2] =
    [("write.data.path", "data"), ("write.metadata.path", "metadata")];

pub(crate) fn folder_of(table: &TableMetadata, (property, usual): (&str, &str)) -> String {
    match table.properties().get(property) {
        Some(folder) => folder.trim_end_matches('/').into(),
        None => format!("{}/{usual}", table.location().trim_end_matches('/')),
    }
}

/// Two tables may share a folder, so a name has the start and the end of its table's UUID.
pub(crate) fn own_prefix(table: &TableMetadata) -> String {
    let (high, low) = table.uuid().as_u64_pair();
    format!("skippr-{:08x}{:08x}-", high >> 32, low as u32)
}

pub(crate) fn name_of(location: &str) -> &str {
    location.rsplit('/').next().unwrap_or(location)
}

/// `None` unless we have written the file for this table.
pub(crate) fn base_of_name(table: &TableMetadata, name: &str) -> Option<i64> {
    let rest = name.strip_prefix(&own_prefix(table))?;
    let stem = rest.strip_suffix(".parquet").or(rest.strip_suffix(".avro"))?;
    let [base, random, number] = stem.split('-').collect::<Vec<_>>().try_into().ok()?;
    (random.len() == 16 && number.parse::<u32>().is_ok()).then(|| base.parse().ok())?
}

pub(super) struct FileNames {
    stem: String,
    folders: [String; 2],
    count: u32,
}

impl FileNames {
    pub fn new(table: &TableMetadata, random: u64) -> Self {
        let stem = format!("{}{}-{random:016x}", own_prefix(table), table.last_sequence_number());
        Self { stem, folders: FOLDER_PROPERTIES.map(|it| folder_of(table, it)), count: 0 }
    }

    pub fn next_parquet(&mut self) -> String {
        self.next(0, "parquet")
    }

    pub fn next_avro(&mut self) -> String {
        self.next(1, "avro")
    }

    fn next(&mut self, folder: usize, ending: &str) -> String {
        self.count += 1;
        format!("{}/{}-{:05}.{ending}", self.folders[folder], self.stem, self.count)
    }
}
