//! Finding the passwords and keys in SQL. It works on the text alone, since a statement that cannot be parsed has them too.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use itertools::Itertools;
use mayfly_catalog::Error;
use regex::Regex;

const HIDDEN: &str = "***";
/// A shorter text may be in a message by chance, and is no secret worth having.
const LEAST_SECRET_BYTES: usize = 4;

/// Every match has one of these. Compiling the patterns would take a new process longer than a small query does.
const HINTS: [&str; 9] = ["credentials", "_key", "session_token", "passw", "pasw", "identified", "@", "mayf", "mayt"];

/// Each match has the secret as its one group. A quote that is never closed takes the rest of the text.
static SECRETS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    let gap = r"(?:\s|--[^\n]*|/\*.*?\*/)";
    // The first kind is a string within a string.
    let string = r#"(?:''[^'](?:[^']|'''')*''|e?'(?:[^'\\]|\\.|'')*(?:'|\\?$)|"[^"]*"?|\$\w*\$.*)"#;
    let keys = "credentials|secret_access_key|session_token|access_key_id|master_symmetric_key";
    let (password, within) = (r"\b(?:pass?w[a-z]*|identified\s+by)\b", format!(r#"(?:{gap}|"[^"]*"|[^;])*?"#));
    let patterns = [
        format!(r"(?is)\b(?:{keys})\b{gap}*(?:as{gap}*)?({string}(?:{gap}*{string})*)"),
        format!(r"(?is){password}(?:{gap}*(?:to|=){gap}*|{gap}+)({string}(?:{gap}*{string})*)"),
        format!(r"(?is)\b(?:create|alter){gap}+user\b{within}{password}({string}(?:{gap}*{string})*)"),
        format!(r"(?is)\b(?:create|alter){gap}+user\b{within}{password}{gap}+(?:disable\b|([^\s;'$]+))"),
        r"(?i)\bs3://([^/'@\s]*:[^'@\s]*)@".into(),
        r"\bMAY[FT][A-Z0-9]{16}_(\w{40})".into(),
        r"\bmayfly_([0-9a-f]{64})".into(),
    ];
    patterns.iter().map(|pattern| Regex::new(pattern).expect("the patterns are valid")).collect()
});

/// The text with `***` for each password, key and token.
pub fn without_secrets(sql: &str) -> Cow<'_, str> {
    let (mut shown, mut end) = (String::new(), 0);
    for secret in secrets(sql) {
        if secret.start >= end {
            shown += &sql[end..secret.start];
            shown += &if sql[secret.clone()].ends_with('\'') { format!("'{HIDDEN}'") } else { HIDDEN.into() };
        }
        end = end.max(secret.end);
    }
    if end == 0 { sql.into() } else { (shown + &sql[end..]).into() }
}

/// An error about `sql`, which may quote a part of it.
pub(super) fn kept_from(mut error: Error, sql: &str) -> Error {
    for secret in secrets(sql) {
        let text = sql[secret].trim_matches(['\'', '"', '$']);
        if text.len() >= LEAST_SECRET_BYTES {
            error.message = error.message.replace(text, HIDDEN);
        }
    }
    error
}

fn secrets(sql: &str) -> impl Iterator<Item = Range<usize>> {
    let lower = sql.to_ascii_lowercase();
    let patterns = if HINTS.iter().any(|hint| lower.contains(hint)) { &SECRETS[..] } else { &[] };
    let found =
        patterns.iter().flat_map(|pattern| pattern.captures_iter(sql)).filter_map(|it| Some(it.get(1)?.range()));
    found.sorted_by_key(|range| range.start)
}

#[cfg(test)]
mod tests {
    use super::without_secrets;

    #[test]
    fn secrets_are_hidden_however_they_are_written() {
        for (sql, shown) in [
            ("create user ann password 'Sec''ret1' createuser", "create user ann password '***' createuser"),
            ("ALTER USER ann PASSWORD /* new */ E'Sec\\'ret1'", "ALTER USER ann PASSWORD /* new */ '***'"),
            ("alter user ann password Secret123;", "alter user ann password ***;"),
            ("create usr user password 'Secret1", "create usr user password ***"),
            ("create user \"a;b\" /* c; d */ password'Secret1'", "create user \"a;b\" /* c; d */ password'***'"),
            ("alter role r with pasword 'Secret1'", "alter role r with pasword '***'"),
            ("as 'copy t secret_access_key ''k'' csv'", "as 'copy t secret_access_key '***' csv'"),
            ("alter user ann password $x$Secret1$x$", "alter user ann password ***"),
            ("copy t from 'a' credentials as 'x=1'\n'y=2' csv", "copy t from 'a' credentials as '***' csv"),
            (
                "copy t from 's3://id:key@b/k' secret_access_key 'k'",
                "copy t from 's3://***@b/k' secret_access_key '***'",
            ),
        ] {
            assert_eq!(without_secrets(sql), shown);
        }
        for plain in [
            "select password, credentials from t where a in ('reset password', 'b')",
            "alter user ann password disable",
        ] {
            assert_eq!(without_secrets(plain), plain);
        }
    }
}
