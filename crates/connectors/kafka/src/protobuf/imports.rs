//! The files that a schema may import: its references, and those that registries take as known.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use protox::Error;
use protox::file::{File, FileResolver, GoogleFileResolver};

use crate::registry::Document;

/// Each file's name, package and definitions. Only what the wire and the options need is there.
const KNOWN: [(&str, &str, &str); 14] = [
    (
        "confluent/meta.proto",
        "confluent",
        "import 'google/protobuf/descriptor.proto';
        message Rule { string name = 1; string doc = 2; string expr = 3; string sql = 4; }
        message Meta {
            string doc = 1; map<string, string> params = 2;
            repeated string tags = 3; repeated Rule rules = 4;
        }
        extend google.protobuf.FileOptions { Meta file_meta = 1088; }
        extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
        extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
        extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
        extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }",
    ),
    (
        "confluent/type/decimal.proto",
        "confluent.type",
        "message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }",
    ),
    ("confluent/types/decimal.proto", "confluent", "import public 'confluent/type/decimal.proto';"),
    (
        "google/type/date.proto",
        "google.type",
        "message Date { int32 year = 1; int32 month = 2; int32 day = 3; }",
    ),
    (
        "google/type/timeofday.proto",
        "google.type",
        "message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }",
    ),
    (
        "google/type/datetime.proto",
        "google.type",
        "import 'google/protobuf/duration.proto';
        message TimeZone { string id = 1; string version = 2; }
        message DateTime {
            int32 year = 1; int32 month = 2; int32 day = 3; int32 hours = 4; int32 minutes = 5;
            int32 seconds = 6; int32 nanos = 7;
            oneof time_offset { google.protobuf.Duration utc_offset = 8; TimeZone time_zone = 9; }
        }",
    ),
    (
        "google/type/interval.proto",
        "google.type",
        "import 'google/protobuf/timestamp.proto';
        message Interval {
            google.protobuf.Timestamp start_time = 1; google.protobuf.Timestamp end_time = 2;
        }",
    ),
    (
        "google/type/dayofweek.proto",
        "google.type",
        "enum DayOfWeek {
            DAY_OF_WEEK_UNSPECIFIED = 0; MONDAY = 1; TUESDAY = 2; WEDNESDAY = 3; THURSDAY = 4;
            FRIDAY = 5; SATURDAY = 6; SUNDAY = 7;
        }",
    ),
    (
        "google/type/month.proto",
        "google.type",
        "enum Month {
            MONTH_UNSPECIFIED = 0; JANUARY = 1; FEBRUARY = 2; MARCH = 3; APRIL = 4; MAY = 5; JUNE = 6;
            JULY = 7; AUGUST = 8; SEPTEMBER = 9; OCTOBER = 10; NOVEMBER = 11; DECEMBER = 12;
        }",
    ),
    (
        "google/type/money.proto",
        "google.type",
        "message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }",
    ),
    ("google/type/decimal.proto", "google.type", "message Decimal { string value = 1; }"),
    (
        "google/type/fraction.proto",
        "google.type",
        "message Fraction { int64 numerator = 1; int64 denominator = 2; }",
    ),
    (
        "google/type/latlng.proto",
        "google.type",
        "message LatLng { double latitude = 1; double longitude = 2; }",
    ),
    (
        "google/type/postal_address.proto",
        "google.type",
        "message PostalAddress {
            int32 revision = 1; string region_code = 2; string language_code = 3;
            string postal_code = 4; string sorting_code = 5; string administrative_area = 6;
            string locality = 7; string sublocality = 8; repeated string address_lines = 9;
            repeated string recipients = 10; string organization = 11;
        }",
    ),
];

pub(super) struct Imports(pub Vec<Document>);

impl FileResolver for Imports {
    fn open_file(&self, name: &str) -> Result<File, Error> {
        if let Some(Document { text, .. }) = self.0.iter().find(|document| document.name == name) {
            // Some registries give back the compiled form in which a producer has sent it.
            let Ok(compiled) = BASE64_STANDARD.decode(text) else {
                return File::from_source(name, text);
            };
            let file = File::decode_file_descriptor_proto(&compiled[..]).map_err(Error::new)?;
            let mut descriptor = file.file_descriptor_proto().clone();
            descriptor.name = Some(name.into());
            return Ok(File::from_file_descriptor_proto(descriptor));
        }
        match KNOWN.iter().find(|known| known.0 == name) {
            Some((_, package, definitions)) => File::from_source(
                name,
                &format!("syntax = 'proto3'; package {package}; {definitions}"),
            ),
            None => GoogleFileResolver::new().open_file(name),
        }
    }
}
