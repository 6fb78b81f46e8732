//! Queries for a table's identity and keys, in the shapes that the SQL core reads.

/// Takes the schema and the name. `TRUNCATE` and `VACUUM FULL` keep a table's oid.
pub(crate) const IDENTITY: &str = "SELECT pg_class.oid::text \
    FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace \
    WHERE nspname = $1::text AND relname = $2::text";

/// Takes the quoted table. The catalog is read in the snapshot, while the function sees the present.
pub(crate) const REWRITTEN: &str = "SELECT 'table' FROM pg_class \
    WHERE oid = to_regclass($1) AND relfilenode <> pg_relation_filenode(oid)";

/// Takes the quoted table. It has generated columns too.
pub(crate) const DEFAULTS: &str = "SELECT attname::text, \
        format('CAST((%s) AS %s)', pg_get_expr(adbin, adrelid), format_type(atttypid, atttypmod)) \
    FROM pg_attrdef JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum \
    WHERE adrelid = to_regclass($1) AND pg_get_expr(adbin, adrelid) NOT LIKE '%nextval(%'";

/// Takes the quoted table. An error names the key in every language of the server.
pub(crate) const UNIQUE_KEYS: &str = "SELECT relname::text, \
        COALESCE(pg_get_expr(indpred, indrelid), 'TRUE'), lower(relname::text), \
        pg_get_indexdef(indexrelid, part, false) \
    FROM pg_index JOIN pg_class ON pg_class.oid = indexrelid, \
        generate_series(1, indnkeyatts::integer) AS part \
    WHERE indrelid = to_regclass($1) AND indisunique AND indisready ORDER BY relname, part";

/// Takes the quoted table. A key to a partitioned table has a copy for each partition, which is left out.
pub(crate) const FOREIGN_KEYS: &str = "SELECT conname::text, nspname::text, relname::text, \
        lower(conname::text), own.attname::text, theirs.attname::text \
    FROM pg_constraint AS fk JOIN pg_class ON pg_class.oid = confrelid \
    JOIN pg_namespace ON pg_namespace.oid = relnamespace \
    CROSS JOIN unnest(conkey, confkey) WITH ORDINALITY AS part (own_number, their_number, place) \
    JOIN pg_attribute AS own ON own.attrelid = conrelid AND own.attnum = own_number \
    JOIN pg_attribute AS theirs ON theirs.attrelid = confrelid AND theirs.attnum = their_number \
    WHERE conrelid = to_regclass($1) AND contype = 'f' AND NOT EXISTS ( \
        SELECT FROM pg_constraint AS whole WHERE whole.oid = fk.conparentid AND whole.conrelid = fk.conrelid) \
    ORDER BY conname, place";
