//! The syntax of variables in a config value: `${NAME}` and `${NAME:-default}`.

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Part<'a> {
    Text(&'a str),
    Variable { name: &'a str, default: Option<&'a str> },
}

/// `None` if a `${` starts neither form. Taking it for text would hide the mistake.
pub(crate) fn parse(mut text: &str) -> Option<Vec<Part<'_>>> {
    let mut parts = Vec::new();
    while let Some((before, rest)) = text.split_once("${") {
        let end = closing_brace(rest)?;
        parts.extend((!before.is_empty()).then_some(Part::Text(before)));
        parts.push(variable(&rest[..end])?);
        text = &rest[end + 1..];
    }
    parts.extend((!text.is_empty()).then_some(Part::Text(text)));
    Some(parts)
}

/// A default may hold pairs of braces, as the pattern `*.{csv,tsv}` does.
fn closing_brace(text: &str) -> Option<usize> {
    let mut depth = 1;
    text.find(|letter| {
        depth += i32::from(letter == '{') - i32::from(letter == '}');
        depth == 0
    })
}

fn variable(inner: &str) -> Option<Part<'_>> {
    let (name, default) =
        inner.split_once(":-").map_or((inner, None), |(name, default)| (name, Some(default)));
    let is_name = !name.is_empty()
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
    (is_name && !inner.contains("${")).then_some(Part::Variable { name, default })
}
