//! Where an answer's head and body end (RFC 9112).

use std::mem::MaybeUninit;
use std::time::{Duration, SystemTime};

use http::{HeaderValue, StatusCode};

use crate::Failure;

const MAX_HEADERS: usize = 128;
pub const JSON_TYPE: HeaderValue = HeaderValue::from_static("application/json");
pub const EVENTS_TYPE: HeaderValue = HeaderValue::from_static("text/event-stream");

/// All that the gateway takes from a provider's headers.
#[derive(Debug)]
pub struct Head {
    pub status: StatusCode,
    /// Whether the body is a stream of events, if its type tells.
    pub streams: Option<bool>,
    pub retry_after: Option<u64>,
    pub content_type: Option<HeaderValue>,
    pub framing: Framing,
    pub reusable: bool,
}

impl Head {
    /// The head and its length, once `input` holds all of it.
    pub fn parse(input: &[u8]) -> Result<Option<(Self, usize)>, Failure> {
        let (mut room, mut response) =
            ([const { MaybeUninit::uninit() }; MAX_HEADERS], httparse::Response::new(&mut []));
        let parsed = httparse::ParserConfig::default().parse_response_with_uninit_headers(
            &mut response,
            input,
            &mut room,
        );
        let httparse::Status::Complete(head_length) = parsed.map_err(|_| Failure::Malformed)? else {
            return Ok(None);
        };
        let status =
            response.code.and_then(|code| StatusCode::from_u16(code).ok()).ok_or(Failure::Malformed)?;

        let (mut streams, mut retry_after, mut length, mut chunked) = (None, None, None, false);
        let mut content_type = None;
        let mut reusable = response.version == Some(1);
        for httparse::Header { name, value } in response.headers.iter() {
            let items = || value.split(|byte| matches!(byte, b',' | b';')).map(<[u8]>::trim_ascii);
            let has = |item: &str| items().any(|found| found.eq_ignore_ascii_case(item.as_bytes()));
            let number = || str::from_utf8(value).ok()?.parse::<u64>().ok();
            let is = |known: &str| name.eq_ignore_ascii_case(known);
            if is("content-length") {
                let stated = number().ok_or(Failure::Malformed)?;
                if length.replace(stated).is_some_and(|earlier| earlier != stated) {
                    return Err(Failure::Malformed);
                }
            } else if is("transfer-encoding") {
                chunked |= has("chunked");
            } else if is("connection") {
                reusable &= !has("close");
            } else if is("content-type") {
                (streams, content_type) = if has("application/json") {
                    (Some(false), Some(JSON_TYPE))
                } else if has("text/event-stream") {
                    (Some(true), Some(EVENTS_TYPE))
                } else {
                    (None, HeaderValue::from_bytes(value).ok())
                };
            } else if is("retry-after") {
                retry_after = seconds_to_wait(value).or(retry_after);
            } else if is("retry-after-ms") {
                retry_after = retry_after.or(number().map(|millis| millis.div_ceil(1000)));
            }
        }
        let framing = match length {
            _ if matches!(status.as_u16(), 204 | 304) => Framing::Sized(0),
            _ if chunked => Framing::Chunked(Chunk::Size(None)),
            Some(length) => Framing::Sized(length),
            None => Framing::UntilClose,
        };
        // With both, somebody on the way may see the body end elsewhere, and the next caller get the rest.
        reusable &= framing != Framing::UntilClose && !(chunked && length.is_some());
        Ok(Some((Self { status, streams, retry_after, content_type, framing, reusable }, head_length)))
    }
}

/// From a number or a date, rounded up.
fn seconds_to_wait(value: &[u8]) -> Option<u64> {
    let text = str::from_utf8(value).ok()?;
    let wait = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok()?,
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).unwrap_or_default(),
    };
    Some(wait.as_secs().saturating_add((wait.subsec_nanos() > 0).into()))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// This many bytes are left.
    Sized(u64),
    Chunked(Chunk),
    UntilClose,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chunk {
    /// The digits so far.
    Size(Option<u64>),
    RestOfSizeLine(u64),
    Data(u64),
    AfterData,
    Trailer {
        line_is_empty: bool,
    },
}

impl Framing {
    pub const ENDED: Self = Self::Sized(0);

    /// Appends the body's bytes in `input` to `output`, and returns what lies past the body's end.
    pub fn decode<'a>(&mut self, mut input: &'a [u8], output: &mut Vec<u8>) -> Result<&'a [u8], Failure> {
        while *self != Self::ENDED && !input.is_empty() {
            let mut copy = |most: u64| {
                let (data, rest) =
                    input.split_at(input.len().min(usize::try_from(most).unwrap_or(usize::MAX)));
                output.extend_from_slice(data);
                input = rest;
                most - data.len() as u64
            };
            *self = match *self {
                Self::Sized(left) => Self::Sized(copy(left)),
                Self::UntilClose => {
                    copy(u64::MAX);
                    Self::UntilClose
                }
                Self::Chunked(Chunk::Data(left)) => match copy(left) {
                    0 => Self::Chunked(Chunk::AfterData),
                    left => Self::Chunked(Chunk::Data(left)),
                },
                Self::Chunked(chunk) => {
                    let byte = input[0];
                    input = &input[1..];
                    chunk.after(byte).ok_or(Failure::Malformed)?
                }
            };
        }
        Ok(input)
    }
}

impl Chunk {
    /// The state after one byte that is not data.
    fn after(self, byte: u8) -> Option<Framing> {
        Some(Framing::Chunked(match (self, byte) {
            (Self::Size(Some(0)) | Self::RestOfSizeLine(0), b'\n') => Self::Trailer { line_is_empty: true },
            (Self::Size(Some(size)) | Self::RestOfSizeLine(size), b'\n') => Self::Data(size),
            (Self::Size(Some(size)), b'\r' | b';' | b' ' | b'\t') => Self::RestOfSizeLine(size),
            (Self::Size(size), _) => Self::Size(Some(
                size.unwrap_or(0).checked_mul(16)? + u64::from(char::from(byte).to_digit(16)?),
            )),
            (Self::RestOfSizeLine(_), _) | (Self::AfterData | Self::Trailer { .. }, b'\r') => self,
            (Self::AfterData, b'\n') => Self::Size(None),
            (Self::AfterData | Self::Data(_), _) => return None,
            (Self::Trailer { line_is_empty: true }, b'\n') => return Some(Framing::ENDED),
            (Self::Trailer { .. }, _) => Self::Trailer { line_is_empty: byte == b'\n' },
        }))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const CHUNKED: Framing = Framing::Chunked(Chunk::Size(None));

    fn head(text: &str) -> Result<(Framing, bool), Failure> {
        let (head, _) = Head::parse(format!("{text}\r\n\r\n").as_bytes())?.unwrap();
        Ok((head.framing, head.reusable))
    }

    #[test]
    fn a_connection_is_kept_only_when_the_end_of_the_body_is_certain() {
        for (text, expected) in [
            ("HTTP/1.1 200 OK\r\nContent-Length: 5", Ok((Framing::Sized(5), true))),
            ("HTTP/1.1 200 OK\r\nTransfer-Encoding: Chunked", Ok((CHUNKED, true))),
            ("HTTP/1.1 204 No Content", Ok((Framing::ENDED, true))),
            ("HTTP/1.1 200 OK", Ok((Framing::UntilClose, false))),
            ("HTTP/1.0 200 OK\r\nContent-Length: 5", Ok((Framing::Sized(5), false))),
            ("HTTP/1.1 200 OK\r\nContent-Length: 5\r\nConnection: x, Close", Ok((Framing::Sized(5), false))),
            ("HTTP/1.1 200 OK\r\nContent-Length: 5\r\nTransfer-Encoding: chunked", Ok((CHUNKED, false))),
            ("HTTP/1.1 200 OK\r\nContent-Length: 5\r\nContent-Length: 6", Err(Failure::Malformed)),
            ("HTTP/1.1 200 OK\r\nContent-Length: -1", Err(Failure::Malformed)),
            ("SSH-2.0-OpenSSH", Err(Failure::Malformed)),
        ] {
            assert_eq!(head(text), expected, "{text}");
        }
    }

    #[test]
    fn a_wait_is_read_in_each_of_its_forms() {
        for (headers, expected) in [
            ("Retry-After: 7", Some(7)),
            ("Retry-After: 1.5", Some(2)),
            ("Retry-After: Sun, 06 Nov 1994 08:49:37 GMT", Some(0)),
            ("retry-after-ms: 2100", Some(3)),
            ("Retry-After: -1", None),
            ("Retry-After: NaN", None),
        ] {
            let (head, _) =
                Head::parse(format!("HTTP/1.1 429 X\r\n{headers}\r\n\r\n").as_bytes()).unwrap().unwrap();
            assert_eq!(head.retry_after, expected, "{headers}");
        }
    }

    #[test]
    fn broken_chunks_are_refused() {
        for text in ["\r\n", "x\r\n", "-1\r\n", "1\r\nab\r\n", "10000000000000000\r\n"] {
            assert_eq!(
                { CHUNKED }.decode(text.as_bytes(), &mut Vec::new()),
                Err(Failure::Malformed),
                "{text:?}"
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn chunks_survive_any_cut(
            chunks in prop::collection::vec("[a0\r\n]{1,40}", 0..6),
            extension in "(;a=b)?",
            trailer in "(x: y\r\n){0,2}",
            cut in 1..50usize,
        ) {
            let mut wire: String = chunks.iter().map(|data| format!("{:X}{extension}\r\n{data}\r\n", data.len())).collect();
            wire += &format!("0{extension}\r\n{trailer}\r\nnext");

            let (mut framing, mut body, mut rest) = (CHUNKED, Vec::new(), Vec::new());
            for piece in wire.as_bytes().chunks(cut) {
                rest.extend_from_slice(framing.decode(piece, &mut body).unwrap());
            }
            prop_assert_eq!((framing, body, rest), (Framing::ENDED, chunks.concat().into_bytes(), b"next".to_vec()));
        }
    }
}
