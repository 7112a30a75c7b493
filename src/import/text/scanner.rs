//! The tokens of protobuf's text format.

use super::unescape;

/// What is wrong, and at which byte.
#[derive(Debug)]
pub struct SyntaxError {
    pub at: usize,
    pub message: String,
}

pub type Parsed<T> = Result<T, SyntaxError>;

pub struct Scanner<'a> {
    text: &'a [u8],
    pub at: usize,
}

/// The letters of one-letter escapes, and what they stand for.
const ESCAPES: (&[u8], &[u8]) = (b"abfnrtv\\'\"?", b"\x07\x08\x0c\n\r\t\x0b\\'\"?");

impl<'a> Scanner<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self { text, at: 0 }
    }

    /// The first byte of the next token.
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.get(self.at)? {
                b' ' | b'\t'..=b'\r' => self.at += 1,
                b'#' => self.at = line_end(self.text, self.at),
                byte => return Some(byte),
            }
        }
    }

    pub fn eat(&mut self, symbol: u8) -> bool {
        let found = self.peek() == Some(symbol);
        self.at += usize::from(found);
        found
    }

    pub fn error<T>(&self, message: impl Into<String>) -> Parsed<T> {
        Err(SyntaxError { at: self.at, message: message.into() })
    }

    pub fn expected<T>(&mut self, wanted: &str) -> Parsed<T> {
        let next = self.peek();
        let found = match (next, Scanner { ..*self }.word()) {
            (None, _) => "the end of the file".to_owned(),
            (Some(byte), []) => format!("`{}`", byte.escape_ascii()),
            (_, word) => format!("`{:.40}`", String::from_utf8_lossy(word)),
        };
        self.error(format!("expected {wanted}, found {found}"))
    }

    /// A name or an unsigned number. It is empty if neither comes next.
    pub fn word(&mut self) -> &'a [u8] {
        let is_number = self.peek().is_some_and(|first| first.is_ascii_digit() || first == b'.');
        let rest = self.text.get(self.at..).unwrap_or_default();
        let continues = |(at, byte): &(usize, &u8)| match byte {
            b'a'..=b'z' | b'_' | b'A'..=b'Z' | b'0'..=b'9' | b'.' => true,
            b'+' | b'-' => is_number && rest[at - 1].eq_ignore_ascii_case(&b'e'),
            _ => false,
        };
        let word = &rest[..rest.iter().enumerate().take_while(continues).count()];
        self.at += word.len();
        word
    }

    /// Reads a word with an optional minus sign. `read` is told whether there was one.
    pub fn literal<T>(&mut self, wanted: &str, read: impl FnOnce(bool, &str) -> Option<T>) -> Parsed<T> {
        let negative = self.eat(b'-');
        let start = self.at;
        read(negative, str::from_utf8(self.word()).unwrap_or_default()).map(Ok).unwrap_or_else(|| {
            self.at = start;
            self.expected(wanted)
        })
    }

    pub fn at_string(&mut self) -> bool {
        matches!(self.peek(), Some(b'"' | b'\''))
    }

    /// Appends the bytes of one or more adjacent strings.
    pub fn strings(&mut self, out: &mut Vec<u8>) -> Parsed<()> {
        if !self.at_string() {
            return self.expected("a string in quotes");
        }
        while self.at_string() {
            let (opening, quote) = (self.at, self.text[self.at]);
            self.at += 1;
            loop {
                self.at += unescape::common_run(&self.text[self.at..], quote, out);
                let byte = self.text.get(self.at).copied();
                self.at += 1;
                match byte {
                    None | Some(b'\n') => {
                        return Err(SyntaxError { at: opening, message: "this string never ends".into() });
                    }
                    Some(b'\\') => self.escape(out)?,
                    Some(byte) if byte == quote => break,
                    Some(byte) => out.push(byte),
                }
            }
        }
        Ok(())
    }

    /// Reads any escape, from just after its backslash.
    fn escape(&mut self, out: &mut Vec<u8>) -> Parsed<()> {
        let backslash = self.at - 1;
        let letter = self.text.get(self.at).copied().unwrap_or(0);
        self.at += usize::from(!letter.is_ascii_digit());
        let mut push_byte =
            |value: Option<u32>| value.and_then(|value| value.try_into().ok()).map(|byte| out.push(byte));
        let done = match letter {
            b'0'..=b'7' => push_byte(self.digits(8, 1, 3)),
            b'x' | b'X' => push_byte(self.digits(16, 1, 2)),
            b'u' | b'U' => self.code_point(letter).map(|c| out.extend(c.encode_utf8(&mut [0; 4]).as_bytes())),
            _ => push_byte(ESCAPES.0.iter().position(|&known| known == letter).map(|at| ESCAPES.1[at].into())),
        };
        done.ok_or(SyntaxError { at: backslash, message: "this escape is not valid".into() })
    }

    fn code_point(&mut self, letter: u8) -> Option<char> {
        let count = if letter == b'u' { 4 } else { 8 };
        let first = self.digits(16, count, count)?;
        if !(0xd800..0xdc00).contains(&first) {
            return char::from_u32(first);
        }
        self.text[self.at..].strip_prefix(b"\\u")?;
        self.at += 2;
        char::decode_utf16([first as u16, self.digits(16, 4, 4)? as u16]).next()?.ok()
    }

    fn digits(&mut self, radix: u32, least: usize, most: usize) -> Option<u32> {
        let digits = self.text.get(self.at..)?.iter().take(most).map_while(|&byte| char::from(byte).to_digit(radix));
        let (count, value) = digits.fold((0, 0), |(count, value), digit| (count + 1, value * radix + digit));
        self.at += count;
        (count >= least).then_some(value)
    }
}

/// Where the line that has the byte `at` ends.
pub fn line_end(text: &[u8], at: usize) -> usize {
    memchr::memchr2(b'\n', b'\r', &text[at..]).map_or(text.len(), |found| at + found)
}

/// Decimal, hexadecimal or octal.
pub fn integer(negative: bool, word: &str) -> Option<i128> {
    let (digits, radix) = match word.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&word[2..], 16),
        [b'0', _, ..] => (word, 8),
        _ => (word, 10),
    };
    let size = i128::from(u64::from_str_radix(digits, radix).ok()?);
    Some(if negative { -size } else { size })
}

/// With or without an `f` at the end. Rust's parser takes `inf`, `infinity` and `nan` in any case too.
pub fn real(negative: bool, word: &str) -> Option<f64> {
    let size: f64 = word.parse().ok().or_else(|| word.strip_suffix(['f', 'F'])?.parse().ok())?;
    Some(if negative { -size } else { size })
}

pub fn boolean(negative: bool, word: &str) -> Option<bool> {
    match word {
        "true" | "True" | "t" | "1" if !negative => Some(true),
        "false" | "False" | "f" | "0" if !negative => Some(false),
        _ => None,
    }
}
