//! Values on their way into a column of another type. A cast rounds and cuts without a word, so each is tested.

use arrow_array::cast::AsArray;
use skippr_engine::Load;
use skippr_error::Result;

use super::{Column, Mapped, is_text_type};

/// The default is one cast, after which the value must come back as it was.
#[derive(Clone, Default)]
pub(crate) struct Conversion {
    /// The type that the casts go through, both ways.
    pub through: Option<&'static str>,
    /// Another way to pass the test: a condition on `{ours}`, the value, and `{theirs}`, what it becomes.
    pub is_kept: Option<String>,
    /// The staged column that has the value where this one has none.
    pub fallback: Option<String>,
}

impl Conversion {
    pub fn cast(&self, value: &str, ty: &str) -> String {
        match self.through {
            Some(through) => format!("CAST(CAST({value} AS {through}) AS {ty})"),
            None => format!("CAST({value} AS {ty})"),
        }
    }
}

impl Mapped {
    /// Whether `theirs` would get the warehouse's own spelling of each value, as text.
    pub fn is_respelled_in(&self, theirs: &Column) -> bool {
        theirs.is_text && !is_text_type(&self.ty)
    }

    /// SQL for a staged value in the table's type.
    pub fn converted(&self) -> String {
        let Some(ty) = &self.foreign_type else { return self.quoted() };
        let value = self.conversion.cast(&self.quoted(), ty);
        match &self.conversion.fallback {
            Some(other) => format!("COALESCE({value}, CAST({other} AS {ty}))"),
            None => value,
        }
    }

    /// SQL for whether a staged value would change in the table. `None` if none can.
    pub fn is_changed(&self) -> Option<String> {
        let (ours, conversion) = (self.quoted(), &self.conversion);
        let theirs = conversion.cast(&ours, self.foreign_type.as_ref()?);
        let differs = format!("{} IS DISTINCT FROM {ours}", conversion.cast(&theirs, &self.ty));
        Some(match &conversion.is_kept {
            Some(test) => {
                // A column's name may hold either mark, so no replacement is searched again.
                let parts: Vec<_> =
                    test.split("{ours}").map(|part| part.replace("{theirs}", &theirs)).collect();
                format!("{differs} AND NOT ({})", parts.join(&ours))
            }
            None => differs,
        })
    }

    /// Whether the load has a text in this column that passes `test`.
    pub fn has_text(&self, load: &Load, test: impl Fn(&str) -> bool) -> Result<bool> {
        for batch in load.all_batches() {
            let texts = batch?.column_by_name(&self.field.name).cloned();
            let texts = texts.as_ref().and_then(|own| own.as_string_opt::<i32>());
            if texts.is_some_and(|own| own.iter().flatten().any(&test)) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
