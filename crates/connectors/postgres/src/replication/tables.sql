WITH published AS MATERIALIZED (
    SELECT schemaname, tablename, pg_publication.xmin::text AS version
    FROM pg_publication_tables JOIN pg_publication USING (pubname) WHERE pubname = $2
)
SELECT
    wanted.place - 1 AS place, nspname AS schema, relname AS name,
    current_setting('server_version_num')::int / 10000 AS version, current_user AS role,
    relkind IN ('r', 'p') AS is_table, relpersistence = 'p' AS is_logged, relkind = 'p' AS is_partitioned,
    relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = t.oid) AS has_heirs,
    has_schema_privilege(relnamespace, 'USAGE') AND has_table_privilege(t.oid, 'SELECT') AS may_select,
    row_security_active(t.oid) AS hides_rows, pg_has_role(relowner, 'USAGE') AS is_owned,
    coalesce(member.row ->> 'prqual', member.row ->> 'prattrs') IS NOT NULL AS is_filtered,
    EXISTS (SELECT FROM pg_index WHERE indrelid = t.oid AND NOT indimmediate) AS has_deferrable_key,
    relispartition AS is_partition, keys.primary_key, keys.identity_index, relreplident AS identity, partitions.odd AS odd_partition,
    json_build_object(
        'id', t.oid::int8,
        'membership', (
            SELECT published.version || '/' || coalesce(member.row ->> 'oid', 'all') FROM published
            WHERE (schemaname, tablename) = (nspname, relname) LIMIT 1
        ),
        'file', relfilenode::int8,
        'width', relnatts,
        'partitions', coalesce(partitions.all, '{}'),
        'columns', (
            SELECT coalesce(json_agg(json_build_object(
                'number', attnum, 'name', attname, 'type_id', atttypid::int8, 'modifier', atttypmod,
                'version', a.xmin::text,
                'is_prefilled', atthasmissing OR EXISTS (
                    SELECT FROM pg_attribute AS leaf
                    WHERE leaf.attrelid = ANY (partitions.ids) AND leaf.attname = a.attname AND leaf.atthasmissing
                ),
                'expression', CASE WHEN attgenerated <> '' THEN pg_get_expr(adbin, adrelid) END,
                'is_virtual', attgenerated = 'v',
                'inputs', ARRAY(
                    SELECT DISTINCT input[1]::int FROM regexp_matches(adbin::text, ':varattno (\d+)', 'g') AS input
                    WHERE attgenerated <> '' ORDER BY 1
                ),
                'collation', nullif(attcollation, 0)::regcollation::text
            ) ORDER BY attnum), '[]')
            FROM pg_attribute AS a LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
            WHERE attrelid = t.oid AND attnum > 0 AND NOT attisdropped
        ),
        'spellings', (
            -- The user's types that the columns have, also within arrays, domains and composites.
            WITH RECURSIVE used (id) AS (
                SELECT atttypid FROM pg_attribute WHERE attrelid = t.oid AND atttypid >= 16384
                UNION
                SELECT part FROM used JOIN pg_type ON pg_type.oid = used.id, unnest(
                    ARRAY[typelem, typbasetype] || ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid)
                ) AS part WHERE part >= 16384
            )
            SELECT coalesce(json_object_agg(id, spelling), '{}') FROM (
                SELECT pg_enum.oid AS id, enumlabel::text AS spelling FROM used JOIN pg_enum ON enumtypid = used.id
                UNION ALL
                SELECT used.id, string_agg(attname, ',' ORDER BY attnum)
                FROM used JOIN pg_type ON pg_type.oid = used.id JOIN pg_attribute ON attrelid = typrelid AND attnum > 0
                GROUP BY used.id
            ) AS spelled
        )
    ) AS signature
FROM json_array_elements($1::json) WITH ORDINALITY AS wanted (parts, place)
CROSS JOIN LATERAL (
    SELECT pg_class.*, nspname FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE relname = ANY (ARRAY[parts ->> 1, lower(parts ->> 1)]::name[]) AND CASE
        WHEN parts ->> 0 IS NULL THEN pg_table_is_visible(pg_class.oid)
        ELSE nspname IN (parts ->> 0, lower(parts ->> 0))
    END
    ORDER BY relname = parts ->> 1 DESC, nspname = parts ->> 0 DESC LIMIT 1
) AS t
LEFT JOIN LATERAL (
    SELECT to_json(pg_publication_rel) AS row FROM pg_publication_rel JOIN pg_publication ON pg_publication.oid = prpubid
    WHERE prrelid = t.oid AND pubname = $2
) AS member ON true
CROSS JOIN LATERAL (
    SELECT
        json_agg(attname ORDER BY position) FILTER (WHERE indisprimary) AS primary_key,
        json_agg(attname ORDER BY position) FILTER (WHERE indisreplident) AS identity_index
    FROM pg_index, unnest(indkey) WITH ORDINALITY AS part (number, position), pg_attribute
    WHERE indrelid = t.oid AND (indisprimary OR indisreplident) AND indimmediate AND indisvalid
        AND position <= indnkeyatts AND (attrelid, attnum) = (indrelid, number)
) AS keys
CROSS JOIN LATERAL (
    WITH RECURSIVE tree (id, attached_by) AS (
        SELECT inhrelid, xmin::text FROM pg_inherits WHERE inhparent = t.oid AND t.relkind = 'p'
        UNION ALL
        SELECT inhrelid, pg_inherits.xmin::text FROM tree JOIN pg_inherits ON inhparent = tree.id
    )
    SELECT
        array_agg(id) AS ids,
        json_object_agg(id, json_build_object(
            'file', leaf.relfilenode::int8, 'attached_by', attached_by,
            -- Attaching a table rewrites the row of each of its columns, but of no system column.
            'was_never_apart', EXISTS (
                SELECT FROM pg_attribute AS own JOIN pg_attribute AS system USING (attrelid)
                WHERE attrelid = leaf.oid AND own.attnum > 0 AND system.attnum = -1
                    AND own.xmin = system.xmin AND own.cmin = system.cmin AND own.xmin::text = attached_by
            )
        )) AS all,
        min(id::regclass::text) FILTER (
            WHERE leaf.relkind = 'r' AND (leaf.relreplident NOT IN ('d', 'f') OR leaf.relpersistence <> 'p')
        ) AS odd
    FROM tree JOIN pg_class AS leaf ON leaf.oid = id
) AS partitions
