//! One table of the manifest's TOML. No message quotes a value, which may be a misplaced password.

use std::cell::RefCell;

use skippr_error::{Error, suggest};
use toml::de::{DeTable, DeValue};

pub(crate) struct Document<'a> {
    pub name: &'a str,
    pub text: &'a str,
    pub errors: RefCell<Vec<Error>>,
}

impl Document<'_> {
    pub fn place(&self, offset: usize) -> String {
        format!(
            "{}:{}",
            self.name,
            self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1
        )
    }
}

pub(crate) struct Section<'a> {
    document: &'a Document<'a>,
    table: &'a DeTable<'a>,
    offset: usize,
}

impl<'a> Section<'a> {
    /// Refuses every key that is not among `known`.
    pub fn new(document: &'a Document, table: &'a DeTable, offset: usize, known: &[&str]) -> Self {
        let section = Self { document, table, offset };
        for key in table.keys().map(|key| key.get_ref()).filter(|key| !known.contains(&&***key)) {
            let fix = match &**key {
                "password" => {
                    "put it in an environment variable, and name that in password_env".into()
                }
                _ => suggest(key, known),
            };
            section.refuse(key, &format!("unknown key \"{key}\""), &fix);
        }
        section
    }

    pub fn place(&self, key: &str) -> String {
        self.document.place(self.table.get(key).map_or(self.offset, |value| value.span().start))
    }

    pub fn refuse(&self, key: &str, problem: &str, fix: &str) {
        self.document
            .errors
            .borrow_mut()
            .push(Error::config(format!("{}: {problem}", self.place(key))).fix(fix));
    }

    fn get<T>(
        &self,
        key: &str,
        fix: &str,
        read: impl FnOnce(&'a DeValue<'a>) -> Option<T>,
    ) -> Option<T> {
        let value = read(self.table.get(key)?.get_ref());
        if value.is_none() {
            self.refuse(key, &format!("{key} has a value that it cannot take"), fix);
        }
        value
    }

    pub fn optional_text(&self, key: &str) -> Option<&'a str> {
        let text = self.get(key, "write text in quotes", DeValue::as_str)?;
        if text.trim().is_empty() || text.contains('\0') {
            self.refuse(key, &format!("{key} is empty, or holds a NUL"), "give it a value");
            return None;
        }
        Some(text)
    }

    pub fn text(&self, key: &str) -> Option<&'a str> {
        if !self.table.contains_key(key) {
            self.refuse(key, &format!("{key} is missing"), &format!("add {key} = \"…\""));
        }
        self.optional_text(key)
    }

    pub fn choice<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> T {
        let names: Vec<String> = choices.iter().map(|(name, _)| format!("\"{name}\"")).collect();
        let find = |value: &DeValue| choices.iter().find(|(name, _)| Some(*name) == value.as_str());
        self.get(key, &format!("write {}", names.join(" or ")), find).unwrap_or(&choices[0]).1
    }

    pub fn flag(&self, key: &str) -> bool {
        self.get(key, "write true or false", DeValue::as_bool).unwrap_or(false)
    }

    pub fn integer(&self, key: &str, fix: &str, is_valid: impl Fn(&i64) -> bool) -> Option<i64> {
        self.get(key, fix, |value| {
            value
                .as_integer()
                .and_then(|integer| i64::from_str_radix(integer.as_str(), integer.radix()).ok())
                .filter(is_valid)
        })
    }

    pub fn child(&self, key: &str, known: &[&str]) -> Option<Self> {
        let table =
            self.get(key, &format!("write [{key}] on a line of its own"), DeValue::as_table)?;
        Some(Self::new(self.document, table, self.offset, known))
    }

    pub fn children(&self, key: &str, known: &[&str]) -> Vec<Self> {
        let tables = |value: &'a DeValue| {
            value
                .as_array()?
                .iter()
                .map(|item| Some((item.get_ref().as_table()?, item.span().start)))
                .collect::<Option<Vec<_>>>()
        };
        let tables =
            self.get(key, &format!("start each with [[{key}]]"), tables).unwrap_or_default();
        tables
            .into_iter()
            .map(|(table, offset)| Self::new(self.document, table, offset, known))
            .collect()
    }
}
