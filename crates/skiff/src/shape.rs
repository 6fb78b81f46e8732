//! Holds a source's query to one SELECT that only reads. The login's grants are the real boundary.

use skippr_error::{Error, Result};
use sqlparser::ast::{self, SetExpr, Statement};
use sqlparser::dialect::{Dialect, MsSqlDialect, PostgreSqlDialect};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};

use crate::manifest::{Kind, Query};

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
const ONE_SELECT: &str = "keep one read-only SELECT in the file";

/// Upper case, and empty for anything but a bare word.
fn word(token: Option<&TokenWithSpan>) -> String {
    match token.map(|own| &own.token) {
        Some(Token::Word(word)) if word.quote_style.is_none() => word.value.to_uppercase(),
        _ => String::new(),
    }
}

/// The text to send: without a closing semicolon or `GO`, and with its lines where they were.
pub(crate) fn one_select(query: &Query, kind: Kind, warnings: &mut Vec<String>) -> Result<String> {
    let refusal = |line: u64, problem: &str| {
        Error::config(format!("{}:{}: {problem}", query.path, line.max(1))).fix(ONE_SELECT)
    };
    let dialect: &dyn Dialect =
        if kind == Kind::Postgres { &PostgreSqlDialect {} } else { &MsSqlDialect {} };
    let tokens = Tokenizer::new(dialect, &query.sql).tokenize_with_location();
    let mut tokens = tokens.map_err(|error| {
        refusal(error.location.line, "this is not valid SQL").cause(error.message)
    })?;
    tokens.retain(|own| !matches!(own.token, Token::Whitespace(_)));
    let mut end = None;
    while let [.., before, last] = &tokens[..]
        && (last.token == Token::SemiColon
            || (kind == Kind::SqlServer
                && word(Some(last)) == "GO"
                && before.span.end.line < last.span.start.line))
    {
        end = tokens.pop().map(|own| own.span.start);
    }
    tokens.drain(
        ..tokens
            .iter()
            .take_while(|own| own.token == Token::SemiColon && kind == Kind::SqlServer)
            .count(),
    );
    for (at, token) in tokens.iter().enumerate() {
        let line = token.span.start.line;
        match (&*word(Some(token)), &*word(tokens.get(at + 1)), kind) {
            ("MERGE", "JOIN" | "UNION", _) => {}
            ("INTO", ..) => return Err(refusal(line, "SELECT INTO writes a table")),
            ("FOR", "UPDATE" | "SHARE" | "NO" | "KEY", _) => return Err(refusal(line, "a locking clause is not read-only")),
            (_, _, Kind::Postgres) => {}
            ("NEXT", "VALUE", _) => return Err(refusal(line, "NEXT VALUE FOR changes a sequence")),
            ("USE", "HINT" | "PLAN", _) => {}
            (own, ..) if OTHER_STATEMENTS.contains(&own) || matches!(own, "USE" | "WHILE" | "SAVE") => {
                return Err(refusal(line, &format!("{own} is not part of a read-only SELECT")));
            }
            (hint @ ("NOLOCK" | "READUNCOMMITTED"), ..) => warnings.push(format!(
                "{}:{line}: {hint} can skip rows, read them twice, or read some that are rolled back; snapshot = true does not",
                query.path
            )),
            _ => {}
        }
    }
    let first = tokens.first().ok_or_else(|| refusal(1, "there is no statement"))?.span.start.line;
    let mut parser = Parser::new(dialect).with_tokens_with_locations(if kind == Kind::SqlServer {
        for_the_parser(tokens)
    } else {
        tokens
    });
    match parser.parse_statement() {
        Ok(Statement::Query(parsed)) if only_reads(&parsed) => {}
        Ok(_) => return Err(refusal(first, "this statement is no read-only SELECT")),
        Err(error) => {
            let cause = error.to_string().replace("sql parser error: ", "");
            let line = cause
                .rsplit_once("Line: ")
                .and_then(|(_, place)| place.split(',').next()?.parse().ok());
            return Err(refusal(
                line.unwrap_or(query.sql.trim_end().lines().count() as u64),
                "this cannot be read as a SELECT",
            )
            .cause(cause)
            .fix("correct it; if the server does take it, put it in a view and select from that"));
        }
    }
    while parser.consume_token(&Token::SemiColon) {}
    match parser.peek_token() {
        TokenWithSpan { token: Token::EOF, .. } => {
            Ok(query.sql[..end.map_or(query.sql.len(), |end| offset_of(&query.sql, end))].into())
        }
        further => Err(refusal(
            further.span.start.line,
            "the SELECT has ended, and a second statement or stray text follows",
        )),
    }
}

fn offset_of(text: &str, place: Location) -> usize {
    let start: usize = text.split_inclusive('\n').take(place.line as usize - 1).map(str::len).sum();
    start + text[start..].chars().take(place.column as usize - 1).map(char::len_utf8).sum::<usize>()
}

fn only_reads(query: &ast::Query) -> bool {
    fn body_reads(body: &SetExpr) -> bool {
        match body {
            SetExpr::Select(_) | SetExpr::Values(_) | SetExpr::Table(_) => true,
            SetExpr::Query(inner) => only_reads(inner),
            SetExpr::SetOperation { left, right, .. } => body_reads(left) && body_reads(right),
            _ => false,
        }
    }
    body_reads(&query.body)
        && query.with.iter().flat_map(|with| &with.cte_tables).all(|own| only_reads(&own.query))
}

/// Leaves out, or respells, what is T-SQL but not known to the parser. None of it can write.
fn for_the_parser(mut tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let mut at = 0;
    while at < tokens.len() {
        let is = |ahead: usize, token: Token| {
            tokens.get(at + ahead).is_some_and(|own| own.token == token)
        };
        let through_parentheses = |ahead: usize| {
            let mut depth = 0;
            let closes = |own: &TokenWithSpan| {
                depth +=
                    i32::from(own.token == Token::LParen) - i32::from(own.token == Token::RParen);
                depth == 0
            };
            tokens.iter().skip(at + ahead).position(closes).map_or(0, |last| ahead + last + 1)
        };
        let [first, second, third] = [0, 1, 2].map(|ahead| word(tokens.get(at + ahead)));
        let (length, stand_in) = match (&*first, &*second, &*third) {
            ("LOOP" | "HASH" | "MERGE" | "REMOTE", "JOIN", _) => (1, None),
            ("OPTION", ..) if is(1, Token::LParen) => (through_parentheses(1), None),
            ("PARSE" | "TRY_PARSE", ..) if is(1, Token::LParen) => {
                (through_parentheses(1), Some(Token::make_keyword("NULL")))
            }
            ("FOR", "SYSTEM_TIME", "ALL") => (3, None),
            ("FOR", "SYSTEM_TIME", "BETWEEN" | "FROM") => (6, None),
            ("FOR", "SYSTEM_TIME", "CONTAINED") => (through_parentheses(4), None),
            _ if is(0, Token::ExclamationMark) && (is(1, Token::Lt) || is(1, Token::Gt)) => {
                (1, None)
            }
            _ if matches!(&tokens[at].token, Token::Placeholder(own) if own.starts_with('$')) => {
                let has_cents =
                    matches!(tokens.get(at + 1).map(|own| &own.token), Some(Token::Number(..)));
                (1 + usize::from(has_cents), Some(Token::Number("0".into(), false)))
            }
            _ => (0, None),
        };
        let span = tokens[at].span;
        tokens.splice(
            at..tokens.len().min(at + length),
            stand_in.filter(|_| length > 0).map(|token| TokenWithSpan { token, span }),
        );
        at += usize::from(length == 0);
    }
    tokens
}
