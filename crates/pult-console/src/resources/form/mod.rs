//! Creating and editing.

mod controls;
mod draft;
#[cfg(test)]
mod tests;
mod view;

use axum::extract::Path;
use axum::http::Method;
use axum::response::{IntoResponse as _, Response};
use pult_api::problem::{FieldError, Problem};
use pult_api::resource::Resource;
use serde_json::Value;

pub use self::controls::Controls;
pub use self::draft::Draft;
use self::view::{Form, Original, Remark};
use super::shape::Shape;
use super::{api_link, href};
use crate::page::{Page, Result, Trouble};
use crate::submission::{Submission, follow};
use crate::visit::Visit;

pub async fn blank(visit: Visit, Path(collection): Path<String>) -> Result<Page> {
    let form = Form::new(&visit, &collection, None).await?;
    // A secret has no place in an address, and `namespace` there is the visit's.
    let is_taken =
        |name: &str| name != "namespace" && !form.slots.iter().any(|it| it.write_only && it.name == name);
    let mut draft: Draft = visit.query.iter().filter(|(name, _)| is_taken(name)).collect();
    for slot in form.slots.iter().filter(|slot| slot.required && matches!(slot.shape, Shape::Rows(_))) {
        if draft.rows(&slot.name) == 0 {
            draft.add_row(&slot.name);
        }
    }
    form.page(draft, Remark::None).await
}

pub async fn create(Path(collection): Path<String>, sent: Submission) -> Result<Response> {
    let form = Form::new(&sent, &collection, None).await?;
    let (draft, link) = (typed(&sent), sent.link(&collection));
    let outcome = match read(&sent, &form, &draft, &Value::Null) {
        Err(remark) => return Ok(form.page(draft, remark).await?.into_response()),
        Ok(document) if form.kind.issues_secret => match sent.post(&link, &document).await {
            Ok(issued) => Ok(crate::keys::secret_page(&sent, form.kind, &issued).await.into_response()),
            Err(trouble) => Err(trouble),
        },
        Ok(document) => {
            let accepted = sent.post(&link, &document).await;
            accepted.map(|accepted| follow(&accepted, &href(&sent, form.kind, &accepted.resource_id)))
        }
    };
    match outcome {
        Ok(response) => Ok(response),
        Err(trouble) => Ok(form.page(draft, Remark::Refused(trouble)).await?.into_response()),
    }
}

pub async fn filled(visit: Visit, Path((collection, id)): Path<(String, String)>) -> Result<Page> {
    let resource: Resource = visit.api.get(&api_link(&visit, visit.kind(&collection)?, &id)).await?;
    let original = Original::of(&resource);
    let form = Form::new(&visit, &collection, Some(&original)).await?;
    form.page(Draft::of(&form.slots, &original.document), Remark::None).await
}

pub async fn change(Path((collection, id)): Path<(String, String)>, sent: Submission) -> Result<Response> {
    let original = Original::sent_back(id, &sent.form)?;
    let form = Form::new(&sent, &collection, Some(&original)).await?;
    let (draft, link) = (typed(&sent), api_link(&sent, form.kind, &original.id));
    let patch = match read(&sent, &form, &draft, &original.document) {
        Ok(patch) if patch.as_object().is_some_and(|fields| !fields.is_empty()) => patch,
        other => {
            return Ok(form.page(draft, other.err().unwrap_or(Remark::Unchanged)).await?.into_response());
        }
    };
    let page = match sent.send(Method::PATCH, &link, patch.to_string(), Some(original.revision)).await {
        Ok(accepted) => return Ok(follow(&accepted, &href(&sent, form.kind, &original.id))),
        // The person's changes go on top of what is there now, so that sending again undoes no others.
        Err(trouble) if trouble.0.status == 412 => {
            let current = Original::of(&sent.api.get(&link).await?);
            let mut merged = current.document.clone();
            json_patch::merge(&mut merged, &patch);
            let form = Form::new(&sent, &collection, Some(&current)).await?;
            form.page(Draft::of(&form.slots, &merged), Remark::Conflict { seen: &original.document, patch })
                .await?
        }
        Err(trouble) => form.page(draft, Remark::Refused(trouble)).await?,
    };
    Ok(page.into_response())
}

/// With a row more or less, if that button sent the form.
fn typed(sent: &Submission) -> Draft {
    let mut draft: Draft = sent.form.iter().collect();
    if let Some(list) = sent.form.get("_add") {
        draft.add_row(list);
    }
    if let Some(row) = sent.form.get("_remove") {
        draft.remove_row(row);
    }
    draft
}

/// What to send, or else why the form is shown again.
fn read(sent: &Submission, form: &Form<'_>, draft: &Draft, base: &Value) -> Result<Value, Remark<'static>> {
    if sent.form.get("_add").or(sent.form.get("_remove")).is_some() {
        return Err(Remark::None);
    }
    let refusal = |errors: Vec<FieldError>| {
        let detail = errors.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ");
        Remark::Refused(Trouble::from(Problem { errors, ..Problem::new(400, "invalid_request", detail) }))
    };
    draft.patch(&form.slots, base).map(Value::Object).map_err(refusal)
}
