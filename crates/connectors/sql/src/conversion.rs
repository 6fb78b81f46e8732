//! Converts values for a column of another type. A cast may round or truncate silently, so each
//! value is checked.

use arrow_array::cast::AsArray;
use skippr_connector::Load;
use skippr_error::Result;

use crate::{Column, MappedColumn, is_text_type};

/// How to convert a column. The default is one cast, and casting back must give the original value.
#[derive(Clone, Default)]
pub struct Conversion {
    /// The type that the casts go through, both ways.
    pub through: Option<&'static str>,
    /// Another condition under which a value counts as unchanged. `{ours}` stands for the value,
    /// and `{theirs}` for the converted value.
    pub is_kept: Option<String>,
    /// The staged column to read where this column is null.
    pub fallback: Option<String>,
}

impl Conversion {
    pub(crate) fn cast(&self, value: &str, ty: &str) -> String {
        match self.through {
            Some(through) => format!("CAST(CAST({value} AS {through}) AS {ty})"),
            None => format!("CAST({value} AS {ty})"),
        }
    }
}

impl MappedColumn {
    /// Whether `theirs` is a text column, in which the warehouse would reformat this field's
    /// values.
    pub(crate) fn is_respelled_in(&self, theirs: &Column) -> bool {
        theirs.is_text && !is_text_type(&self.ty)
    }

    /// SQL for a staged value in the table's type.
    pub(crate) fn converted(&self) -> String {
        let Some(ty) = &self.foreign_type else { return self.quoted() };
        let value = self.conversion.cast(&self.quoted(), ty);
        match &self.conversion.fallback {
            Some(other) => format!("COALESCE({value}, CAST({other} AS {ty}))"),
            None => value,
        }
    }

    /// SQL for whether conversion would change a staged value. `None` if no value can change.
    pub(crate) fn is_changed(&self) -> Option<String> {
        let (ours, conversion) = (self.quoted(), &self.conversion);
        let theirs = conversion.cast(&ours, self.foreign_type.as_ref()?);
        let differs = format!("{} IS DISTINCT FROM {ours}", conversion.cast(&theirs, &self.ty));
        Some(match &conversion.is_kept {
            Some(test) => {
                // A column's name may contain either placeholder, so substituted text is never
                // searched again.
                let parts: Vec<_> =
                    test.split("{ours}").map(|part| part.replace("{theirs}", &theirs)).collect();
                format!("{differs} AND NOT ({})", parts.join(&ours))
            }
            None => differs,
        })
    }

    /// Whether the load has a text in this column that passes `test`.
    pub(crate) fn has_text(&self, load: &Load, test: impl Fn(&str) -> bool) -> Result<bool> {
        for batch in load.all_batches() {
            let texts = batch?.column_by_name(&self.field.name).cloned();
            let texts = texts.as_ref().and_then(|array| array.as_string_opt::<i32>());
            if texts.is_some_and(|texts| texts.iter().flatten().any(&test)) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
