//! Refuses a query that has a keyword which writes, or starts another statement. It looks only at
//! tokens.

use skippr_error::{Error, Result};
use sqlparser::dialect::{Dialect, MsSqlDialect, MySqlDialect, PostgreSqlDialect};
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};

/// T-SQL needs no semicolon between statements, so a parser can take one of these for an alias.
/// All are reserved, and so never a name without brackets.
const OTHER_STATEMENTS: [&str; 45] = [
    "ALTER",
    "BACKUP",
    "BEGIN",
    "BREAK",
    "BULK",
    "CHECKPOINT",
    "CLOSE",
    "COMMIT",
    "CONTINUE",
    "CREATE",
    "DBCC",
    "DEALLOCATE",
    "DECLARE",
    "DELETE",
    "DENY",
    "DROP",
    "EXEC",
    "EXECUTE",
    "GOTO",
    "GRANT",
    "IF",
    "INSERT",
    "KILL",
    "MERGE",
    "OPEN",
    "OPENDATASOURCE",
    "OPENQUERY",
    "OPENROWSET",
    "PRINT",
    "RAISERROR",
    "READTEXT",
    "RECONFIGURE",
    "RESTORE",
    "RETURN",
    "REVERT",
    "REVOKE",
    "ROLLBACK",
    "SET",
    "SETUSER",
    "SHUTDOWN",
    "TRUNCATE",
    "UPDATE",
    "UPDATETEXT",
    "WAITFOR",
    "WRITETEXT",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DatabaseKind {
    SqlServer,
    Postgres,
    Mysql,
}

impl DatabaseKind {
    pub fn dialect(self) -> &'static dyn Dialect {
        match self {
            Self::SqlServer => &MsSqlDialect {},
            Self::Postgres => &PostgreSqlDialect {},
            Self::Mysql => &MySqlDialect {},
        }
    }

    /// What the keys of its checkpoints start with. It is part of the state format.
    pub(crate) fn scheme(self) -> &'static str {
        match self {
            Self::SqlServer => "mssql",
            Self::Postgres => "postgres",
            Self::Mysql => "mysql",
        }
    }
}

pub fn refusal(path: &str, line: u64, problem: &str) -> Error {
    Error::config(format!("{path}:{}: {problem}", line.max(1)))
        .fix("keep one read-only SELECT there")
}

/// Upper case, and empty for anything but a bare word.
pub fn word(token: Option<&TokenWithSpan>) -> String {
    match token.map(|token| &token.token) {
        Some(Token::Word(word)) if word.quote_style.is_none() => word.value.to_uppercase(),
        _ => String::new(),
    }
}

/// Returns the text without a closing semicolon or `GO`, with its line numbers unchanged, and its
/// tokens.
pub fn screen(
    sql: &str,
    path: &str,
    kind: DatabaseKind,
    warnings: &mut Vec<String>,
) -> Result<(String, Vec<TokenWithSpan>)> {
    let refusal = |line, problem: &str| refusal(path, line, problem);
    let has_code = |line: &str| line.contains("/*!") || line.contains("/*M!");
    if let Some(at) = sql.lines().position(has_code).filter(|_| kind == DatabaseKind::Mysql) {
        return Err(refusal(at as u64 + 1, "the server would run what is in this comment"));
    }
    let tokens = Tokenizer::new(kind.dialect(), sql).tokenize_with_location();
    let mut tokens = tokens.map_err(|error| {
        refusal(error.location.line, "this is not valid SQL").cause(error.message)
    })?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    let mut end = None;
    while let [.., before, last] = &tokens[..]
        && (last.token == Token::SemiColon
            || (kind == DatabaseKind::SqlServer
                && word(Some(last)) == "GO"
                && before.span.end.line < last.span.start.line))
    {
        end = tokens.pop().map(|token| token.span.start);
    }
    tokens.drain(
        ..tokens
            .iter()
            .take_while(|token| token.token == Token::SemiColon && kind == DatabaseKind::SqlServer)
            .count(),
    );
    for (at, token) in tokens.iter().enumerate() {
        let line = token.span.start.line;
        match (&*word(Some(token)), &*word(tokens.get(at + 1)), kind) {
            ("MERGE", "JOIN" | "UNION", _) => {}
            ("INTO", ..) => return Err(refusal(line, "SELECT INTO writes a table")),
            ("FOR", "UPDATE" | "SHARE" | "NO" | "KEY", _) => return Err(refusal(line, "a locking clause is not read-only")),
            ("LOCK", "IN", DatabaseKind::Mysql) => return Err(refusal(line, "a locking clause is not read-only")),
            ("SELECT" | "WITH" | "TABLE" | "VALUES" | "", ..) if at == 0 && kind == DatabaseKind::Mysql => {}
            (keyword, _, DatabaseKind::Mysql) if at == 0 => {
                return Err(refusal(line, &format!("{keyword} is not part of a read-only SELECT")));
            }
            (_, _, DatabaseKind::Postgres | DatabaseKind::Mysql) => {}
            _ if hides_a_word(token, tokens.get(at + 1)) => return Err(refusal(line, "a number runs into a word")),
            ("NEXT", "VALUE", _) => return Err(refusal(line, "NEXT VALUE FOR changes a sequence")),
            ("USE", "HINT" | "PLAN", _) => {}
            (keyword, ..) if OTHER_STATEMENTS.contains(&keyword) || matches!(keyword, "USE" | "WHILE" | "SAVE") => {
                return Err(refusal(line, &format!("{keyword} is not part of a read-only SELECT")));
            }
            (hint @ ("NOLOCK" | "READUNCOMMITTED"), ..) => warnings.push(format!(
                "{}:{line}: {hint} can skip rows, read them twice, or read some that are rolled back; snapshot = true does not",
                path
            )),
            _ => {}
        }
    }
    Ok((sql[..end.map_or(sql.len(), |end| offset_of(sql, end))].into(), tokens))
}

/// SQL Server ends a number where its letters end, so it finds DELETE in `1eDELETE` and `$1DELETE`.
fn hides_a_word(token: &TokenWithSpan, next: Option<&TokenWithSpan>) -> bool {
    let joined = word(next.filter(|following| following.span.start == token.span.end));
    match &token.token {
        Token::DollarQuotedString(_) => true,
        Token::Placeholder(placeholder) => {
            placeholder.starts_with('$')
                && placeholder[1..].starts_with(|letter: char| letter.is_ascii_digit())
                && placeholder.contains(char::is_alphabetic)
        }
        Token::Number(..) => {
            joined.starts_with('E') && !matches!(&*joined, "END" | "ELSE" | "EXCEPT")
        }
        _ => false,
    }
}

fn offset_of(text: &str, place: Location) -> usize {
    let start: usize = text.split_inclusive('\n').take(place.line as usize - 1).map(str::len).sum();
    start + text[start..].chars().take(place.column as usize - 1).map(char::len_utf8).sum::<usize>()
}
