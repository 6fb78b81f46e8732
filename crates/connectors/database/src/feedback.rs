//! Keeps a pipeline from reading the tables that its own sink writes.

use skippr_error::Error;

use crate::listing::ListedTable;
use crate::selection::{Relation, Selection};

/// A schema of the source's database that the sink writes to.
pub(crate) struct SinkSchema {
    pub name: String,
    /// The namespaces that land in tables of other names.
    pub moved: Vec<String>,
}

impl SinkSchema {
    /// Stops a table that would be loaded into itself, or that a pattern has found among the sink's.
    pub fn guard(&self, table: &mut Selection, listed: &[ListedTable]) {
        let Relation::Table(parts) = &table.relation else { return };
        let is_same = |given: &str, known: &str| given == known || given.to_lowercase() == known;
        let is_it = |known: &ListedTable| match &parts[..] {
            [name] => known.needs_no_schema && is_same(name, &known.name),
            [.., schema, name] => is_same(schema, &known.schema) && is_same(name, &known.name),
            [] => false,
        };
        let is_inside = listed.iter().any(|known| known.schema == self.name && is_it(known));
        if is_inside && (table.is_matched || !self.moved.contains(&table.namespace)) {
            let (schema, problem) = (&self.name, "the pipeline's own sink writes to its schema");
            table.clash = Some(Error::config(problem).fix(format!(
                "give the sink another `schema` than {schema}; or, if it is the sink's table, add \
                 {schema}.* to exclude_tables"
            )));
        }
    }
}
