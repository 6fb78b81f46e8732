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
        let mut asked = self.asked_sinks();
        asked.sinks.retain(|sink| sink.capabilities().has_ledger);
        if self.knows_sinks.load(Relaxed) || asked.sinks.is_empty() {
            return Ok(());
        }
        let (mut has_asked_all, start) = (true, self.clock.now());
        if let Some(database) = self.source.database()? {
            // A sink on the source's server must have time to answer, however slow that server is.
            asked.patience = asked.patience.map(|least| least + (self.clock.now() - start) * 10);
            let moved: Vec<String> = self.moved_tables().into_keys().collect();
            let answers = asked.ask(move |sink| sink.schema_in(&database));
            has_asked_all = answers.iter().all(Option::is_some);
            answers.iter().flatten().flatten().for_each(|schema| self.source.avoid(schema, &moved));
        }
        self.knows_sinks.store(has_asked_all, Relaxed);
        Ok(())
    }

    /// For [`ReadContext::is_in_sink`](skippr_connector::ReadContext::is_in_sink).
    pub(super) fn row_finder(&self) -> Arc<dyn Fn(&str) -> bool + Send + Sync> {
        let asked = self.asked_sinks();
        let (moved, usual) = (self.moved_tables(), self.options.defaults.table.clone());
        Arc::new(move |namespace| {
            let table = moved.get(namespace).or(usual.as_ref()).map_or(namespace, String::as_str);
            let table = table.to_owned();
            asked.ask(move |sink| sink.has_rows(&table)).iter().any(|has| has.unwrap_or(true))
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
