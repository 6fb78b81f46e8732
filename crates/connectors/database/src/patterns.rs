//! Names of tables as a config writes them, in which `*` stands for any text.

use skippr_error::is_misspelling;

/// The start of a pattern is compared for slips only from this length, since short ones are all alike.
const MIN_COMPARED_START: usize = 6;

/// One part of a name, such as its schema.
#[derive(Clone)]
struct NamePart {
    /// The texts around each `*`.
    pieces: Vec<String>,
    /// Its case counts in a pattern.
    is_quoted: bool,
}

impl NamePart {
    fn empty() -> Self {
        Self { pieces: vec![String::new()], is_quoted: false }
    }

    fn matches(&self, name: &str) -> bool {
        let fold = |text: &str| if self.is_quoted { text.into() } else { text.to_lowercase() };
        let (name, pieces): (String, Vec<String>) =
            (fold(name), self.pieces.iter().map(|piece| fold(piece)).collect());
        let [first, middle @ .., last] = &pieces[..] else { return pieces == [name] };
        let between = name.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
        middle
            .iter()
            .fold(between, |rest, piece| Some(rest?.split_once(piece.as_str())?.1))
            .is_some()
    }

    /// Whether it would match `name` but for a slip of the hand. Another number is no slip.
    fn nearly_matches(&self, name: &str) -> bool {
        let start = &self.pieces[0];
        let name: String = match (self.pieces.len(), start.chars().count()) {
            (1, _) => name.into(),
            (_, length) if length >= MIN_COMPARED_START => name.chars().take(length).collect(),
            _ => return false,
        };
        let letters = |text: &str| text.to_lowercase().replace(|c: char| c.is_ascii_digit(), "");
        is_misspelling(start, &name)
            && (letters(start) != letters(&name) || (self.is_quoted && self.pieces.len() == 1))
    }
}

#[derive(Clone)]
pub(crate) struct TablePattern {
    /// As the config has it.
    pub text: String,
    parts: Vec<NamePart>,
}

impl TablePattern {
    /// Dots and stars are plain text inside quotes, brackets or backticks.
    pub fn parse(text: &str) -> Self {
        let (mut parts, mut part, mut closer) = (Vec::new(), NamePart::empty(), None);
        let mut letters = text.trim().chars().peekable();
        while let Some(letter) = letters.next() {
            match (closer, letter) {
                (None, '.') => parts.push(std::mem::replace(&mut part, NamePart::empty())),
                (None, '*') => part.pieces.push(String::new()),
                (None, '"' | '`') => (closer, part.is_quoted) = (Some(letter), true),
                (None, '[') => (closer, part.is_quoted) = (Some(']'), true),
                (Some(closing), _)
                    if closing == letter && letters.next_if_eq(&closing).is_none() =>
                {
                    closer = None
                }
                _ => part.pieces.last_mut().into_iter().for_each(|piece| piece.push(letter)),
            }
        }
        parts.push(part);
        Self { text: text.trim().into(), parts }
    }

    /// The parts of the one table that it names. `None` if it has a `*`.
    pub fn as_name(&self) -> Option<Vec<String>> {
        let name = |part: &NamePart| (part.pieces.len() == 1).then(|| part.pieces[0].clone());
        self.parts.iter().map(name).collect()
    }

    pub fn has_schema(&self) -> bool {
        self.parts.len() > 1
    }

    pub fn has_database(&self) -> bool {
        self.parts.len() > 2
    }

    /// A pattern with no schema matches in any.
    pub fn matches(&self, schema: &str, name: &str) -> bool {
        self.parts.iter().rev().zip([name, schema]).all(|(part, name)| part.matches(name))
    }

    /// Whether it matches a table of this name in some schema.
    pub fn matches_name(&self, name: &str) -> bool {
        self.parts.last().is_some_and(|part| part.matches(name))
    }

    pub fn nearly_matches(&self, schema: &str, name: &str) -> bool {
        let is_near =
            |(part, name): (&NamePart, &str)| part.matches(name) || part.nearly_matches(name);
        self.parts.iter().rev().zip([name, schema]).all(is_near)
    }
}

#[cfg(test)]
mod tests {
    use super::TablePattern;

    #[test]
    fn star_stands_for_any_text_of_one_part_unless_it_is_quoted() {
        for (pattern, schema, name, matches) in [
            ("public.*", "public", "a.b", true),
            ("public.*", "public2", "a", false),
            ("SALES.order_*", "sales", "Order_", true),
            ("sales.order_*", "sales", "orders", false),
            ("*.a*b*a", "x", "aba", true),
            ("*.ab*ba", "x", "aba", false),
            ("\"Sales\".*", "sales", "t", false),
            ("[a*b].`c``*`", "a*b", "c`*", true),
            ("\"a*\"", "public", "ab", false),
        ] {
            assert_eq!(TablePattern::parse(pattern).matches(schema, name), matches, "{pattern}");
        }
    }

    #[test]
    fn slip_is_near_but_another_number_or_a_short_start_is_not() {
        for (pattern, name, is_near) in [
            ("secerts", "secrets", true),
            ("pubilc.secrets", "secrets", true),
            ("audti_*", "audit_log", true),
            ("log_2023", "log_2024", false),
            ("tmp_*", "emp_pay", false),
        ] {
            let pattern = TablePattern::parse(pattern);
            assert_eq!(pattern.nearly_matches("public", name), is_near, "{}", pattern.text);
        }
    }
}
