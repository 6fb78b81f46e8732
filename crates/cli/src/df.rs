//! `df`: shows the rows that have landed.

use skippr_columnar::arrow::{self, Columns, conform};
use skippr_engine::{Dataset, Rows};
use skippr_error::{Error, Result};
use skippr_schema::Schema;
use skippr_wal::TableId;

use crate::args::{self, RowOptions, RowStyle};
use crate::global::Global;
use crate::rows::{self, Printable, unprintable};
use crate::terminal;

pub fn run(global: &Global, args: &args::Df) -> Result<()> {
    let project = global.project()?;
    let pipeline = project.pipeline(args.choice.one(&project)?)?;
    let dataset = Dataset::open(&pipeline)?;
    let (reporter, options) = (rows::warner(&pipeline.name), &args.rows);
    let rows_of = |namespace: &str| dataset.rows(&TableId::Rows(namespace.into()), &reporter);
    match (args.namespace.as_deref(), &dataset.namespaces()[..]) {
        (namespace, _) if args.deadletters => {
            let rows = dataset.dead_letters(namespace, &reporter)?;
            let mut schema = rows.schema.clone();
            // A narrow screen shows only the first columns.
            let rank = |name: &str| {
                ["source_uri", "line", "error", "record"].iter().position(|first| *first == name)
            };
            schema.fields.sort_by_key(|field| {
                rank(&field.name).filter(|_| options.is_table()).unwrap_or(usize::MAX)
            });
            print("dead letters", Rows { schema: &schema, ..rows }, options)
        }
        (Some(namespace), _) | (None, &[namespace]) => {
            print(namespace, rows_of(namespace)?, options)
        }
        (None, []) => {
            terminal::note(format!(
                "Nothing has landed yet. Run `skipprd sync -p {} --once`.",
                pipeline.name
            ));
            let none = Rows {
                schema: &Schema::default(),
                total: 0,
                parquet_files: None,
                batches: Box::new(std::iter::empty()),
            };
            if options.plain { print("", none, options) } else { Ok(()) }
        }
        (None, all) if options.is_table() => {
            all.iter().try_for_each(|name| print(name, rows_of(name)?, options))
        }
        (None, all) => {
            Err(Error::data(format!("pipeline \"{}\" has several namespaces", pipeline.name))
                .fix(format!("choose one with --namespace: {}", all.join(", "))))
        }
    }
}

fn print(title: &str, rows: Rows, options: &RowOptions) -> Result<()> {
    let Rows { schema, total, batches, .. } = rows;
    let types = schema.fields.iter().map(|field| field.ty.to_string()).collect();
    // As in a sink, Parquet gets a column only once it has a type.
    let schema = if options.output == RowStyle::Parquet {
        Columns::of(schema).arrow
    } else {
        arrow::schema(schema)
    };
    let columns = schema.clone();
    let batches =
        Box::new(batches.map(move |batch| conform(&batch?, &columns).map_err(unprintable)));
    rows::print(Printable { title, schema, types, total: Some(total), batches }, options)
}
