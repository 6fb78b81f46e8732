-- What may keep a column from getting another type. Takes the quoted table, the column and the type.
-- Each row has a kind, what an error about it would contain, its name, and the statements that remove
-- and restore it. The rows come in the order of removal.
WITH RECURSIVE target AS (
    SELECT attrelid AS relation, attnum AS number, attnotnull AS is_required, relowner AS owner,
        format('%s.%I', relnamespace::regnamespace, relname) AS name
    FROM pg_attribute JOIN pg_class ON pg_class.oid = attrelid
    WHERE attrelid = to_regclass($1::text) AND attname = $2::text
), dependants AS (
    SELECT DISTINCT classid, objid, objsubid FROM target JOIN pg_depend
        ON refclassid = 'pg_class'::regclass AND refobjid = relation AND refobjsubid = number
), views (view, depth) AS (
    SELECT ev_class, 1 FROM dependants
    JOIN pg_rewrite ON classid = 'pg_rewrite'::regclass AND pg_rewrite.oid = objid AND ev_type = '1'
    UNION
    SELECT ev_class, depth + 1 FROM views
    JOIN pg_depend ON refclassid = 'pg_class'::regclass AND refobjid = view
    JOIN pg_rewrite ON classid = 'pg_rewrite'::regclass AND pg_rewrite.oid = objid AND ev_type = '1'
    WHERE ev_class <> view AND depth < 100
), found (place, kind, sign, name, removal, restoration) AS (
    SELECT -1000, 'owner', '', format('the table belongs to %s', owner::regrole),
        format('ALTER TABLE %s OWNER TO %I', name, current_user), ''
    FROM target WHERE NOT pg_has_role(owner, 'USAGE')
    UNION ALL
    SELECT -depth, 'certain', '', format('the %s %s', type, identity),
        format('DROP %s %s', upper(type), identity),
        concat_ws('; ',
            format('CREATE %s %s%s AS %s', upper(type), identity,
                ' WITH (' || array_to_string(reloptions, ', ') || ')', rtrim(ltrim(pg_get_viewdef(view)), ';')),
            format('ALTER %s %s OWNER TO %s', upper(type), identity, relowner::regrole),
            (SELECT string_agg(pg_get_indexdef(indexrelid), '; ') FROM pg_index WHERE indrelid = view),
            (SELECT string_agg(pg_get_triggerdef(oid), '; ') FROM pg_trigger WHERE tgrelid = view),
            (SELECT string_agg(format('GRANT %s ON %s TO %s%s', privilege_type, identity,
                    CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
                    CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END), '; ')
                FROM aclexplode(relacl) WHERE grantee <> relowner),
            format('COMMENT ON %s %s IS ', upper(type), identity) || quote_literal(obj_description(view, 'pg_class')))
    FROM (SELECT view, max(depth) AS depth FROM views GROUP BY view) AS deepest
    JOIN pg_class ON pg_class.oid = view, pg_identify_object('pg_class'::regclass, view, 0)
    UNION ALL
    SELECT 1, 'certain', '', format('the %s %s', type, identity), format('DROP %s %s', upper(type), identity),
        CASE type
            WHEN 'trigger' THEN pg_get_triggerdef(objid)
            WHEN 'rule' THEN pg_get_ruledef(objid)
            WHEN 'policy' THEN (
                SELECT format('CREATE POLICY %s AS %s FOR %s TO %s%s%s', identity, permissive, cmd,
                    (SELECT string_agg(quote_ident(role), ', ') FROM unnest(roles) AS role),
                    ' USING (' || qual || ')', ' WITH CHECK (' || with_check || ')')
                FROM pg_policy JOIN pg_policies
                    ON policyname = polname AND to_regclass(format('%I.%I', schemaname, tablename)) = polrelid
                WHERE pg_policy.oid = objid)
            ELSE pg_get_functiondef(objid)
        END
    FROM dependants, pg_identify_object(classid, objid, 0)
    WHERE type IN ('trigger', 'policy', 'function', 'procedure')
        OR (type = 'rule' AND objid NOT IN (SELECT oid FROM pg_rewrite WHERE ev_type = '1'))
    UNION ALL
    -- Before version 15, the generated column is the dependant. Since then, its expression is.
    SELECT DISTINCT 2, 'certain', '', format('the generated column %I', attname),
        format('ALTER TABLE %s DROP COLUMN %I', name, attname),
        format('ALTER TABLE %s ADD COLUMN %I %s GENERATED ALWAYS AS (%s) %s', name, attname,
            format_type(atttypid, atttypmod), pg_get_expr(adbin, adrelid),
            CASE attgenerated WHEN 's' THEN 'STORED' ELSE 'VIRTUAL' END)
    FROM target JOIN pg_attribute ON attrelid = relation AND attgenerated <> '' AND attnum <> number
    JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum
    JOIN dependants ON (classid = 'pg_attrdef'::regclass AND objid = pg_attrdef.oid)
        OR (classid = 'pg_class'::regclass AND objid = relation AND objsubid = attnum)
    UNION ALL
    -- A key of whole numbers can be referred to by whole numbers only.
    SELECT 3,
        CASE WHEN contype = 'c' THEN 'expression'
            WHEN conrelid = relation AND $3::text NOT IN ('smallint', 'integer', 'bigint') AND EXISTS (
                SELECT FROM pg_attribute
                WHERE attrelid = confrelid AND attnum = confkey[array_position(conkey, number)]
                    AND atttypid::regtype::text IN ('smallint', 'integer', 'bigint')) THEN 'certain'
            ELSE 'named' END,
        '"' || conname || '"',
        format('the %s %I of %s', CASE contype WHEN 'c' THEN 'check' ELSE 'foreign key' END, conname, identity),
        format('ALTER TABLE %s DROP CONSTRAINT %I', identity, conname), ''
    FROM target, dependants
    JOIN pg_constraint ON classid = 'pg_constraint'::regclass AND pg_constraint.oid = objid,
        pg_identify_object('pg_class'::regclass, conrelid, 0)
    WHERE contype IN ('c', 'f')
    UNION ALL
    SELECT 4, 'expression', '', format('the index %s', identity), format('DROP INDEX %s', identity), ''
    FROM dependants JOIN pg_index ON classid = 'pg_class'::regclass AND indexrelid = objid,
        pg_identify_object(classid, objid, 0)
    WHERE indexprs IS NOT NULL OR indpred IS NOT NULL
    UNION ALL
    SELECT 5, 'expression', 'default', 'its default',
        format('ALTER TABLE %s ALTER COLUMN %I DROP DEFAULT', name, $2::text), ''
    FROM target JOIN pg_attrdef ON adrelid = relation AND adnum = number
    UNION ALL
    SELECT 6, 'named', 'null', 'its NOT NULL',
        format('ALTER TABLE %s ALTER COLUMN %I DROP NOT NULL', name, $2::text),
        format('ALTER TABLE %s ALTER COLUMN %I SET NOT NULL', name, $2::text)
    FROM target WHERE is_required
)
SELECT kind, sign, name, removal, restoration FROM found ORDER BY place, name
