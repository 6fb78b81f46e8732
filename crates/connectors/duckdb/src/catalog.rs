//! Queries for a table's identity and keys, in the shapes that the SQL core reads. Each takes the
//! schema and the name.

macro_rules! of_table {
    ($select:literal, $rest:literal) => {
        concat!(
            $select,
            " WHERE database_name = current_database() AND lower(schema_name) = lower($1) \
             AND lower(table_name) = lower($2) ",
            $rest
        )
    };
}

pub(crate) const IDENTITY: &str =
    of_table!("SELECT md5(COALESCE(comment, '')) FROM duckdb_tables()", "");

pub(crate) const UNCOMMENTED: &str =
    of_table!("SELECT 'table' FROM duckdb_tables()", "AND comment IS NULL");

pub(crate) const DEFAULTS: &str = of_table!(
    "SELECT lower(column_name), 'CAST((' || column_default || ') AS ' || data_type || ')' \
     FROM duckdb_columns()",
    "AND column_default NOT LIKE '%nextval(%'"
);

pub(crate) const UNIQUE_KEYS: &str = concat!(
    "SELECT name, 'TRUE', 'duplicate key', unnest(parts) FROM (",
    of_table!(
        "SELECT constraint_name AS name, \
         ['\"' || replace(part, '\"', '\"\"') || '\"' FOR part IN constraint_column_names] AS parts \
         FROM duckdb_constraints()",
        "AND constraint_type IN ('PRIMARY KEY', 'UNIQUE') UNION ALL "
    ),
    of_table!(
        "SELECT index_name, TRY_CAST(expressions AS VARCHAR[]) FROM duckdb_indexes()",
        "AND is_unique) ORDER BY name"
    )
);

/// A foreign key cannot leave its schema.
pub(crate) const FOREIGN_KEYS: &str = of_table!(
    "SELECT constraint_name, $1, lower(referenced_table), \
     'because key \"' || lower(referenced_column_names[1]) || ':', \
     unnest(constraint_column_names), unnest(referenced_column_names) FROM duckdb_constraints()",
    "AND constraint_type = 'FOREIGN KEY' ORDER BY constraint_name"
);
