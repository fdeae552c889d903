//! Fields that would run a second model on the provider's credential, past the key's grants and at
//! no known price.

use super::guard;
use crate::fault::Fault;
use crate::json::Scanner;

const REASON: &str = "is not supported, since it can run a model that the key was not granted";

/// For OpenRouter's `models`, and for `fallbacks` of Anthropic and of LiteLLM.
pub fn refuse_list(field: &str, json: Option<&[u8]>) -> Result<(), Fault> {
    match json {
        None | Some(b"null") => Ok(()),
        Some([b'[', items @ .., b']']) if items.trim_ascii().is_empty() => Ok(()),
        Some(_) => Err(refusal(field)),
    }
}

/// Anthropic's advisor names its model, and OpenAI's image tool has one of its own.
pub fn refuse_in_tools(json: &[u8]) -> Result<(), Fault> {
    let (mut scanner, mut tools) = (Scanner::new(json, usize::MAX), Vec::new());
    if scanner.peek() == Some(b'[') {
        scanner.array(|scanner| scanner.value().map(|at| tools.push(at)))?;
    }
    tools
        .into_iter()
        .enumerate()
        .try_for_each(|(index, at)| refuse_in(&json[at], || format!("tools[{index}]")))
}

pub fn refuse_in(json: &[u8], place: impl Fn() -> String) -> Result<(), Fault> {
    const NAMES: [&str; 2] = ["model", "type"];
    let mut scanner = Scanner::new(json, usize::MAX);
    if scanner.peek() != Some(b'{') {
        return Ok(());
    }
    scanner.object(|scanner, name| {
        let value = &json[scanner.value()?];
        match guard::index_of_member(name, &NAMES)?.map(|index| NAMES[index]) {
            Some("type") if guard::text(value).is_none_or(|kind| kind != "image_generation") => Ok(()),
            Some(name) if value != b"null" => Err(refusal(&format!("{}.{name}", place()))),
            _ => Ok(()),
        }
    })
}

pub fn refusal(field: &str) -> Fault {
    Fault::bad_field(field, REASON)
}
