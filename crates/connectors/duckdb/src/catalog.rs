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

/// The other tables that have a foreign key to it.
pub(crate) const CHILDREN: &str = "SELECT DISTINCT table_name FROM duckdb_constraints() \
    WHERE database_name = current_database() AND lower(schema_name) = lower($1) \
    AND lower(referenced_table) = lower($2) AND lower(table_name) <> lower($2) ORDER BY 1";

/// Its `CREATE TABLE`, its comment, and whether it has no key, check or generated column.
pub(crate) const DEFINITION: &str = of_table!(
    "SELECT sql, COALESCE(comment, ''), CAST(index_count + check_constraint_count = 0 \
     AND NOT contains(sql, 'GENERATED ALWAYS') AS text) FROM duckdb_tables()",
    ""
);

pub(crate) const DEFINED_COLUMNS: &str = of_table!(
    "SELECT column_name, data_type, COALESCE(comment, ''), CAST(is_generated AS text) \
     FROM duckdb_columns()",
    "ORDER BY column_index"
);

/// The statements that create what would be dropped along with it.
pub(crate) const ATTACHED: &str = concat!(
    of_table!("SELECT sql FROM duckdb_indexes()", "UNION ALL "),
    of_table!("SELECT sql FROM duckdb_triggers()", "")
);
