//! The backslash sequences of Postgres's text format.

/// The bytes that a field spells, which need not be UTF-8.
pub fn decode(raw: &[u8]) -> Vec<u8> {
    let (mut bytes, mut rest) = (Vec::with_capacity(raw.len()), raw);
    while let Some(&first) = rest.first() {
        let (byte, length) = match rest {
            [b'\\', b'0'..=b'7', ..] => number(rest, 1, 8, 3),
            [b'\\', b'x', digit, ..] if digit.is_ascii_hexdigit() => number(rest, 2, 16, 2),
            [b'\\', b'b', ..] => (8, 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b'v', ..] => (11, 2),
            [b'\\', b'f', ..] => (12, 2),
            [b'\\', b'r', ..] => (b'\r', 2),
            [b'\\', other, ..] => (*other, 2),
            _ => (first, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
    bytes
}

/// The byte that the digits from `start` on spell, and where they end.
fn number(text: &[u8], start: usize, radix: u32, most_digits: usize) -> (u8, usize) {
    let digits = text[start..].iter().take(most_digits).map_while(|&digit| char::from(digit).to_digit(radix));
    let (value, end) = digits.fold((0, start), |(value, end), digit| (value * radix + digit, end + 1));
    (value as u8, end)
}
