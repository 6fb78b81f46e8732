//! A table's columns, and the fields of a load that go to them.

use skippr_drivers::quote;
use skippr_schema::Field;
use skippr_schema::names::normalize;

use crate::{Conversion, Warehouse};

/// A column as the warehouse has it.
#[derive(Clone)]
pub struct Column {
    pub name: String,
    pub ty: String,
    /// The column is `NOT NULL` and has no default.
    pub is_required: bool,
    /// The column's type is text, or an alias of text such as a domain.
    pub is_text: bool,
    pub filling: ColumnGeneration,
}

/// Whether the warehouse supplies a column's values itself.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum ColumnGeneration {
    #[default]
    Open,
    /// A sequence fills it, unless an insert overrides that. No update may set it.
    Identity,
    /// The table works it out from other columns.
    Generated,
}

impl Column {
    /// Parses the rows of a catalog query: name, type, whether it is required, and optionally its
    /// generation and whether it is text. `None` if there are no rows.
    pub fn all_of(rows: Vec<Vec<String>>) -> Option<Vec<Self>> {
        let column = |row: Vec<String>| {
            let mut fields = row.into_iter();
            let (name, ty, is_required) =
                (fields.next()?, fields.next()?, fields.next()? == "true");
            let filling = match fields.next().as_deref() {
                Some("identity") => ColumnGeneration::Identity,
                Some("generated") => ColumnGeneration::Generated,
                _ => ColumnGeneration::Open,
            };
            let is_text = fields.next().map_or_else(|| is_text_type(&ty), |flag| flag == "true");
            Some(Self { name, ty, is_required, is_text, filling })
        };
        (!rows.is_empty()).then(|| rows.into_iter().filter_map(column).collect())
    }
}

/// A field of the load, paired with the table's column that takes it.
#[derive(Clone)]
pub struct MappedColumn {
    pub field: Field,
    pub name: String,
    /// The SQL type that stands for the field's type.
    pub ty: String,
    /// The existing column's type, if it differs from `ty`, as in a table that the user created.
    pub foreign_type: Option<String>,
    pub conversion: Conversion,
    pub filling: ColumnGeneration,
    /// An expression to select in place of the plain column.
    pub read_as: Option<String>,
}

impl MappedColumn {
    pub(crate) fn new(field: &Field, warehouse: &dyn Warehouse) -> Self {
        let (name, ty) = (warehouse.identifier(&field.name), warehouse.column_type(&field.ty));
        let (foreign_type, conversion, filling, read_as) = Default::default();
        Self { field: field.clone(), name, ty, foreign_type, conversion, filling, read_as }
    }

    pub fn quoted(&self) -> String {
        quote(&self.name)
    }

    /// Finds this column among `existing`, and adopts the table's spelling of its name, such as
    /// `Full Name`.
    pub(crate) fn find_in<'a>(&mut self, existing: &'a [Column]) -> Option<&'a Column> {
        let exact = existing.iter().find(|column| column.name == self.name);
        let found = exact.or_else(|| {
            existing.iter().find(|column| normalize(&column.name) == self.field.name)
        })?;
        self.name.clone_from(&found.name);
        Some(found)
    }

    pub(crate) fn definition(&self) -> String {
        format!("{} {}", self.quoted(), self.ty)
    }
}

pub fn is_text_type(ty: &str) -> bool {
    let name = ty.split('(').next().unwrap_or(ty);
    ["text", "varchar"].iter().any(|text_type| name.eq_ignore_ascii_case(text_type))
}
