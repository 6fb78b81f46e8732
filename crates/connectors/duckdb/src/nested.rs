//! Reads the structs, lists and maps of the catalog as our types.

use skippr_schema::{Field, Type};

use crate::column_type;

/// `None` for a scalar type, and for one with a part that we never make.
pub(crate) fn parse(text: &str) -> Option<Type> {
    let inside = |word: &str| Some(split(text.strip_prefix(word)?.strip_suffix(')')?));
    if let Some(element) = text.strip_suffix("[]") {
        return Some(Type::Array(Box::new(parse_part(element)?)));
    }
    if let Some([key, value]) = inside("MAP(").as_deref() {
        return Some(Type::Map(Box::new(parse_part(key)?), Box::new(parse_part(value)?)));
    }
    let member = |text| {
        let (name, ty) = split_name(text)?;
        Some(Field::new(name.to_lowercase(), parse_part(ty)?))
    };
    inside("STRUCT(")?.into_iter().map(member).collect::<Option<_>>().map(Type::Struct)
}

fn parse_part(text: &str) -> Option<Type> {
    use Type::*;
    let scalars = [
        Null,
        Boolean,
        Byte,
        Short,
        Integer,
        Long,
        Float,
        Double,
        String,
        Binary,
        Uuid,
        Json,
        Date,
        Time,
        TimeNs,
        Timestamp,
        TimestampNs,
        TimestampNtz,
        TimestampNtzNs,
    ];
    let decimal = text.starts_with("DECIMAL(").then(|| text.parse().ok()).flatten();
    scalars.into_iter().chain(decimal).find(|ty| column_type(ty) == text).or_else(|| parse(text))
}

/// Splits SQL at the commas that are in no brackets and no quotes.
pub(crate) fn split(text: &str) -> Vec<&str> {
    let (mut depth, mut quote) = (0, None);
    let is_cut = |letter: char| {
        match (quote, letter) {
            (Some(open), _) => quote = Some(open).filter(|_| letter != open),
            (None, '"' | '\'') => quote = Some(letter),
            (None, '(' | '[' | '{') => depth += 1,
            (None, ')' | ']' | '}') => depth -= 1,
            _ => {}
        }
        letter == ',' && depth == 0 && quote.is_none()
    };
    text.split(is_cut).map(str::trim).collect()
}

/// The name that a definition starts with, without its quotes, and what follows it.
pub(crate) fn split_name(text: &str) -> Option<(String, &str)> {
    let mut is_quoted = false;
    let (name, rest) = text.split_once(|letter: char| {
        is_quoted ^= letter == '"';
        letter == ' ' && !is_quoted
    })?;
    let inner = name.strip_prefix('"').and_then(|name| name.strip_suffix('"'));
    Some((inner.map_or(name.into(), |inner| inner.replace("\"\"", "\"")), rest))
}

/// `stored` with the members that only `ours` has. What it has stays, since the user or another
/// pipeline may have chosen that. Members come in our order only if one has to be added.
pub(crate) fn grown(stored: &Type, ours: &Type) -> Type {
    let both = |stored, ours| Box::new(grown(stored, ours));
    match (stored, ours) {
        (Type::Null, _) => ours.clone(),
        (Type::Array(stored), Type::Array(ours)) => Type::Array(both(stored, ours)),
        (Type::Map(stored_key, stored), Type::Map(our_key, ours)) => {
            Type::Map(both(stored_key, our_key), both(stored, ours))
        }
        (Type::Struct(members), Type::Struct(fields)) => {
            let place = |among: &[Field], name: &str| among.iter().position(|one| one.name == name);
            let mut all = members.clone();
            for field in fields {
                match place(members, &field.name) {
                    Some(at) => all[at].ty = grown(&members[at].ty, &field.ty),
                    None => all.push(field.clone()),
                }
            }
            if all.len() > members.len() {
                all.sort_by_key(|member| place(fields, &member.name).unwrap_or(usize::MAX));
            }
            Type::Struct(all)
        }
        _ => stored.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_types_read_as_they_are_written() {
        let text =
            r#"STRUCT("a, ""b"" (" DECIMAL(3,1)[], "m" MAP(VARCHAR, TIMESTAMP WITH TIME ZONE))[]"#;
        assert_eq!(parse(text).as_ref().map(column_type).as_deref(), Some(text));
        assert_eq!((parse("BIGINT"), parse("STRUCT(a HUGEINT)")), (None, None));
    }
}
