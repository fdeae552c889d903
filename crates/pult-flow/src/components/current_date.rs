//! Current Date: the time in a zone.

use jiff::Timestamp;

use super::{Component, Kind, Outcome};
use crate::fields::Fields;
use crate::finding::first_chars;
use crate::payload::Payload;
use crate::run::{Input, Run};
use crate::tool::{Offer, TOOL_OUTPUT};

pub(super) const KIND: Kind = Kind {
    name: "CurrentDate",
    aliases: &[],
    title: "Current Date",
    outputs: &["current_date", TOOL_OUTPUT],
    offers: &[OFFER],
    read,
};

/// An Agent adds this tool with no node to describe it, and the model must read Langflow's words.
pub(super) const OFFER: Offer = Offer {
    name: "get_current_date",
    output: "current_date",
    description: "Returns the current date and time in the selected timezone.",
    arguments: &[(
        "timezone",
        r#"{"default": "UTC", "type": "string",
            "description": "Select the timezone for the current date and time."}"#,
    )],
};

#[derive(Debug)]
pub(super) struct CurrentDate {
    pub timezone: Input,
}

fn read(fields: &mut Fields<'_, '_>) -> Box<dyn Component> {
    Box::new(CurrentDate { timezone: fields.input_or("timezone", "UTC") })
}

impl Component for CurrentDate {
    fn run<'a>(&'a self, run: Run<'a>, _output: &'a str) -> Outcome<'a> {
        let zone = run.text(&self.timezone);
        let text = match Timestamp::now().in_tz(first_chars(&zone, 100)) {
            Ok(now) => format!("Current date and time in {zone}: {}", now.strftime("%F %T %Z")),
            Err(_) => "Error: there is no such time zone; name one such as Europe/Paris".to_owned(),
        };
        Box::pin(async { Ok(Payload::text(text)) })
    }
}
