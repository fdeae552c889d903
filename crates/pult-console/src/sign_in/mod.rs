//! Getting a session, and ending it. A session is a token of its own, which only its cookie holds.

mod links;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, RawQuery, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, header};
use axum::response::{AppendHeaders, IntoResponse as _, Redirect, Response};
use axum::routing::{get, post};
use cookie::{Cookie, SameSite};
use maud::html;
use pult_api::problem::Problem;
use pult_client::Link;
use pult_control::PendingSignIn;
use secrecy::{ExposeSecret as _, SecretString};
use serde_json::{Value, json};

pub use self::links::Links;
use crate::page::{Page, Result};
use crate::submission::{Fields, Submission};
use crate::visit::cookie;
use crate::{Console, ROOT, Routes, layout, ui};

const SESSION: &str = "pult_session";
/// Ties the identity provider's answer to the browser that asked for it.
const PENDING: &str = "pult_sign_in";
/// Anybody can make the server hold this much.
const MOST_FORM_BYTES: usize = 64 << 10;

pub fn routes() -> Routes {
    Routes::new()
        .route(
            &format!("{ROOT}/sign-in"),
            get(show).post(by_token).layer(DefaultBodyLimit::max(MOST_FORM_BYTES)),
        )
        .route(&format!("{ROOT}/sign-in/link"), get(by_link))
        .route(&format!("{ROOT}/sign-in/start"), get(leave_for_provider))
        .route(&format!("{ROOT}/sign-in/callback"), get(return_from_provider))
}

pub fn routes_within() -> Routes {
    Routes::new().route(&format!("{ROOT}/sign-out"), post(sign_out))
}

impl Console {
    fn is_secure(&self) -> bool {
        self.0.public_url.starts_with("https:")
    }

    /// The prefix keeps a sibling host from setting it.
    fn cookie_name(&self, name: &str) -> String {
        format!("{}{name}", if self.is_secure() { "__Host-" } else { "" })
    }

    /// `None` removes it. It is Lax, not Strict, so that a link from elsewhere finds its reader signed in.
    fn set_cookie(&self, name: &str, value: Option<&str>) -> (header::HeaderName, String) {
        let cookie = Cookie::build((self.cookie_name(name), value.unwrap_or_default()));
        let cookie = cookie.path("/").http_only(true).same_site(SameSite::Lax).secure(self.is_secure());
        (header::SET_COOKIE, if value.is_some() { cookie } else { cookie.removal() }.to_string())
    }

    fn redirect_uri(&self) -> String {
        format!("{}{ROOT}/sign-in/callback", self.0.public_url)
    }
}

pub fn session(console: &Console, headers: &HeaderMap) -> Option<SecretString> {
    cookie(headers, &console.cookie_name(SESSION)).map(Into::into)
}

/// Sends a stranger to the sign-in, which brings them back.
pub fn invite(parts: &Parts) -> Response {
    let wanted = Some(parts.uri.to_string()).filter(|wanted| parts.method.is_safe() && wanted != "/");
    Redirect::to(&Link::given(ROOT).join("sign-in").with("next", wanted.as_deref()).to_string())
        .into_response()
}

/// Only a page of the console, so that a link to the sign-in leads nowhere else.
fn destination(fields: &Fields) -> &str {
    let is_ours = |next: &&str| {
        (next.starts_with("/console/") || next.starts_with("/?"))
            && next.bytes().all(|byte| byte.is_ascii_graphic())
    };
    fields.get("next").filter(is_ours).unwrap_or("/")
}

fn query(RawQuery(query): RawQuery) -> Fields {
    Fields::parse(query.unwrap_or_default().as_bytes())
}

fn page(console: &Console, headers: &HeaderMap, next: &str, refusal: Option<&str>) -> Response {
    let has_provider = console.0.control.has_single_sign_on();
    let body = html! {
        .sign-in.card {
            p.brand { (layout::brand()) }
            h1 { "Sign in" }
            @if let Some(refusal) = refusal { (ui::notice(ui::Tone::Bad, html! { (ui::sentence(refusal)) })) }
            @if has_provider {
                a.button.primary href=(Link::given(ROOT).join("sign-in").join("start").with("next", next)) { "Continue with single sign-on" }
                p.or { "or" }
            }
            form.stack method="post" action={ (ROOT) "/sign-in" } {
                input type="hidden" name="next" value=(next);
                .field {
                    label for="token" { "Token" }
                    input #token type="password" name="token" required autocomplete="off" placeholder="cpt_…" aria-describedby="token-hint" autofocus[!has_provider];
                    small #token-hint { "The first admin's is in " code { "admin.token" } ", in the server's data folder." }
                }
                button.button.primary[!has_provider] { "Sign in with the token" }
            }
        }
    };
    layout::bare(headers, &Page::new("Sign in", body)).into_response()
}

fn conclude(
    console: &Console,
    headers: &HeaderMap,
    next: &str,
    session: Result<SecretString, Box<Problem>>,
) -> Response {
    match session {
        Ok(token) => {
            let cookies =
                [console.set_cookie(SESSION, Some(token.expose_secret())), console.set_cookie(PENDING, None)];
            (AppendHeaders(cookies), Redirect::to(next)).into_response()
        }
        Err(problem) => page(console, headers, next, Some(&problem.detail)),
    }
}

async fn show(State(console): State<Console>, headers: HeaderMap, raw: RawQuery) -> Response {
    page(&console, &headers, destination(&query(raw)), None)
}

async fn by_token(State(console): State<Console>, headers: HeaderMap, body: Bytes) -> Response {
    let form = Fields::parse(&body);
    let session = console.0.control.session_by_token(form.get("token").unwrap_or_default()).await;
    conclude(&console, &headers, destination(&form), session)
}

async fn by_link(State(console): State<Console>, headers: HeaderMap, raw: RawQuery) -> Response {
    match console.0.links.redeem(query(raw).raw("code")) {
        Some(token) => {
            conclude(&console, &headers, "/", console.0.control.session_by_token(token.expose_secret()).await)
        }
        None if session(&console, &headers).is_some() => Redirect::to("/").into_response(),
        None => page(&console, &headers, "/", Some("that link has been used, or is over an hour old")),
    }
}

async fn leave_for_provider(State(console): State<Console>, headers: HeaderMap, raw: RawQuery) -> Response {
    let (fields, pending) = (query(raw), PendingSignIn::default());
    let next = destination(&fields);
    match console.0.control.sign_in_url(&pending, &console.redirect_uri()).await {
        Ok(url) => {
            let mut kept = form_urlencoded::Serializer::new(String::new());
            let kept =
                kept.append_pair("seed", pending.seed.expose_secret()).append_pair("next", next).finish();
            ([console.set_cookie(PENDING, Some(&kept))], Redirect::to(&url)).into_response()
        }
        Err(problem) => page(&console, &headers, next, Some(&problem.detail)),
    }
}

async fn return_from_provider(State(console): State<Console>, headers: HeaderMap, raw: RawQuery) -> Response {
    let answer = query(raw);
    let kept = Fields::parse(cookie(&headers, &console.cookie_name(PENDING)).unwrap_or_default().as_bytes());
    let next = destination(&kept);
    let pending = kept.get("seed").map(|seed| PendingSignIn { seed: seed.into() });
    let Some(pending) = pending.filter(|pending| pending.state() == answer.raw("state")) else {
        let refusal = format!(
            "this sign-in was not started in this browser at {}; start it again there",
            console.0.public_url
        );
        return page(&console, &headers, next, Some(&refusal));
    };
    let Some(code) = answer.get("code") else {
        let refusal = format!("the identity provider refused the sign-in ({:.100})", answer.raw("error"));
        return page(&console, &headers, next, Some(&refusal));
    };
    conclude(
        &console,
        &headers,
        next,
        console.0.control.session_by_code(&pending, &console.redirect_uri(), code).await,
    )
}

async fn sign_out(State(console): State<Console>, submission: Submission) -> Result<Response> {
    let revoke = Link::to("tokens").join(&submission.me.token_id).verb("revoke");
    match submission.post::<Value>(&revoke, &json!({})).await {
        // The control plane refuses the session already, and goes on until every replica does.
        Err(trouble) if trouble.0.status != 504 => Err(trouble),
        _ => {
            Ok(([console.set_cookie(SESSION, None)], Redirect::to(&format!("{ROOT}/sign-in")))
                .into_response())
        }
    }
}
