//! Finding where a string ends. Nearly all of a large body is inside strings.

/// The position after the quote that closes the one at `start`.
#[inline]
pub fn end_of(json: &[u8], start: usize) -> Option<usize> {
    let mut at = start + 1;
    loop {
        at += find_quote(&json[at..])?;
        let backslashes = json[..at].iter().rev().take_while(|byte| **byte == b'\\').count();
        if backslashes % 2 == 0 {
            return Some(at + 1);
        }
        at = past_escaped_quotes(json, at + 1);
    }
}

/// Most strings are names and short values, which end before a call to `memchr` would pay off.
#[inline]
fn find_quote(text: &[u8]) -> Option<usize> {
    const ONES: u128 = u128::MAX / 0xff;
    let Some((head, tail)) = text.split_first_chunk::<16>() else { return memchr::memchr(b'"', text) };
    // Quotes become zero bytes, and the lowest zero byte is the lowest to keep its top bit here.
    let word = u128::from_le_bytes(*head) ^ (ONES * u128::from(b'"'));
    match word.wrapping_sub(ONES) & !word & (ONES << 7) {
        0 => memchr::memchr(b'"', tail).map(|offset| head.len() + offset),
        quotes => Some(quotes.trailing_zeros() as usize / 8),
    }
}

/// Code and tool results are dense with escaped quotes, and stopping at each would cost more than the
/// rest of the request. This passes whole blocks in which every quote follows exactly one backslash.
#[multiversion::multiversion(targets("x86_64+avx2"))]
fn past_escaped_quotes(json: &[u8], mut at: usize) -> usize {
    const BLOCK: usize = 64;
    // Without branches, so that it compiles to vector instructions.
    let may_close = |bytes: &[u8; BLOCK + 2]| {
        (0..BLOCK).fold(false, |found, index| {
            found | ((bytes[index + 2] == b'"') & ((bytes[index + 1] != b'\\') | (bytes[index] == b'\\')))
        })
    };
    while json[at - 2..].first_chunk().is_some_and(|bytes| !may_close(bytes)) {
        at += BLOCK;
    }
    at
}
