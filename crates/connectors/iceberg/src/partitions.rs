//! The pipeline's partition keys as Iceberg's transforms, and which partition each row is in.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrayRef, RecordBatch, make_array};
use arrow_buffer::NullBuffer;
use arrow_schema::DataType;
use iceberg::spec::{
    Literal, PartitionSpec, PrimitiveLiteral, PrimitiveType, Schema, Struct, TableMetadata,
    Transform, UnboundPartitionSpec,
};
use iceberg::transform::create_transform_function;
use skippr_config::TimeUnit;
use skippr_connector::{Batches, Load, ScratchFolder, SinkNotice, split_by_partition};
use skippr_error::{Error, Result};
use skippr_schema::Field;
use skippr_schema::names::first_free;

use crate::errors::{OrInvalid, arranging};
use crate::schema::Columns;

/// Values that a manifest cannot hold are hashed into this many partitions.
const BUCKETS: u32 = 64;
const MICROS_PER_DAY: i64 = 86_400_000_000;

/// A column's dotted path, and what is made of its values.
pub(crate) type PartitionKey = (String, Transform);

/// What the config asks for, of the columns that the table has.
pub(crate) fn configured_keys(load: &Load, schema: &Schema) -> Vec<PartitionKey> {
    let Some(partitioning) = load.partitioning else { return Vec::new() };
    let typed = |chain: Vec<&Field>| {
        chain.last().filter(|field| field.ty != skippr_schema::Type::Null)?;
        let path = Vec::from_iter(chain.iter().map(|field| &*field.name)).join(".");
        let ty = schema.field_by_name(&path)?.field_type.as_primitive_type()?.clone();
        Some((path, ty))
    };
    let by_value = partitioning.fields_in(load.schema).into_iter().filter_map(typed);
    let mut types = Vec::new();
    let by_value = by_value.map(|(path, ty)| match can_be_in_manifest(ty, &mut types) {
        true => (path, Transform::Identity),
        false => (path, Transform::Bucket(BUCKETS)),
    });
    let mut times = partitioning.time_fields_in(load.schema).into_iter().filter_map(typed);
    let by_time = times.find_map(|(path, ty)| {
        let transform = match (partitioning.time_unit(), ty) {
            (_, ty)
                if !matches!(
                    ty,
                    PrimitiveType::Date | PrimitiveType::Timestamp | PrimitiveType::Timestamptz
                ) =>
            {
                return None;
            }
            (TimeUnit::Year, _) => Transform::Year,
            (TimeUnit::Month, _) => Transform::Month,
            (TimeUnit::Day, _) | (_, PrimitiveType::Date) => Transform::Day,
            (TimeUnit::Hour | TimeUnit::Minute, _) => Transform::Hour,
        };
        Some((path, transform))
    });
    if let Some(chain) =
        partitioning.time_fields_in(load.schema).first().filter(|_| by_time.is_none())
        && let Some(field) = chain.last().filter(|field| field.ty != skippr_schema::Type::Null)
    {
        (load.notify)(SinkNotice::Warning(format!(
            "the table is not partitioned by \"{}\", which is {}; Iceberg needs a date or a timestamp, so choose that type for it",
            field.name, field.ty
        )));
    }
    by_value.chain(by_time).collect()
}

/// Whether a partition may have a value of this type after those of the `earlier` ones. The library
/// cannot write a UUID, and it defines a decimal's Avro type twice, which Java refuses.
fn can_be_in_manifest(ty: PrimitiveType, earlier: &mut Vec<PrimitiveType>) -> bool {
    let is_twice = matches!(ty, PrimitiveType::Decimal { .. }) && earlier.contains(&ty);
    earlier.push(ty.clone());
    ty != PrimitiveType::Uuid && !is_twice
}

/// Fails for a spec that someone else has made, and whose files we could not describe.
fn require_writable_spec(table: &TableMetadata) -> Result<()> {
    let mut types = Vec::new();
    for (field, result) in
        table.default_partition_spec().fields().iter().zip(table.default_partition_type().fields())
    {
        let is_writable = match field.transform {
            Transform::Void => true,
            Transform::Unknown | Transform::Bucket(0) | Transform::Truncate(0) => false,
            _ => result
                .field_type
                .as_primitive_type()
                .is_some_and(|ty| can_be_in_manifest(ty.clone(), &mut types)),
        };
        if !is_writable {
            return Err(Error::config(format!("its partition field \"{}\" is not supported", field.name))
                .cause(format!("it is {} and gives a {}; a UUID, a second decimal of one type, and a width of 0 cannot be written", field.transform, result.field_type))
                .fix("partition by a bucket of that column, or take the field out of the spec"));
        }
    }
    Ok(())
}

pub(crate) fn keys_of(spec: &PartitionSpec, schema: &Schema) -> Vec<PartitionKey> {
    let fields = spec.fields().iter();
    fields
        .filter_map(|field| {
            Some((schema.name_by_field_id(field.source_id)?.into(), field.transform))
        })
        .collect()
}

/// Keys that no longer suit their columns' types are left out.
pub(crate) fn spec_for(
    keys: &[PartitionKey],
    schema: &Schema,
    table: &TableMetadata,
) -> Result<UnboundPartitionSpec> {
    let (mut spec, mut names) = (UnboundPartitionSpec::builder(), Vec::new());
    let known = || table.partition_specs_iter().flat_map(|spec| spec.fields());
    for (path, transform) in keys {
        let source =
            schema.field_by_name(path).filter(|it| transform.result_type(&it.field_type).is_ok());
        let Some(source) = source else { continue };
        // A manifest has it as a name in Avro, which allows few characters.
        let mut stem = path.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        if stem.starts_with(|letter: char| letter.is_ascii_digit()) {
            stem.insert(0, '_');
        }
        if *transform != Transform::Identity {
            stem =
                format!("{stem}_{}", transform.to_string().split('[').next().unwrap_or_default());
        }
        let is_free = |name: &str| {
            let is_own = *transform == Transform::Identity && name == path;
            names.iter().all(|taken| taken != name)
                && known().all(|it| {
                    it.name != *name || (it.source_id, it.transform) == (source.id, *transform)
                })
                && (is_own
                    || table
                        .schemas_iter()
                        .map(|it| &**it)
                        .chain([schema])
                        .all(|it| it.field_by_name(name).is_none()))
        };
        let name = first_free(&stem, is_free);
        spec = spec
            .add_partition_field(source.id, &name, *transform)
            .or_invalid("the partitioning")?;
        names.push(name);
    }
    Ok(spec.build())
}

/// Calls `write` once for each partition of the table's default spec that has any of `rows`.
pub(crate) fn each_partition(
    table: &TableMetadata,
    columns: &Columns,
    rows: Batches,
    scratch: &ScratchFolder,
    mut write: impl FnMut(Struct, Batches) -> Result<()>,
) -> Result<()> {
    let spec = table.default_partition_spec();
    if spec.is_unpartitioned() {
        return write(spec.fields().iter().map(|_| None).collect(), rows);
    }
    require_writable_spec(table)?;
    let keys = keys_of(spec, table.current_schema());
    let (tuples, mut numbers) = (RefCell::new(Vec::<Struct>::new()), HashMap::new());
    let mut name_partitions = |rows: &RecordBatch, take: &mut dyn FnMut(&[u8])| {
        let values =
            keys.iter().map(|key| partition_values(rows, key)).collect::<Result<Vec<_>>>()?;
        let mut tuple = Vec::new();
        for row in 0..rows.num_rows() {
            tuple.clear();
            tuple.extend(values.iter().map(|array| literal(array, row)));
            let number = match numbers.get(&tuple) {
                Some(&number) => number,
                None => {
                    let mut tuples = tuples.borrow_mut();
                    tuples.push(
                        tuple.iter().map(|value| value.clone().map(Literal::Primitive)).collect(),
                    );
                    *numbers.entry(tuple.clone()).or_insert(tuples.len() - 1)
                }
            };
            take(&usize::to_be_bytes(number));
        }
        Ok(())
    };
    split_by_partition(rows, &columns.arrow, &mut name_partitions, scratch, |name, rows| {
        let number = usize::from_be_bytes(name.try_into().unwrap_or_default());
        let tuple = tuples.borrow()[number].clone();
        write(tuple, rows)
    })
}

fn partition_values(rows: &RecordBatch, (path, transform): &PartitionKey) -> Result<ArrayRef> {
    let member = |parent: ArrayRef, name: &str| {
        let member = parent.as_struct_opt()?.column_by_name(name)?;
        let nulls = NullBuffer::union(parent.nulls(), member.nulls());
        member.to_data().into_builder().nulls(nulls).build().ok().map(make_array)
    };
    let mut names = path.split('.');
    let nested =
        || rows.column_by_name(names.next()?).cloned().and_then(|top| names.try_fold(top, member));
    let mut array = rows.column_by_name(path).cloned().or_else(nested).ok_or_else(|| {
        Error::config(format!("it is partitioned by \"{path}\", which is no column of its rows"))
            .fix("take that field out of its partition spec")
    })?;
    if let Some(times) = array.as_primitive_opt::<TimestampMicrosecondType>() {
        // The library puts the last second of a day before 1970 in the next day.
        if *transform == Transform::Day {
            return Ok(Arc::new(
                times.unary::<_, Date32Type>(|at| at.div_euclid(MICROS_PER_DAY) as i32),
            ));
        }
        // Its transforms go by UTC, and know no zone by its name.
        array = Arc::new(times.clone().with_timezone_opt(None::<String>));
    }
    let values =
        create_transform_function(transform).and_then(|function| function.transform(array.clone()));
    let values = values.or_invalid(format!("the partition of a value of \"{path}\""))?;
    match *transform == Transform::Void || values.null_count() == array.null_count() {
        true => Ok(values),
        false => Err(arranging(arrow_schema::ArrowError::ComputeError(format!(
            "a value of \"{path}\" is out of the range of its partitions"
        )))),
    }
}

fn literal(array: &ArrayRef, row: usize) -> Option<PrimitiveLiteral> {
    use PrimitiveLiteral as Value;
    Some(match array.data_type() {
        _ if array.is_null(row) => return None,
        DataType::Boolean => Value::Boolean(array.as_boolean().value(row)),
        DataType::Int32 => Value::Int(array.as_primitive::<Int32Type>().value(row)),
        DataType::Date32 => Value::Int(array.as_primitive::<Date32Type>().value(row)),
        DataType::Int64 => Value::Long(array.as_primitive::<Int64Type>().value(row)),
        DataType::Time64(_) => {
            Value::Long(array.as_primitive::<Time64MicrosecondType>().value(row))
        }
        DataType::Timestamp(..) => {
            Value::Long(array.as_primitive::<TimestampMicrosecondType>().value(row))
        }
        DataType::Float32 => Value::Float(array.as_primitive::<Float32Type>().value(row).into()),
        DataType::Float64 => Value::Double(array.as_primitive::<Float64Type>().value(row).into()),
        DataType::Decimal128(..) => {
            Value::Int128(array.as_primitive::<Decimal128Type>().value(row))
        }
        DataType::Utf8 => Value::String(array.as_string::<i32>().value(row).into()),
        DataType::Binary => Value::Binary(array.as_binary::<i32>().value(row).into()),
        DataType::FixedSizeBinary(16) => Value::UInt128(u128::from_be_bytes(
            array.as_fixed_size_binary().value(row).try_into().ok()?,
        )),
        _ => return None,
    })
}
