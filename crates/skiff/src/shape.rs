//! Holds a source's query to one SELECT that only reads. The login's grants are the real boundary.

use skippr_database::statement::{refusal, screen, word};
use skippr_error::Result;
use sqlparser::ast::{self, SetExpr, Statement};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::manifest::{DatabaseKind, Query};

/// Plain names in T-SQL, which the parser takes for the syntax of other dialects.
const NO_KEYWORDS: [&str; 28] = [
    "ANALYZE",
    "ANTI",
    "ARRAY",
    "CEIL",
    "CLUSTER",
    "CONNECT",
    "DISTRIBUTE",
    "EXCLUDE",
    "EXPLAIN",
    "EXTRACT",
    "FLOOR",
    "GLOBAL",
    "INTERVAL",
    "LATERAL",
    "LIMIT",
    "MINUS",
    "NATURAL",
    "OVERLAY",
    "POSITION",
    "QUALIFY",
    "RETURNING",
    "SAMPLE",
    "SEMI",
    "SETTINGS",
    "SORT",
    "START",
    "SUBSTRING",
    "TRIM",
];

/// The text to send.
pub(crate) fn one_select(
    query: &Query,
    kind: DatabaseKind,
    warnings: &mut Vec<String>,
) -> Result<String> {
    let refusal = |line, problem| refusal(&query.path, line, problem);
    let (sql, tokens) = screen(&query.sql, &query.path, kind, warnings)?;
    let first = tokens.first().ok_or_else(|| refusal(1, "there is no statement"))?.span.start.line;
    let mut parser = Parser::new(kind.dialect()).with_tokens_with_locations(
        if kind == DatabaseKind::SqlServer { for_the_parser(tokens) } else { tokens },
    );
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
        TokenWithSpan { token: Token::EOF, .. } => Ok(sql),
        further => Err(refusal(
            further.span.start.line,
            "the SELECT has ended, and a second statement or stray text follows",
        )),
    }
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
        && query.with.iter().flat_map(|with| &with.cte_tables).all(|cte| only_reads(&cte.query))
}

/// Leaves out, or respells, what is T-SQL but not known to the parser. None of it can write.
fn for_the_parser(mut tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let mut at = 0;
    while at < tokens.len() {
        let is = |ahead: usize, token: Token| {
            tokens.get(at + ahead).is_some_and(|found| found.token == token)
        };
        let through_parentheses = |ahead: usize| {
            let mut depth = 0;
            let closes = |token: &TokenWithSpan| {
                depth += i32::from(token.token == Token::LParen)
                    - i32::from(token.token == Token::RParen);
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
            ("GROUPING", "SETS", _) => (through_parentheses(2), Some(Token::make_keyword("NULL"))),
            ("WITH", "ROLLUP" | "CUBE", _) if !is(2, Token::LParen) && third != "AS" => (2, None),
            ("WITH", "XMLNAMESPACES", _) => match through_parentheses(2) {
                length if is(length, Token::Comma) => {
                    (length + 1, Some(Token::make_keyword("WITH")))
                }
                length => (length, None),
            },
            ("CHANGETABLE", ..) if is(1, Token::LParen) => {
                (through_parentheses(1), Some(Token::make_word("t", Some('['))))
            }
            ("NEXT" | "FIRST", ..)
                if is(1, Token::LParen) && word(tokens.get(at.wrapping_sub(1))) == "FETCH" =>
            {
                (through_parentheses(1), Some(Token::make_keyword("NEXT")))
            }
            ("ON", ..) if ends_nested_join(&tokens[..at]) => (1, Some(Token::make_keyword("AND"))),
            (name, ..) if NO_KEYWORDS.contains(&name) && !is(1, Token::LParen) => {
                (1, Some(Token::make_word(name, Some('['))))
            }
            // A type's own method, such as `geography::Point`.
            _ if is(1, Token::DoubleColon) => (2, None),
            _ if (is(0, Token::Lt) || is(0, Token::Gt))
                && (is(1, Token::Eq) || is(1, Token::Gt)) =>
            {
                (1, None)
            }
            ("FOR", "SYSTEM_TIME", "ALL") => (3, None),
            ("FOR", "SYSTEM_TIME", "BETWEEN" | "FROM") => (6, None),
            ("FOR", "SYSTEM_TIME", "CONTAINED") => (through_parentheses(4), None),
            _ if is(0, Token::ExclamationMark) && (is(1, Token::Lt) || is(1, Token::Gt)) => {
                (1, None)
            }
            _ if matches!(&tokens[at].token, Token::Placeholder(placeholder) if placeholder.starts_with('$')) =>
            {
                let has_cents =
                    matches!(tokens.get(at + 1).map(|next| &next.token), Some(Token::Number(..)));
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

/// Whether an `ON` after these tokens follows another, as in `a JOIN b JOIN c ON … ON …`.
fn ends_nested_join(before: &[TokenWithSpan]) -> bool {
    let mut depth = 0;
    let same_level = before.iter().rev().filter(|token| {
        depth += i32::from(token.token == Token::RParen) - i32::from(token.token == Token::LParen);
        depth == 0
    });
    same_level
        .map(|token| word(Some(token)))
        .find(|keyword| keyword == "ON" || keyword == "JOIN")
        .is_some_and(|keyword| keyword == "ON")
}
