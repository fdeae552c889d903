//! Recognising a secret in free text, and telling it from talk about secrets.
//!
//! Each test starts at a word and looks a bounded way ahead, so a search takes linear time.

use std::sync::LazyLock;

use pult_api::secret::{KEY_PREFIX, TOKEN_PREFIX};

const LOOKAHEAD: usize = 256;
/// This much of a key tells it from a placeholder.
const KEY_SAMPLE: usize = 48;
/// No word of a placeholder is this long, and no key worth having is shorter.
const RANDOM_RUN: usize = 16;

/// A prefix, the least number of characters after it, and what it starts.
const PREFIXES: &[(&str, usize, &str)] = &[
    (KEY_PREFIX, 20, "a pult key"),
    (TOKEN_PREFIX, 20, "a pult token"),
    ("sk-", 20, "a model provider's key"),
    ("gsk_", 30, "a Groq key"),
    ("xai-", 30, "an xAI key"),
    ("pplx-", 30, "a Perplexity key"),
    ("nvapi-", 30, "an NVIDIA key"),
    ("hf_", 30, "a Hugging Face token"),
    ("lsv2_", 30, "a LangSmith key"),
    ("pcsk_", 30, "a Pinecone key"),
    ("tvly-", 20, "a Tavily key"),
    ("AstraCS:", 20, "an Astra DB token"),
    ("AIza", 30, "a Google key"),
    ("ya29.", 30, "a Google token"),
    ("AKIA", 16, "an AWS access key"),
    ("ASIA", 16, "an AWS access key"),
    ("ghp_", 30, "a GitHub token"),
    ("gho_", 30, "a GitHub token"),
    ("ghs_", 30, "a GitHub token"),
    ("ghu_", 30, "a GitHub token"),
    ("github_pat_", 30, "a GitHub token"),
    ("glpat-", 20, "a GitLab token"),
    ("xoxb-", 20, "a Slack token"),
    ("xoxp-", 20, "a Slack token"),
    ("sk_live_", 20, "a Stripe key"),
    ("rk_live_", 20, "a Stripe key"),
];

/// Names after which a random value is a credential. Plain "key" and "token" mean too much else.
const LABELS: &[&str] = &[
    "api key",
    "api-key",
    "api_key",
    "apikey",
    "access_key",
    "secret_key",
    "access_token",
    "api_token",
    "auth_token",
    "bearer",
    "password",
    "secret",
];

const PEM_OPENING: &str = "BEGIN ";
const WEB_TOKEN_OPENING: &str = "eyJ";

/// The pairs of letters that some test starts with. It spares nearly every word all the tests.
static OPENINGS: LazyLock<[[bool; 32]; 32]> = LazyLock::new(|| {
    let mut pairs = [[false; 32]; 32];
    let prefixes = PREFIXES.iter().map(|(prefix, ..)| prefix);
    for opening in prefixes.chain(LABELS).chain(&[PEM_OPENING, WEB_TOKEN_OPENING]) {
        pairs[letter(opening.as_bytes()[0])][letter(opening.as_bytes()[1])] = true;
    }
    pairs
});

/// A letter's place in the alphabet, in either case. Other bytes collide, which only costs a test.
fn letter(byte: u8) -> usize {
    (byte % 32) as usize
}

/// Says what kind of secret the text holds, if any.
pub(super) fn find(text: &str) -> Option<&'static str> {
    if text.split("://").skip(1).any(|rest| has_password(rest.as_bytes())) {
        return Some("a URL with a password");
    }
    let (text, openings) = (text.as_bytes(), &*OPENINGS);
    let may_start = |at: usize| openings[letter(text[at])][letter(text[at + 1])] && starts_word(&text[..at]);
    (0..text.len().saturating_sub(1)).filter(|&at| may_start(at)).find_map(|at| {
        let ahead = &text[at..text.len().min(at + LOOKAHEAD)];
        prefixed_key(ahead)
            .or_else(|| is_private_key(ahead).then_some("a private key"))
            .or_else(|| is_web_token(ahead).then_some("a JSON web token"))
            .or_else(|| is_labelled(ahead).then_some("a labelled credential"))
    })
}

/// Text is often escaped once more than it should be, so `\n` and `%20` end a word too.
fn starts_word(before: &[u8]) -> bool {
    match before {
        [] | [.., b'\\', _] | [.., b'%', _, _] => true,
        [.., last] => !last.is_ascii_alphanumeric(),
    }
}

/// Splits after the leading bytes that are `wanted`.
fn span(text: &[u8], wanted: impl Fn(u8) -> bool) -> (&[u8], &[u8]) {
    text.split_at(text.iter().position(|&byte| !wanted(byte)).unwrap_or(text.len()))
}

fn is_base64url(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_'
}

fn is_base64(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'+' || byte == b'/'
}

fn prefixed_key(text: &[u8]) -> Option<&'static str> {
    PREFIXES.iter().find_map(|&(prefix, least, what)| {
        let rest = text.strip_prefix(prefix.as_bytes())?;
        let (body, _) = span(&rest[..rest.len().min(KEY_SAMPLE)], is_base64url);
        (body.len() >= least && !is_placeholder(body)).then_some(what)
    })
}

/// Made of words or crosses, as in `sk-your-key-goes-here`.
fn is_placeholder(body: &[u8]) -> bool {
    body.split(|byte| !byte.is_ascii_alphanumeric()).all(|part| {
        let (letters, digits) = span(part, |byte| byte.is_ascii_alphabetic());
        let one_case =
            letters.iter().all(u8::is_ascii_uppercase) || letters.iter().skip(1).all(u8::is_ascii_lowercase);
        let is_word =
            part.len() < RANDOM_RUN && one_case && digits.len() <= 4 && digits.iter().all(u8::is_ascii_digit);
        is_word || is_crossed_out(part)
    })
}

fn is_crossed_out(text: &[u8]) -> bool {
    text.iter().all(|byte| b"xX*.".contains(byte))
}

/// Whether it has a long run that mixes letters and digits.
pub(super) fn looks_random(text: &[u8]) -> bool {
    text.split(|&byte| !is_base64(byte)).any(|run| {
        run.len() >= RANDOM_RUN
            && run.iter().any(u8::is_ascii_digit)
            && run.iter().any(u8::is_ascii_alphabetic)
    })
}

/// A PEM header that starts a block, and is not just named in a sentence.
fn is_private_key(text: &[u8]) -> bool {
    let Some(rest) = text.strip_prefix(PEM_OPENING.as_bytes()) else { return false };
    let (title, rest) = span(rest, |byte| byte != b'-');
    let Some(rest) = rest.strip_prefix(b"-----") else { return false };
    let (_, body) = span(rest, |byte| byte == b' ');
    (title.ends_with(b"PRIVATE KEY") || title.ends_with(b"PRIVATE KEY BLOCK"))
        && (matches!(body, [b'\r' | b'\n' | b'\\', ..]) || span(body, is_base64).0.len() >= RANDOM_RUN)
}

/// Its header and its claims are both JSON objects in base64.
fn is_web_token(text: &[u8]) -> bool {
    text.starts_with(WEB_TOKEN_OPENING.as_bytes()) && span(text, is_base64url).1.starts_with(b".eyJ")
}

/// `rest` follows the scheme of a URL.
fn has_password(rest: &[u8]) -> bool {
    let (authority, _) = span(rest, |byte| !byte.is_ascii_whitespace() && !b"/?\"".contains(&byte));
    let Some(at) = authority.iter().rposition(|&byte| byte == b'@') else { return false };
    let [b':', password @ ..] = span(&authority[..at], |byte| byte != b':').1 else { return false };
    let is_stand_in =
        matches!(password, [b'{' | b'<' | b'[', .., b'}' | b'>' | b']'] | [b'$', b'{' | b'A'..=b'Z', ..])
            || password.eq_ignore_ascii_case(b"password")
            || is_crossed_out(password);
    !is_stand_in
}

fn is_labelled(text: &[u8]) -> bool {
    LABELS.iter().any(|label| {
        text.split_at_checked(label.len()).is_some_and(|(start, rest)| {
            start.eq_ignore_ascii_case(label.as_bytes()) && {
                let (separator, rest) = span(rest, |byte| b" \t:=\"'`".contains(&byte));
                let assigns = separator.iter().any(|byte| b":=".contains(byte))
                    || (*label == "bearer" && separator == b" ");
                assigns && looks_random(span(rest, |byte| is_base64(byte) || is_base64url(byte)).0)
            }
        })
    })
}
