//! Changes one value in YAML text, and leaves every other line and all comments as they are.

use crate::catalog::ValueKind;
use crate::yaml::{self, Entry, Node};

/// `text` with `value` at `path`. `None` if the text is laid out in a way that cannot be edited
/// by line; the result is parsed again to be sure that nothing else changed.
pub(crate) fn set(text: &str, root: &ValueKind, path: &[&str], value: Node) -> Option<String> {
    let before = yaml::parse(text).ok()?;
    let mut after = before.clone();
    after.set(path, value);
    if after == before {
        return Some(text.into());
    }
    let mut lines: Vec<String> = text.lines().map(Into::into).collect();
    if before == Node::Null || is_block(&before, &lines) {
        edit_block(&mut lines, &before, &after, root, path)?;
    } else {
        lines.retain(|line| line.trim_start().starts_with('#'));
        lines.extend(after.entries().iter().flat_map(|entry| render(entry, root, 0)));
    }
    let edited = lines.join("\n") + "\n";
    (yaml::parse(&edited).ok()? == after).then_some(edited)
}

fn edit_block(
    lines: &mut Vec<String>,
    before: &Node,
    after: &Node,
    kind: &ValueKind,
    path: &[&str],
) -> Option<()> {
    let new = after.find(&path[..1])?;
    let Some(old) = before.find(&path[..1]) else {
        let last = before.entries().iter().max_by_key(|entry| entry.line);
        let column = last.map_or(0, |entry| entry.column);
        let mut added = render(new, kind, column);
        let document_end =
            lines.iter().position(|line| code_of(line) == "...").unwrap_or(lines.len());
        let at = last.filter(|_| column > 0).map_or(document_end, |entry| end_of(entry, lines));
        if column == 0 && lines[..at].last().is_some_and(|line| !line.trim().is_empty()) {
            added.insert(0, String::new());
        }
        lines.splice(at..at, added);
        return Some(());
    };
    let is_own = old.value.entries().iter().all(|entry| entry.line > old.line);
    if path.len() > 1 && is_own && is_block(&old.value, lines) {
        return edit_block(lines, &old.value, &new.value, kind.member(path[0])?, &path[1..]);
    }
    let range = old.line - 1..end_of(old, lines);
    if let Some(items) = edited_items(&lines[range.start + 1..range.end], &old.value, &new.value) {
        lines.splice(range.start + 1..range.end, items);
        return Some(());
    }
    let mut replacement = render(new, kind, old.column);
    replacement[0].push_str(comment_of(&lines[range.start]));
    let inner = lines[range.clone()].iter().skip(1).map(|line| comment_of(line).trim_start());
    let inner = inner.filter(|comment| !comment.is_empty());
    replacement.splice(1..1, inner.map(|comment| format!("{:1$}  {comment}", "", old.column)));
    lines.splice(range, replacement);
    Some(())
}

/// The lines of a list that has an item on each, after it has lost some items or gained some at its
/// end. So each comment stays beside its item. `None` for any other change.
fn edited_items(lines: &[String], old: &Node, new: &Node) -> Option<Vec<String>> {
    let (Node::List(old), Node::List(new)) = (old, new) else { return None };
    let (mut old, mut new, mut edited) = (old.iter(), new.iter().peekable(), Vec::new());
    let column = indent(lines.last().filter(|_| new.len() > 0)?);
    for line in lines {
        let (code, comment) = (code_of(line), comment_of(line).trim_start());
        let item =
            if code.is_empty() { None } else { Some(code.strip_prefix("- ").and(old.next())?) };
        if item.is_none_or(|item| new.next_if_eq(&item).is_some()) {
            edited.push(line.clone());
        } else if !comment.is_empty() {
            edited.push(format!("{:column$}{comment}", ""));
        }
    }
    for item in new {
        edited.push(format!("{:column$}- {}", "", quote(item.text()?)));
    }
    old.next().is_none().then_some(edited)
}

/// Whether the node is a map with each key at the start of its own line, outside braces.
fn is_block(node: &Node, lines: &[String]) -> bool {
    let starts_line = |entry: &Entry| indent(&lines[entry.line - 1]) == entry.column;
    let Some(first) = node.entries().first() else { return false };
    let mut above = lines[..first.line - 1].iter().rev().map(|line| code_of(line));
    let in_braces = above.find(|code| !code.is_empty()).is_some_and(|code| code.ends_with('{'));
    node.entries().iter().all(starts_line) && !in_braces
}

/// The index of the line after the entry's last one. Comments below it are not its own.
fn end_of(entry: &Entry, lines: &[String]) -> usize {
    let mut end = entry.line;
    for (at, line) in lines.iter().enumerate().skip(entry.line) {
        let content = line.trim();
        if content.is_empty() || content.starts_with('#') {
            continue;
        }
        let continues = content.starts_with("- ") || content.starts_with(['}', ']']);
        if indent(line) <= entry.column && !continues {
            break;
        }
        end = at + 1;
    }
    end
}

fn indent(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

fn code_of(line: &str) -> &str {
    line[..line.len() - comment_of(line).len()].trim()
}

/// The comment at the end of a line, with the space before it.
fn comment_of(line: &str) -> &str {
    let (mut quote, mut previous) = (None, ' ');
    for (at, letter) in line.char_indices() {
        match (quote, letter) {
            (None, '#') if previous.is_whitespace() => return &line[line[..at].trim_end().len()..],
            (None, '"' | '\'') if !previous.is_alphanumeric() => quote = Some(letter),
            (Some('"'), '"') if previous == '\\' => {}
            (Some(open), _) if open == letter => quote = None,
            _ => {}
        }
        previous = letter;
    }
    ""
}

/// The lines of an entry of a map of the kind `parent`.
fn render(entry: &Entry, parent: &ValueKind, column: usize) -> Vec<String> {
    let kind = parent.member(&entry.key).unwrap_or(&ValueKind::Text);
    let head = format!("{:column$}{}:", "", quote(&entry.key));
    let mut lines = vec![head];
    match &entry.value {
        Node::Null => {}
        Node::Scalar(text)
            if matches!(kind, ValueKind::Boolean | ValueKind::Integer { .. })
                || (kind.takes_literal() && entry.is_plain) =>
        {
            lines[0] += &format!(" {text}");
        }
        Node::Scalar(text) => lines[0] += &format!(" {}", quote(text)),
        Node::Literal(value) => lines[0] += &format!(" {value}"),
        Node::List(items) if items.is_empty() => lines[0] += " []",
        // JSON is YAML too, and keeps the type of each item.
        Node::List(_) if *kind == ValueKind::AnyJson => {
            lines[0] += &format!(" {}", entry.value.to_json());
        }
        Node::List(items) => lines.extend(items.iter().map(|item| match item {
            Node::Scalar(text) => format!("{:column$}  - {}", "", quote(text)),
            Node::Literal(value) => format!("{:column$}  - {value}", ""),
            _ => format!("{:column$}  -", ""),
        })),
        Node::Map(entries) if entries.is_empty() => lines[0] += " {}",
        Node::Map(entries) => {
            lines.extend(entries.iter().flat_map(|e| render(e, kind, column + 2)))
        }
    }
    lines
}

/// Quotes text that any YAML reader might take for something else.
pub(crate) fn quote(text: &str) -> String {
    const WORDS: [&str; 9] = ["true", "false", "yes", "no", "on", "off", "null", ".inf", ".nan"];
    let is_safe = |letter: char| letter.is_alphanumeric() || "_-./${}*".contains(letter);
    let starts_safely =
        text.starts_with(|first: char| first.is_alphabetic() || "_./$".contains(first));
    let is_other = WORDS.contains(&&*text.to_lowercase()) || text.parse::<f64>().is_ok();
    if starts_safely && text.chars().all(is_safe) && !is_other {
        return text.into();
    }
    serde_json::Value::from(text).to_string()
}
