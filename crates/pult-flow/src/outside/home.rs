//! Where a node's secrets may go.

use serde_json::Value;
use url::Url;

use super::{OutsideError, parse_url};
use crate::fields::Fields;
use crate::finding::FindingKind;
use crate::payload::{Payload, Record};
use crate::run::{Input, Run, Source};

/// The URLs that the flow's author put in a field. A caller or a model may pick another path, and no other origin.
#[derive(Debug)]
pub(crate) struct Home {
    /// Absent if the node carries no secret.
    urls: Option<Input>,
}

impl Home {
    pub fn read(fields: &mut Fields<'_, '_>, field: &str, has_secret: bool) -> Self {
        let urls = (has_secret || fields.gets_secret(field)).then(|| fields.own_input(field));
        if let Some(Input { source: Source::Stored(stored), .. }) = &urls
            && parsed(stored).is_empty()
        {
            let problem = "holds no URL, and the node carries a secret that a caller or a model could then \
                           send to any allowed host; type the service's URL in, or name a variable that holds it";
            fields.report(FindingKind::Component, field, problem);
        }
        Self { urls }
    }

    pub fn admit(&self, run: Run<'_>, url: &str) -> Result<Url, OutsideError> {
        let url = parse_url(url)?;
        let is_home = self.urls.as_ref().is_none_or(|urls| {
            let homes = parsed(&run.with_arguments(&Record::new()).get(urls));
            homes.iter().any(|home| home.origin() == url.origin())
        });
        if is_home { Ok(url) } else { Err(OutsideError::AwayFromHome) }
    }
}

fn parsed(urls: &Payload) -> Vec<Url> {
    match urls {
        Payload::Data(data) => {
            let list = data.as_array().map_or(std::slice::from_ref(&**data), Vec::as_slice);
            list.iter().filter_map(Value::as_str).filter_map(|url| parse_url(url).ok()).collect()
        }
        other => parse_url(&other.to_text()).into_iter().collect(),
    }
}
