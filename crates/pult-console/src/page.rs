//! What a handler returns. `visit::admit` puts the layout around it.

use std::fmt::Display;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use maud::{Markup, html};
use pult_api::problem::{FieldError, Problem};

use crate::ui;

pub type Result<T, E = Trouble> = std::result::Result<T, E>;

#[derive(Clone)]
pub struct Page {
    pub title: String,
    pub body: Markup,
    pub status: StatusCode,
    /// The names of modules in `assets/`.
    pub scripts: Vec<&'static str>,
    /// The path of the navigation's entry that it belongs under, where its own path does not say.
    pub section: Option<String>,
}

impl Page {
    pub fn new(title: impl Into<String>, body: Markup) -> Self {
        Self { title: title.into(), body, status: StatusCode::OK, scripts: Vec::new(), section: None }
    }

    pub fn script(mut self, name: &'static str) -> Self {
        self.scripts.push(name);
        self
    }

    pub fn under(self, section: impl Into<String>) -> Self {
        Self { section: Some(section.into()), ..self }
    }
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        (self.status, axum::Extension(self)).into_response()
    }
}

/// A refusal of the API, or of the console itself. Unless a form shows it, it becomes a page.
#[derive(Debug)]
pub struct Trouble(pub Box<Problem>);

impl Trouble {
    pub fn new(status: u16, code: &str, detail: impl Into<String>) -> Self {
        Problem::new(status, code, detail).into()
    }

    /// A refusal that a form shows at one of its fields.
    pub fn invalid(field: &str, message: impl Into<String>) -> Self {
        let error = FieldError { field: field.into(), message: message.into() };
        Problem { errors: vec![error.clone()], ..Problem::new(400, "invalid_request", error.to_string()) }
            .into()
    }

    pub fn no_such_page() -> Self {
        Self::new(404, "not_found", "there is no such page")
    }

    pub fn internal(cause: impl Display) -> Self {
        Self::new(500, "internal", format!("the console cannot use the API's answer: {cause}"))
    }
}

impl From<Problem> for Trouble {
    fn from(problem: Problem) -> Self {
        Self(Box::new(problem))
    }
}

impl IntoResponse for Trouble {
    fn into_response(self) -> Response {
        let title = match self.0.status {
            400 | 413 => "That cannot be done as asked",
            403 => "You do not have the right to do this",
            404 => "Nothing is here",
            409 | 412 => "That conflicts with how things are now",
            503 | 504 => "The server cannot answer right now",
            _ => "Something went wrong",
        };
        let body = html! {
            .trouble {
                p.eyebrow { "Error " (self.0.status) }
                h1 { (title) }
                p { (ui::sentence(&self.0.detail)) }
                a.button href="/" { "Go to the overview" }
            }
        };
        let status = StatusCode::from_u16(self.0.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        Page { status, ..Page::new(title, body) }.into_response()
    }
}
