//! The names of the files that we write. They are a stored format, since only files with such
//! names are ever deleted.
//!
//! A Parquet file is `skippr-<table>-<base>-<random>-<number>.parquet`. *Base* is the table's last
//! sequence number when the transaction began, which tells a leftover from a file that may yet be
//! committed.
//!
//! SeaweedFS takes an Avro file only under a name like those of Iceberg's own library. So that is
//! `<table>-<random>-m<base><number>.avro`, with the first two in the shape of one UUID.

use iceberg::spec::TableMetadata;

/// Enough for any `u32`, so that an Avro file's name shows where its base ends.
const NUMBER_DIGITS: usize = 10;

/// The property that moves each of a table's two folders, and where that is otherwise.
pub(crate) const FOLDER_PROPERTIES: [(&str, &str); 2] =
    [("write.data.path", "data"), METADATA_FOLDER];
pub(crate) const METADATA_FOLDER: (&str, &str) = ("write.metadata.path", "metadata");

pub(crate) fn folder_of(table: &TableMetadata, (property, usual): (&str, &str)) -> String {
    match table.properties().get(property) {
        Some(folder) => folder.trim_end_matches('/').into(),
        None => format!("{}/{usual}", table.location().trim_end_matches('/')),
    }
}

/// How the names start in each of the two folders.
///
/// Two tables may share a folder, so a name has the start and the end of its table's UUID.
pub(crate) fn own_prefix(table: &TableMetadata) -> [String; 2] {
    let (high, low) = table.uuid().as_u64_pair();
    let (start, end) = (high >> 32, low as u32);
    [
        format!("skippr-{start:08x}{end:08x}-"),
        format!("{start:08x}-{:04x}-{:04x}-", end >> 16, end as u16),
    ]
}

pub(crate) fn name_of(location: &str) -> &str {
    location.rsplit('/').next().unwrap_or(location)
}

/// `None` unless we have written the file for this table.
pub(crate) fn base_of_name(table: &TableMetadata, name: &str) -> Option<i64> {
    let [of_parquet, of_avro] = own_prefix(table);
    let (base, random, number) = match name.strip_prefix(&of_parquet) {
        Some(rest) => {
            let (base, rest) = rest.strip_suffix(".parquet")?.split_once('-')?;
            rest.split_once('-').map(|(random, number)| (base, random, number))?
        }
        None => {
            let rest = name.strip_prefix(&of_avro)?.strip_suffix(".avro")?;
            let (random, digits) = rest.split_once("-m")?;
            let (base, number) =
                digits.split_at_checked(digits.len().checked_sub(NUMBER_DIGITS)?)?;
            (base, random, number)
        }
    };
    (random.replace('-', "").len() == 16 && number.parse::<u32>().is_ok())
        .then(|| base.parse().ok())?
}

pub(super) struct FileNames {
    /// Of a Parquet file and of an Avro file, up to the number.
    stems: [String; 2],
    count: u32,
}

impl FileNames {
    pub fn new(table: &TableMetadata, random: u64) -> Self {
        let [data, metadata] = FOLDER_PROPERTIES.map(|it| folder_of(table, it));
        let ([of_parquet, of_avro], base) = (own_prefix(table), table.last_sequence_number());
        let (high, low) = (random >> 48, random & ((1 << 48) - 1));
        let stems = [
            format!("{data}/{of_parquet}{base}-{random:016x}-"),
            format!("{metadata}/{of_avro}{high:04x}-{low:012x}-m{base}"),
        ];
        Self { stems, count: 0 }
    }

    pub fn next_parquet(&mut self) -> String {
        self.count += 1;
        format!("{}{:05}.parquet", self.stems[0], self.count)
    }

    pub fn next_avro(&mut self) -> String {
        self.count += 1;
        format!("{}{:0NUMBER_DIGITS$}.avro", self.stems[1], self.count)
    }
}

#[cfg(test)]
mod tests {
    use iceberg::spec::{FormatVersion, PartitionSpec, Schema, SortOrder, TableMetadataBuilder};

    use super::*;

    #[test]
    fn only_names_of_our_own_for_this_table_are_known() {
        let (schema, spec) =
            (Schema::builder().build().unwrap(), PartitionSpec::unpartition_spec());
        let order = SortOrder::unsorted_order();
        let table = TableMetadataBuilder::new(
            schema,
            spec,
            order,
            "/t".into(),
            FormatVersion::V2,
            [].into(),
        );
        let uuid = "01234567-0000-7000-8000-000089abcdef".parse().unwrap();
        let table = table.unwrap().assign_uuid(uuid).build().unwrap().metadata;
        let mut names = FileNames::new(&table, 255);
        assert_eq!(
            names.next_parquet(),
            "/t/data/skippr-0123456789abcdef-0-00000000000000ff-00001.parquet"
        );
        assert_eq!(
            names.next_avro(),
            "/t/metadata/01234567-89ab-cdef-0000-0000000000ff-m00000000002.avro"
        );
        for (name, base) in [
            ("skippr-0123456789abcdef-17-00000000000000ff-00001.parquet", Some(17)),
            ("01234567-89ab-cdef-0000-0000000000ff-m170000000002.avro", Some(17)),
            ("skippr-0123456789abcdee-17-00000000000000ff-00001.parquet", None),
            ("skippr-0123456789abcdef-17-00000000000000ff-00001 (copy).parquet", None),
            ("01234567-89ab-cdef-0000-0000000000ff-m0.avro", None),
        ] {
            assert_eq!(base_of_name(&table, name), base, "{name}");
        }
    }
}
