//! PostgreSQL's own scanner, which alone knows where a literal or a quoted name ends.

use std::ffi::CStr;
use std::ops::Range;

use super::sys;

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
            tokens.push(start..start + CStr::from_ptr((*state).scanbuf.add(start)).count_bytes());
        }
        sys::scanner_finish(scanner);
    }
    tokens
}

/// Changes where a string literal ends.
pub fn backslashes_escape() -> bool {
    // SAFETY: a backend has one thread.
    unsafe { !sys::standard_conforming_strings }
}
