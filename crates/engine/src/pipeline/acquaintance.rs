//! What a database source is told of the pipeline's sinks.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use skippr_error::Result;

use super::Pipeline;

impl Pipeline {
    /// Tells the source where a sink writes in its database. A sink that is down is asked again
    /// before the next scan, and is not the source's server, which is up.
    pub(super) fn introduce_sinks(&self) -> Result<()> {
        let mut sinks =
            self.sinks_for_rows().filter(|(_, sink)| sink.capabilities().has_ledger).peekable();
        if self.knows_sinks.load(Relaxed) || sinks.peek().is_none() {
            return Ok(());
        }
        let mut has_asked_all = true;
        if let Some(database) = self.source.database()? {
            let moved: Vec<String> = self.moved_tables().into_keys().collect();
            for (_, sink) in sinks {
                match sink.schema_in(&database) {
                    Ok(schema) => {
                        schema.iter().for_each(|schema| self.source.avoid(schema, &moved))
                    }
                    Err(_) => has_asked_all = false,
                }
            }
        }
        self.knows_sinks.store(has_asked_all, Relaxed);
        Ok(())
    }

    /// For [`ReadContext::is_in_sink`](skippr_connector::ReadContext::is_in_sink).
    pub(super) fn row_finder(&self) -> Arc<dyn Fn(&str) -> bool + Send + Sync> {
        let sinks: Vec<_> = self.sink.iter().chain(self.further_sinks.values()).cloned().collect();
        let (moved, usual) = (self.moved_tables(), self.options.defaults.table.clone());
        Arc::new(move |namespace| {
            let table = moved.get(namespace).or(usual.as_ref()).map_or(namespace, String::as_str);
            sinks.iter().any(|sink| sink.has_rows(table).unwrap_or(true))
        })
    }

    /// The table of each namespace whose entry gives it another than its own name.
    fn moved_tables(&self) -> BTreeMap<String, String> {
        let tables = self
            .options
            .namespaces
            .keys()
            .map(|name| (name.clone(), self.table_of(name).to_owned()));
        tables.filter(|(name, table)| name != table).collect()
    }
}
