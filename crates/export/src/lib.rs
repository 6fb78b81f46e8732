//! Rows as the files that a sink keeps, and those files as rows again.

mod avro;
mod conversion;
mod csv;
mod files;

pub use conversion::Conversion;
pub use csv::{Formulas, write_csv_header, write_csv_rows};
pub use files::FileFormat;
