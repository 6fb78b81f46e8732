//! Renames a pipeline in YAML text, and leaves every other character as it is.

use crate::edit::quote;
use crate::yaml::{self, Node};

/// `None` if the key is written in a way that cannot be edited in place. The result is parsed
/// again to be sure that nothing else changed.
pub(crate) fn rename_pipeline(text: &str, old: &str, new: &str) -> Option<String> {
    let mut tree = yaml::parse(text).ok()?;
    let Some(entry) = tree.find(&["pipelines", old]) else { return Some(text.into()) };
    let line_start: usize = text.split_inclusive('\n').take(entry.line - 1).map(str::len).sum();
    let (offset, _) = text[line_start..].char_indices().nth(entry.column)?;
    let (before, rest) = text.split_at(line_start + offset);

    let mut pipelines = tree.find(&["pipelines"])?.value.entries().to_vec();
    pipelines.iter_mut().filter(|entry| entry.key == old).for_each(|entry| entry.key = new.into());
    tree.set(&["pipelines"], Node::Map(pipelines));
    // A key in double quotes keeps them, since the file may have to stay JSON.
    let key =
        if rest.starts_with('"') { serde_json::Value::from(new).to_string() } else { quote(new) };
    // The old key ends at one of the colons on its line.
    let colons = rest.lines().next()?.match_indices(':');
    let mut edits = colons.map(|(at, _)| format!("{before}{key}{}", &rest[at..]));
    edits.find(|edited| yaml::parse(edited).is_ok_and(|parsed| parsed == tree))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_key_changes_in_each_style() {
        for (text, renamed) in [
            ("pipelines:\n  p: # p\n    x: p\n", "pipelines:\n  q: # p\n    x: p\n"),
            ("é: 1\npipelines: {é: 1, 'p': {x: p}}\n", "é: 1\npipelines: {é: 1, q: {x: p}}\n"),
            (r#"{"pipelines": {"p": {"p": 1}}}"#, r#"{"pipelines": {"q": {"p": 1}}}"#),
        ] {
            assert_eq!(rename_pipeline(text, "p", "q").as_deref(), Some(renamed));
        }
        assert_eq!(rename_pipeline("pipelines: {p: 1, q: 2}", "p", "q"), None);
    }
}
