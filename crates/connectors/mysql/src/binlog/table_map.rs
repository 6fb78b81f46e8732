//! The event that describes a table as it was when the rows after it were written.

use skippr_database::Column;
use skippr_schema::Type;

use super::bytes::{Bytes, is_set};
use super::charsets::Charset;
use super::numbers::decimal_width;
use crate::catalog::Name;
use crate::types;

/// How a column's values are stored. A `usize` alone is their width, or that of their length.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Storage {
    Integer(usize),
    Float,
    Double,
    Decimal {
        precision: usize,
        scale: usize,
    },
    Bits(usize),
    Year,
    Date,
    /// These three have the number of bytes that their fraction takes.
    Time(usize),
    DateTime(usize),
    Timestamp(usize),
    /// `CHAR` or `BINARY` of this many bytes, without its padding.
    Padded(usize),
    Varying(usize),
    Compressed(usize),
    Geometry(usize),
    Json(usize),
    Enum(usize),
    Set(usize),
}

pub(crate) struct Field {
    /// Empty unless `binlog_row_metadata` was `FULL`.
    pub name: String,
    pub storage: Storage,
    pub is_unsigned: bool,
    /// Zero if it has none.
    pub collation: u32,
    /// Of an `ENUM` or a `SET`, in its character set.
    pub labels: Vec<Vec<u8>>,
}

pub(crate) struct TableMap {
    pub fields: Vec<Field>,
}

/// A value's bytes without their length. `None` for a null, or a column that the image lacks.
pub(crate) type Cell<'b> = Option<&'b [u8]>;

/// The table's name, and the rest of the event.
pub(crate) fn table_name(body: &[u8]) -> Option<(Name, Bytes<'_>)> {
    let mut body = Bytes(body.get(8..)?);
    let mut part = || {
        let part = String::from_utf8_lossy(body.counted(1)?).into_owned();
        body.byte().map(|_| part)
    };
    Some(([part()?, part()?], body))
}

impl TableMap {
    /// `None` if it is garbled, or has a type that is not known.
    pub fn parse(body: &[u8], is_mariadb: bool) -> Option<Self> {
        let (_, mut body) = table_name(body)?;
        let (codes, mut metadata) = (body.packed_string()?, Bytes(body.packed_string()?));
        let field = |&code| {
            let storage = storage(code, &mut metadata)?;
            Some(Field {
                name: "".into(),
                storage,
                is_unsigned: false,
                collation: 0,
                labels: vec![],
            })
        };
        let mut map = Self { fields: codes.iter().map(field).collect::<Option<_>>()? };
        body.take(codes.len().div_ceil(8))?;
        while let Some(kind) = body.byte() {
            map.add_metadata(kind, Bytes(body.packed_string()?), is_mariadb)?;
        }
        Some(map)
    }

    /// Each kind lists only the columns that it applies to.
    fn add_metadata(&mut self, kind: u8, mut data: Bytes, is_mariadb: bool) -> Option<()> {
        use Storage::*;
        let applies = |field: &&mut Field| match (kind, field.storage) {
            (1, Integer(_) | Float | Double | Decimal { .. } | Year) => true,
            (2 | 3, Padded(_) | Varying(_) | Compressed(_)) => true,
            (2 | 3, Geometry(_)) => is_mariadb,
            (4, _) | (5 | 10 | 11, Set(_)) | (6 | 10 | 11, Enum(_)) => true,
            _ => false,
        };
        let mut fields: Vec<&mut Field> = self.fields.iter_mut().filter(applies).collect();
        if matches!(kind, 2 | 10) {
            // The usual collation, and then each column that has another.
            let usual = data.packed()? as u32;
            fields.iter_mut().for_each(|field| field.collation = usual);
            while let Some(at) = data.packed() {
                fields.get_mut(at)?.collation = data.packed()? as u32;
            }
            return Some(());
        }
        for (at, field) in fields.into_iter().enumerate() {
            match kind {
                1 => field.is_unsigned = data.0.get(at / 8)? << (at % 8) & 0x80 != 0,
                3 | 11 => field.collation = data.packed()? as u32,
                4 => field.name = String::from_utf8_lossy(data.packed_string()?).into(),
                _ => {
                    let labels = (0..data.packed()?).map(|_| data.packed_string().map(Vec::from));
                    field.labels = labels.collect::<Option<_>>()?;
                }
            }
        }
        Some(())
    }

    /// Takes one image of a row off `rows`, and leaves a cell for each field in `cells`.
    pub fn split_row<'b>(
        &self,
        present: &[u8],
        rows: &mut Bytes<'b>,
        cells: &mut Vec<Cell<'b>>,
    ) -> Option<()> {
        let count = (0..self.fields.len()).filter(|&at| is_set(present, at)).count();
        let (nulls, mut seen) = (rows.take(count.div_ceil(8)).filter(|_| count > 0)?, 0);
        cells.clear();
        for (at, field) in self.fields.iter().enumerate() {
            let has_value = is_set(present, at) && !is_set(nulls, seen);
            seen += usize::from(is_set(present, at));
            cells.push(if has_value { Some(field.storage.take(rows)?) } else { None });
        }
        Some(())
    }
}

fn storage(code: u8, metadata: &mut Bytes) -> Option<Storage> {
    use Storage::*;
    let mut next = || metadata.number(1);
    let fraction = |digits: usize| (digits <= 6).then_some(digits.div_ceil(2));
    let length = |width: usize| (1..=4).contains(&width).then_some(width);
    let length_of = |most: usize| if most < 256 { 1 } else { 2 };
    Some(match code {
        1 => Integer(1),
        2 => Integer(2),
        9 => Integer(3),
        3 => Integer(4),
        8 => Integer(8),
        4 => next().map(|_| Float)?,
        5 => next().map(|_| Double)?,
        13 => Year,
        10 | 14 => Date,
        17 => Timestamp(fraction(next()?)?),
        18 => DateTime(fraction(next()?)?),
        19 => Time(fraction(next()?)?),
        16 => Bits(Some(next()? + 8 * next()?).filter(|bits| (1..=64).contains(bits))?),
        246 => match (next()?, next()?) {
            (precision @ 1.., scale) if scale <= precision => Decimal { precision, scale },
            _ => return None,
        },
        15 => Varying(length_of(next()? | next()? << 8)),
        141 => Compressed(length_of(next()? | next()? << 8)),
        242 | 252 => Varying(length(next()?)?),
        140 => Compressed(length(next()?)?),
        245 => Json(length(next()?)?),
        255 => Geometry(length(next()?)?),
        254 => match (next()?, next()?) {
            (247, width @ 1..=2) => Enum(width),
            (248, width @ 1..=8) => Set(width),
            // Two bits of the type, inverted, are the top of the length.
            (ty, low) if ty | 0x30 == 254 => Padded((!ty & 0x30) << 4 | low),
            _ => return None,
        },
        _ => return None,
    })
}

impl Storage {
    #[inline]
    fn take<'b>(self, rows: &mut Bytes<'b>) -> Option<&'b [u8]> {
        use Storage::*;
        let width = match self {
            Integer(width) | Enum(width) | Set(width) => width,
            Year => 1,
            Date => 3,
            Float => 4,
            Double => 8,
            Decimal { precision, scale } => decimal_width(precision, scale),
            Bits(count) => count.div_ceil(8),
            Time(fraction) => 3 + fraction,
            Timestamp(fraction) => 4 + fraction,
            DateTime(fraction) => 5 + fraction,
            Padded(most) => return rows.counted(if most < 256 { 1 } else { 2 }),
            Varying(width) | Compressed(width) | Geometry(width) | Json(width) => {
                return rows.counted(width);
            }
        };
        rows.take(width)
    }
}

impl Field {
    /// `hint` is the type that the catalog gives the column. The log shows MariaDB's own types as
    /// `BINARY`.
    pub fn column(&self, charset: Charset, hint: &str) -> Column {
        use Storage::*;
        let ty = match (self.storage, hint) {
            (Integer(width), _) => types::integer(width, self.is_unsigned),
            (Float, _) => Type::Float,
            (Double, _) => Type::Double,
            (Decimal { precision, scale }, _) => {
                return types::decimal(&self.name, precision, scale);
            }
            (Bits(count), _) => types::bits(count),
            (Year, _) => Type::Short,
            (Date, _) => Type::Date,
            (Time(_), _) => Type::Time,
            (DateTime(_), _) => Type::TimestampNtz,
            (Timestamp(_), _) => Type::Timestamp,
            (Json(_), _) => Type::Json,
            (Geometry(_), _) => Type::Binary,
            _ if charset != Charset::Binary => Type::String,
            (Padded(16), "uuid") => Type::Uuid,
            (Padded(16), "inet6") | (Padded(4), "inet4") => Type::String,
            _ => Type::Binary,
        };
        Column::new(&self.name, ty)
    }
}
