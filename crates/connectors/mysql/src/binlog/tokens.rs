//! Splits a logged statement into words. The SQL parser refuses much that either server takes, and
//! all that is needed here is the names and the keywords around them.

use crate::catalog::Name;

/// Bits of `sql_mode`.
pub(crate) const ANSI_QUOTES: u64 = 1 << 2;
const NO_BACKSLASH_ESCAPES: u64 = 1 << 20;
/// A longer statement is a write, of which only the start matters.
const MAX_TOKENS: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Token {
    Word(String),
    QuotedName(String),
    /// A string. What it says is not kept, since it may be a password.
    Text,
    Mark(char),
}

impl Token {
    pub fn is(&self, keyword: &str) -> bool {
        matches!(self, Self::Word(word) if word.eq_ignore_ascii_case(keyword))
    }
}

pub(crate) fn tokenize(mut sql: &str, sql_mode: u64) -> Vec<Token> {
    let (mut tokens, mut is_in_comment) = (Vec::new(), false);
    let is_letter = |c: char| c.is_ascii_alphanumeric() || "_$".contains(c) || !c.is_ascii();
    while let Some(first) = sql.chars().next().filter(|_| tokens.len() < MAX_TOKENS) {
        let after =
            |end: &str, from: usize| sql[from..].split_once(end).map_or("", |parts| parts.1);
        let is_dashes = sql.strip_prefix("--").is_some_and(|rest| !rest.starts_with(|c| c > ' '));
        sql = if let Some(code) = sql.strip_prefix("/*!").or(sql.strip_prefix("/*M!")) {
            // The server has run what is in such a comment, or it would have logged a plain one.
            is_in_comment = true;
            code.trim_start_matches(|c: char| c.is_ascii_digit())
        } else if sql.starts_with("/*") {
            after("*/", 2)
        } else if let Some(rest) = sql.strip_prefix("*/").filter(|_| is_in_comment) {
            is_in_comment = false;
            rest
        } else if first == '#' || is_dashes {
            after("\n", 0)
        } else if "`\"'".contains(first) {
            let is_name = first == '`' || (first == '"' && sql_mode & ANSI_QUOTES != 0);
            let has_escapes = !is_name && sql_mode & NO_BACKSLASH_ESCAPES == 0;
            let (text, rest) = quoted(&sql[1..], first, has_escapes);
            tokens.push(if is_name { Token::QuotedName(text) } else { Token::Text });
            rest
        } else if is_letter(first) {
            let (word, rest) = sql.split_at(sql.find(|c| !is_letter(c)).unwrap_or(sql.len()));
            tokens.push(Token::Word(word.into()));
            rest
        } else {
            tokens.extend((first > ' ' && first != ';').then_some(Token::Mark(first)));
            &sql[1..]
        };
    }
    tokens
}

/// What comes before the closing `quote`, and what comes after.
fn quoted(sql: &str, quote: char, has_escapes: bool) -> (String, &str) {
    let (mut letters, mut text) = (sql.chars(), String::new());
    while let Some(letter) = letters.next() {
        match letter {
            _ if letter == quote && !letters.as_str().starts_with(quote) => break,
            _ if letter == quote || (letter == '\\' && has_escapes) => text.extend(letters.next()),
            _ => text.push(letter),
        }
    }
    (text, letters.as_str())
}

/// The tokens that are yet to be read.
#[derive(Clone, Copy)]
pub(crate) struct Words<'t>(pub &'t [Token]);

impl<'t> Words<'t> {
    /// Takes these keywords, if they are next.
    pub fn eat(&mut self, keywords: &str) -> bool {
        let mut rest = self.0;
        let mut is_next = |keyword| rest.split_off_first().is_some_and(|next| next.is(keyword));
        let has_all = keywords.split(' ').all(&mut is_next);
        self.0 = if has_all { rest } else { self.0 };
        has_all
    }

    pub fn eat_any(&mut self, choices: &[&str]) -> bool {
        choices.iter().any(|keywords| self.eat(keywords))
    }

    pub fn eat_mark(&mut self, mark: char) -> bool {
        self.0.first() == Some(&Token::Mark(mark)) && self.0.split_off_first().is_some()
    }

    /// What follows the first place where these keywords stand.
    pub fn after(self, keywords: &str) -> Option<Self> {
        (0..self.0.len()).find_map(|at| {
            let mut rest = Self(&self.0[at..]);
            rest.eat(keywords).then_some(rest)
        })
    }

    pub fn has(self, keywords: &str) -> bool {
        self.after(keywords).is_some()
    }

    pub fn identifier(&mut self) -> Option<String> {
        match self.0.split_off_first()? {
            Token::Word(name) | Token::QuotedName(name) => Some(name.clone()),
            _ => None,
        }
    }

    /// A table's name, which is in `database` unless it says otherwise.
    pub fn table(&mut self, database: &str) -> Option<Name> {
        self.eat_mark('.');
        let first = self.identifier()?;
        Some(if self.eat_mark('.') {
            [first, self.identifier()?]
        } else {
            [database.into(), first]
        })
    }

    /// Splits at the commas that stand outside parentheses.
    pub fn clauses(self) -> impl Iterator<Item = Self> {
        let mut depth = 0;
        let is_comma = move |token: &Token| {
            depth += i32::from(*token == Token::Mark('(')) - i32::from(*token == Token::Mark(')'));
            depth == 0 && *token == Token::Mark(',')
        };
        self.0.split(is_comma).map(Self)
    }
}
