//! PostgreSQL's own scanner, which alone knows where a literal or a quoted name ends.

use std::ffi::{CStr, CString};
use std::ops::Range;

use super::{datum, sys};

/// Where each token lies. Only white space and comments are between them.
pub fn tokens(text: &CStr) -> Vec<Range<usize>> {
    let (mut state, mut value, mut start) = (sys::core_yy_extra_type::default(), sys::core_YYSTYPE::default(), 0);
    let mut tokens = Vec::new();
    // SAFETY: the scanner works on its own copy, in which a zero byte follows the current token.
    unsafe {
        let state = &raw mut state;
        let keywords = (&raw const sys::ScanKeywords, (&raw const sys::ScanKeywordTokens).cast());
        let scanner = sys::scanner_init(text.as_ptr(), state, keywords.0, keywords.1);
        (*state).escape_string_warning = false;
        while sys::core_yylex(&mut value, &mut start, scanner) != 0 {
            let start = start as usize;
            super::memory::reserve(&mut tokens, 1);
            tokens.push(start..start + CStr::from_ptr((*state).scanbuf.add(start)).count_bytes());
        }
        sys::scanner_finish(scanner);
    }
    tokens
}

/// The name that a token spells, if it is a word or a quoted name.
pub fn identifier(token: &[u8]) -> Option<CString> {
    let name = match token {
        [b'"', quoted @ .., b'"'] => {
            let mut is_escape = false;
            let unescape = |byte: &&u8| {
                is_escape = **byte == b'"' && !is_escape;
                !is_escape
            };
            quoted.iter().filter(unescape).copied().collect()
        }
        [first, ..] if first.is_ascii_alphabetic() || *first == b'_' || !first.is_ascii() => token.to_ascii_lowercase(),
        _ => return None,
    };
    Some(datum::c_string(datum::clip(&name, sys::NAMEDATALEN as usize - 1)))
}

/// Changes where a string literal ends.
pub fn backslashes_escape() -> bool {
    // SAFETY: a backend has one thread.
    unsafe { !sys::standard_conforming_strings }
}
