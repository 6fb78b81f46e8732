//! Follows a database whose column has been given a type that ours cannot just widen to.

use skippr_connector::{LogView, WriteMode};
use skippr_error::{Error, ErrorKind, Result, shell_word};
use skippr_schema::{Field, Schema, Type, retyped};

use super::{Reload, ReloadOptions, ReloadScope};
use crate::commit::report_evolution;
use crate::retype::{Conversion, Retyping};

/// Top-level columns, each with the type that the source now declares for it.
#[derive(Clone)]
pub(crate) struct NewTypes(Vec<(String, Type)>);

impl NewTypes {
    /// The declarations that are news to `old`, and that decoding has not followed in `new`.
    pub fn between(old: &Schema, new: &Schema) -> Option<Self> {
        Self::find(old, new, false)
    }

    /// As [`NewTypes::between`], with those whose values have gone to a sibling so far.
    pub(super) fn for_reload(old: &Schema, new: &Schema) -> Option<Self> {
        Self::find(old, new, true)
    }

    fn find(old: &Schema, new: &Schema, takes_siblings: bool) -> Option<Self> {
        let is_decimal = |ty: &Type| matches!(ty, Type::Decimal { .. });
        let news = |field: &Field| {
            let declared = field.source_type.as_ref().filter(|_| !field.declared)?;
            let was = old.fields.iter().find(|was| was.name == field.name && was.loaded)?;
            let has_sibling = old.fields.iter().any(|other| {
                other.loaded
                    && other.sibling_of.as_ref() == Some(&was.name)
                    && other.ty == *declared
            });
            let is_news = match &was.source_type {
                _ if has_sibling && takes_siblings => true,
                Some(before) => before != declared,
                // An earlier release did not note it. What it has put in text or in a sibling stays.
                None => was.ty != Type::String && !has_sibling,
            };
            let is_followed =
                field.ty.includes(declared) || (is_decimal(&field.ty) && is_decimal(declared));
            (is_news && !is_followed).then(|| (field.name.clone(), declared.clone()))
        };
        Some(Self(new.fields.iter().filter_map(news).collect())).filter(|types| !types.0.is_empty())
    }

    pub fn applied_to(&self, schema: &Schema) -> Schema {
        self.update(schema, |field, ty| (field.ty, field.extent) = (ty.clone(), None))
    }

    /// For a look at the source that follows nothing, and must leave the news for a sync to find.
    pub fn withheld_from(&self, new: &Schema, old: &Schema) -> Schema {
        self.update(new, |field, _| {
            let was = old.fields.iter().find(|was| was.name == field.name);
            field.source_type = was.and_then(|was| was.source_type.clone());
        })
    }

    fn update(&self, schema: &Schema, change: impl Fn(&mut Field, &Type)) -> Schema {
        let mut schema = schema.clone();
        for (name, ty) in &self.0 {
            for field in schema.fields.iter_mut().filter(|field| field.name == *name) {
                field.source_type = Some(ty.clone());
                change(field, ty);
            }
        }
        schema
    }
}

/// Converts the rows that have landed if that is exact, and otherwise reads the table again.
/// Returns how many rows it has read. After an error, the table must not be read on.
pub(crate) fn follow_source_types(retyping: &Retyping, types: &NewTypes) -> Result<u64> {
    let Retyping { pipeline, options, reporter, committer, namespace } = *retyping;
    let old = committer.state().namespaces[namespace].schema.clone();
    let new = types.applied_to(&old);
    let losses = retyping.losses(&new, Conversion::DecodeWal)?;
    if losses.is_empty() {
        return retyping
            .convert(&new)
            .map(|()| report_evolution(reporter, namespace, &old, &new))
            .map(|()| 0);
    }
    // Appended rows keep the numbers that they had, and the column widens for any that come.
    let is_number = |schema: &Schema, name: &str| {
        schema.fields.iter().any(|field| field.name == name && field.ty.is_number())
    };
    if pipeline.modes.of(namespace) == WriteMode::Append
        && types.0.iter().all(|(name, ty)| ty.is_number() && is_number(&old, name))
    {
        return retyping.convert(&types.update(&old, |_, _| {})).map(|()| 0);
    }
    let changes = retyped(&old, &new).into_iter();
    let changes = changes.map(|(name, old, new)| format!("\"{name}\" from {old} to {new}"));
    let news = format!("the source has changed {}", changes.collect::<Vec<_>>().join(" and "));
    reporter.warn(format!("{namespace}: {news}, so the table is read again"));
    let scope = ReloadScope::Namespace(namespace.into());
    let options = ReloadOptions { scope, drop_missing: false, sync: options.clone() };
    let source_types = [(namespace.into(), types.clone())].into();
    let reload = Reload { source_types, ..Reload::new(pipeline, &options, reporter, committer) };
    match reload.run(&|_| Ok(true)) {
        // Under `replace`, the scan that follows reads and counts them all again.
        Ok(_) if pipeline.modes.of(namespace) == WriteMode::Replace => Ok(0),
        Ok(summary) => Ok(summary.map_or(0, |summary| summary.rows_loaded)),
        Err(error) if error.kind != ErrorKind::Data => Err(error),
        Err(error) => Err(Error::data(format!("{namespace} has stopped: {news}, which its rows cannot be converted to"))
            .cause(error.cause.unwrap_or(error.what))
            .fix(format!(
                "pin that column as string under `columns:`, which keeps every value; or replace the \
                 table by the rows that the source has now, with `skipprd reload -p {} --namespace {} \
                 --drop-missing`",
                pipeline.name,
                shell_word(namespace)
            ))),
    }
}
