//! The `cache:` comment, as in `/* cache: ttl=5min key=sales tags=eu,orders */`.

use super::options::{Kind, OPTIONS, PartialOptions, Setting};

const MARKER: &[u8] = b"cache";

#[derive(Clone, Default)]
pub struct Hint {
    pub is_off: bool,
    pub key: Option<Vec<u8>>,
    pub tags: Vec<Vec<u8>>,
    pub scope: Option<Vec<u8>>,
    pub options: PartialOptions,
}

/// The part of a hint that makes no sense.
#[derive(Clone, Debug, PartialEq)]
pub struct Malformed(pub Vec<u8>);

/// What follows `cache:` at the start of a comment's text.
fn after_marker(comment: &[u8]) -> Option<&[u8]> {
    let start = comment.iter().position(|byte| !byte.is_ascii_whitespace() && !matches!(byte, b'*' | b'+' | b'-'))?;
    let (word, rest) = comment[start..].split_at_checked(MARKER.len())?;
    let body = rest.trim_ascii_start().strip_prefix(b":").filter(|_| word.eq_ignore_ascii_case(MARKER))?;
    // As in `/** cache: off **/`.
    Some(if start > 0 && comment[0] == b'*' { body.strip_suffix(b"*").unwrap_or(body) } else { body })
}

/// False only if `sql` has no hint. Every statement of the server is asked, so this scans nothing.
#[inline]
pub fn may_occur_in(sql: &[u8]) -> bool {
    memchr::memchr_iter(b':', sql).any(|colon| {
        let before = sql[..colon].trim_ascii_end();
        before.len() >= MARKER.len() && before[before.len() - MARKER.len()..].eq_ignore_ascii_case(MARKER)
    })
}

/// The text of each comment in `gap`, which holds only comments and white space.
pub fn comments(mut gap: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (opener, rest) = gap.trim_ascii_start().split_at_checked(2)?;
        let (len, closer_len) = if opener == b"--" {
            (rest.iter().position(|byte| matches!(byte, b'\n' | b'\r')).unwrap_or(rest.len()), 0)
        } else {
            (block_len(rest)?, 2)
        };
        gap = &rest[len + closer_len..];
        Some(&rest[..len])
    })
}

/// Block comments nest.
fn block_len(inside: &[u8]) -> Option<usize> {
    let (mut depth, mut at) = (0usize, 0);
    loop {
        match inside.get(at..at + 2)? {
            b"*/" if depth == 0 => return Some(at),
            b"*/" => (depth, at) = (depth - 1, at + 2),
            b"/*" => (depth, at) = (depth + 1, at + 2),
            _ => at += 1,
        }
    }
}

fn is_separator(byte: &u8) -> bool {
    byte.is_ascii_whitespace() || matches!(byte, b',' | b';')
}

fn skip_separators(text: &[u8]) -> &[u8] {
    &text[text.iter().take_while(|byte| is_separator(byte)).count()..]
}

/// The name at the start of `text` in lower case, and what follows its `=` if it has one.
fn split_name(text: &[u8]) -> (Vec<u8>, Result<&[u8], &[u8]>) {
    let (name, rest) =
        text.split_at(text.iter().take_while(|byte| byte.is_ascii_alphabetic() || matches!(byte, b'_' | b'-')).count());
    let name = name.iter().map(|byte| if *byte == b'-' { b'_' } else { byte.to_ascii_lowercase() }).collect();
    (name, rest.trim_ascii_start().strip_prefix(b"=").map(<[u8]>::trim_ascii_start).ok_or(rest))
}

fn option(name: &[u8]) -> Option<(usize, Kind)> {
    OPTIONS.iter().enumerate().find(|(_, (known, _))| known.to_bytes() == name).map(|(index, (_, kind))| (index, *kind))
}

fn starts_setting(text: &[u8]) -> bool {
    match split_name(text) {
        (name, Ok(_)) => !name.is_empty(),
        (name, Err(_)) => option(&name).is_some_and(|(_, kind)| kind == Kind::Flag),
    }
}

/// A value is quoted, or runs up to the next setting, so that `ttl=5 min` and `tags=a, b` are whole.
fn split_value(text: &[u8]) -> Option<(&[u8], &[u8], bool)> {
    if let [quote @ (b'\'' | b'"'), inside @ ..] = text {
        let len = inside.iter().position(|byte| byte == quote)?;
        return Some((&inside[..len], &inside[len + 1..], true));
    }
    let is_end = |at: &usize| {
        let starts_gap = is_separator(&text[*at]) && (*at == 0 || !is_separator(&text[at - 1]));
        starts_gap && matches!(skip_separators(&text[*at..]), next if next.is_empty() || starts_setting(next))
    };
    let (value, rest) = text.split_at((0..text.len()).find(is_end).unwrap_or(text.len()));
    (!value.is_empty()).then_some((value, rest, false))
}

impl Hint {
    /// `None` if no comment is a hint. `duration_us` reads a duration, or fails.
    pub fn find<'a>(
        comments: impl Iterator<Item = &'a [u8]>,
        duration_us: impl Fn(&[u8]) -> Option<i64>,
    ) -> Option<Result<Self, Malformed>> {
        let mut bodies = comments.filter_map(after_marker).peekable();
        bodies.peek()?;
        let mut hint = Self::default();
        Some(bodies.try_for_each(|body| hint.read(body, &duration_us)).map(|()| hint))
    }

    fn read(&mut self, mut body: &[u8], duration_us: &impl Fn(&[u8]) -> Option<i64>) -> Result<(), Malformed> {
        loop {
            body = skip_separators(body);
            if body.is_empty() {
                return Ok(());
            }
            let malformed = |rest: &[u8]| Malformed(body[..body.len() - rest.len()].trim_ascii().to_vec());
            let (name, after_name) = split_name(body);
            let (value, rest, is_quoted) = match after_name {
                Ok(after_equals) => split_value(after_equals).ok_or_else(|| malformed(&[]))?,
                Err(rest) if name == b"off" || starts_setting(body) => (&b"on"[..], rest, false),
                Err(_) => return Err(malformed(&[])),
            };
            self.set(&name, value, is_quoted, duration_us).ok_or_else(|| malformed(rest))?;
            body = rest;
        }
    }

    fn set(
        &mut self,
        name: &[u8],
        value: &[u8],
        is_quoted: bool,
        duration_us: &impl Fn(&[u8]) -> Option<i64>,
    ) -> Option<()> {
        // Otherwise `key=a tll 5` would be a key, and the mistake would go unnoticed.
        let word = |text: &[u8]| (is_quoted || !text.iter().any(u8::is_ascii_whitespace)).then(|| text.to_vec());
        match name {
            b"off" if value == b"on" => self.is_off = true,
            b"key" => self.key = Some(word(value)?),
            b"scope" => self.scope = Some(word(value)?),
            b"tags" | b"tag" => {
                let list = if let [b'{', list @ .., b'}'] | [b'[', list @ .., b']'] = value { list } else { value };
                let is_bare = !is_quoted && list.len() == value.len();
                for tag in list.split(|byte| *byte == b',').map(<[u8]>::trim_ascii).filter(|tag| !tag.is_empty()) {
                    self.tags.push(match tag {
                        [b'"', inside @ .., b'"'] | [b'\'', inside @ .., b'\''] => inside.to_vec(),
                        // It could be the switch, and so could a quote that a comma has cut off.
                        _ if is_bare && tag.len() < list.len() && tag.eq_ignore_ascii_case(b"off") => return None,
                        [b'"' | b'\'', ..] | [.., b'"' | b'\''] if !is_quoted => return None,
                        _ => word(tag)?,
                    });
                }
            }
            _ => {
                let (index, kind) = option(name)?;
                let text = str::from_utf8(value).ok();
                let setting = match kind {
                    // PostgreSQL reads `1,5h` as a day and five hours.
                    Kind::Duration if value.windows(3).any(|part| matches!(part, [b'0'..=b'9', b',', b'0'..=b'9'])) => {
                        return None;
                    }
                    Kind::Duration => Setting::Duration(duration_us(value)?),
                    Kind::Count => Setting::Count(text?.parse().ok()?),
                    Kind::Factor => Setting::Factor(text?.parse().ok()?),
                    Kind::Fraction => Setting::Fraction(text?.parse().ok()?),
                    Kind::Flag => match &value.to_ascii_lowercase()[..] {
                        b"on" | b"true" | b"yes" | b"t" | b"1" => Setting::Flag(true),
                        b"off" | b"false" | b"no" | b"f" | b"0" => Setting::Flag(false),
                        _ => return None,
                    },
                };
                let setting = setting.validate().ok()?;
                self.options =
                    PartialOptions::from_fn(|place, _| (place == index).then_some(setting)).or(&self.options);
            }
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::SmallRng, seq::IndexedRandom};

    use super::*;

    /// Stands in for PostgreSQL's interval parser.
    fn minutes(text: &[u8]) -> Option<i64> {
        Some(str::from_utf8(text).ok()?.strip_suffix("min")?.trim().parse::<i32>().ok()?.into())
    }

    fn find(gap: &str) -> Option<Result<Hint, Malformed>> {
        Hint::find(comments(gap.as_bytes()), minutes)
    }

    #[test]
    fn reads_a_hint_however_it_is_typed() {
        for gap in [
            "/* cache: ttl=5min key=sales tags=a,b invalidate_on_write=true */",
            "/*cache:ttl='5 min',key=\"sales\",tags={a,b},invalidate_on_write*/",
            "/* other */ -- CACHE : TTL = 5 min ; Key = sales ; tags = a, b ; Invalidate-On-Write=On\r\n",
            "/** cache: ttl=5min\n\tkey=sales **/ /* /* nested */ */ /* cache: tags=a tags=b invalidate_on_write */",
            "/*+ cache: ttl=5min key=sales tags={\"a\",\"b\"} invalidate_on_write */",
            "--- cache: ttl=5min key=sales tags=[a, 'b'] invalidate_on_write",
        ] {
            assert!(may_occur_in(gap.as_bytes()));
            let hint = find(gap).expect(gap).expect(gap);
            let options = hint.options.resolve().expect(gap);
            assert_eq!((options.ttl_us, options.invalidate_on_write), (5, true), "{gap}");
            assert_eq!((hint.key, hint.tags), (Some(b"sales".to_vec()), vec![b"a".to_vec(), b"b".to_vec()]), "{gap}");
        }
    }

    #[test]
    fn other_comments_are_no_hints() {
        for gap in ["", " \n", "/* no cache: ttl=5min */", "-- cached: yes", "/* /* cache: off */ */", "/* cache */"] {
            assert!(find(gap).is_none(), "{gap}");
        }
    }

    #[test]
    fn names_the_part_that_is_malformed() {
        for part in [
            "tll=5min",
            "ttl=soon",
            "jitter=2",
            "beta=NaN",
            "max_waiters=-1",
            "key=a b",
            "key='a",
            "please",
            "tags=a, off",
            "tags={\"a,b\"}",
        ] {
            let outcome = find(&format!("/* cache: beta=1; {part} */")).expect(part).err();
            assert!(outcome.is_some_and(|Malformed(found)| found.ends_with(part.as_bytes())), "{part}");
        }
    }

    #[test]
    fn any_text_gives_a_hint_with_valid_options_or_is_malformed() {
        let pieces = [
            "/*",
            "*/",
            "--",
            "\n",
            " ",
            "cache:",
            "ttl",
            "=",
            "5min",
            "'",
            "\"",
            ",",
            ";",
            "key",
            "tags",
            "{",
            "}",
            "off",
            "jitter",
            "0.5",
            "-1",
            "1e999",
            "invalidate_on_write",
            "*",
            "\u{e9}",
            "max_waiters",
        ];
        let (mut random, mut accepted) = (SmallRng::seed_from_u64(7), 0);
        for _ in 0..200_000 {
            let body: String = (0..random.random_range(0..9)).map(|_| *pieces.choose(&mut random).unwrap()).collect();
            if let Some(Ok(hint)) = find(&format!("/* cache: {body} */")) {
                accepted += 1;
                assert!(hint.options.validate().is_ok(), "{body}");
            }
        }
        assert!(accepted > 10_000, "{accepted}");
    }
}
