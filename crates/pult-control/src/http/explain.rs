//! `GET /auth/can`: the decision on a route and its reason, from the code that guards the route.

use axum::Json;
use axum::response::{IntoResponse as _, Response};
use pult_api::auth::Decision;
use pult_api::selector::is_id;
use pult_store::{Address, Reader};

use super::endpoint::Handler;
use super::{ENDPOINTS, Endpoint, Request};
use crate::agents::Agent;
use crate::auth::{Caller, Credential, Place, Right, Role, Subject};
use crate::error::{Error, Result};
use crate::model::{Kind as _, SINGLETON_ID};

pub fn endpoint() -> Endpoint {
    Endpoint::query("GET /auth/can", Right::SignedIn, |request| Box::pin(can(request)))
        .summary(
            "Say whether a route would be allowed, and why. What a body asks for is judged when it is sent",
        )
        .in_namespace()
        .parameter(
            "method",
            "Such as `POST`; `GET` by default. `CALL` asks about calling an agent at the registry.",
        )
        .parameter("path", "Below the API's root, such as `/agents/helper:publish`.")
        .parameter("subject", "For admins: ask about this subject, such as `human:ada`, and not yourself.")
        .parameter("groups", "With `subject`: their groups, with commas between.")
        .answers::<Decision>(200)
}

async fn can(request: Request) -> Result<Response> {
    let method = request.parameter("method").unwrap_or("GET").to_uppercase();
    let path = request.parameter("path").ok_or_else(|| Error::invalid("path", "is required"))?;
    let (plane, caller) = (&request.plane, asked_about(&request)?);
    let is_namespace_named = request.parameter("namespace").is_some();
    let question = Question { method: &method, path, namespace: &request.namespace, is_namespace_named };
    let stored = caller.as_of(&mut plane.store.read().await?).await;
    let decision = match stored {
        Ok(caller) => {
            let caller = caller.affirmed(plane).await?;
            question.decide(&mut plane.store.read().await?, &caller, &request.caller).await
        }
        Err(refusal) => Err(refusal),
    };
    let (allowed, reason) = match decision {
        Ok(reason) => (true, reason),
        // Only someone who sees everything here learns that it is there.
        Err(error)
            if error.is_hidden()
                && request.caller.has(Right::Admin, Place::of(&request.namespace))
                && request.parameter("subject").is_some() =>
        {
            (false, format!("no relationship lets {} see it", caller.subject))
        }
        Err(Error(problem)) if matches!(problem.status, 401 | 403 | 404) => (false, problem.detail),
        Err(error) => return Err(error),
    };
    let route = format!("{method} {path}");
    Ok(Json(Decision { allowed, reason, subject: caller.subject, route, namespace: request.namespace })
        .into_response())
}

fn asked_about(request: &Request) -> Result<Caller> {
    let Some(subject) = request.parameter_with("subject", str::parse::<Subject>)? else {
        return match request.parameter("groups") {
            Some(_) => Err(Error::invalid("groups", "needs a subject")),
            None => Ok(request.caller.clone()),
        };
    };
    request.caller.authorize(Right::Admin, &request.namespace)?;
    let mut caller = Caller::new(Credential::SignIn, subject.to_string(), Role::User);
    caller.groups = request
        .parameter("groups")
        .iter()
        .flat_map(|list| list.split(','))
        .map(|name| name.trim().into())
        .collect();
    // The admin of a namespace learns nothing about the rest.
    caller.namespace =
        (!request.caller.has(Right::Admin, Place::Installation)).then(|| request.namespace.clone());
    Ok(caller)
}

struct Question<'a> {
    method: &'a str,
    path: &'a str,
    namespace: &'a str,
    is_namespace_named: bool,
}

impl Question<'_> {
    async fn decide(&self, reader: &mut Reader, caller: &Caller, asker: &Caller) -> Result<String> {
        let Self { method, path, namespace, is_namespace_named } = *self;
        if let Some(id) = path.strip_prefix("/agents/").filter(|id| method == "CALL" && is_id(id)) {
            let address = Address::new(Agent::ABOUT.collection, namespace, id);
            asker.reveal(&address, reader.get(&address).await?)?;
            return caller.decide(Right::CallAgent, Place::Namespace(namespace), Some(id));
        }
        let mut candidates = ENDPOINTS.iter().filter(|endpoint| endpoint.method == method);
        let found = candidates.find_map(|endpoint| Some((endpoint, endpoint.capture(path)?)));
        let (endpoint, values) = found
            .filter(|(endpoint, values)| values.first().is_none_or(|id| endpoint.takes_id(id)))
            .ok_or_else(|| {
                Error::invalid("path", "is no route for this method; /control-plane/docs lists them")
            })?;
        // As in `Request::reach`, a log spans all namespaces unless one is named. Its chain always does.
        if matches!(endpoint.right, Right::ReadActivity | Right::ReadAudit) {
            let named = is_namespace_named.then_some(namespace).or(caller.namespace.as_deref());
            let named = named.filter(|_| !path.ends_with(":verify"));
            return caller.decide(endpoint.right, named.map_or(Place::Installation, Place::Namespace), None);
        }
        let namespace = if endpoint.in_namespace { namespace } else { "" };
        let reason = endpoint.admit(caller, namespace, values.first().copied())?;
        let Some(kind) = endpoint.kind else { return Ok(reason) };
        let about = kind.about();
        let Some(id) = values.first().copied().or(about.is_singleton().then_some(SINGLETON_ID)) else {
            let is_narrowed =
                endpoint.right == Right::SignedIn && caller.audiences(about, namespace).is_some();
            return Ok(if is_narrowed { format!("{reason}, as far as it concerns them") } else { reason });
        };
        let address = Address::new(about.collection, namespace, id);
        let record = caller.reveal(&address, reader.get(&address).await?)?;
        if matches!(endpoint.handler, Handler::Command(_)) {
            kind.authorize(&record, caller)?;
        }
        if endpoint.right != Right::SignedIn {
            return Ok(reason);
        }
        let related = || {
            caller.decide(
                Right::CallAgent,
                Place::of(namespace),
                Some(id).filter(|_| about.collection == Agent::ABOUT.collection),
            )
        };
        Ok(related().unwrap_or_else(|_| format!("{address} concerns {}", caller.subject)))
    }
}
