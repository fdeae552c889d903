//! What a resource owns and what owns it, and giving it to another parent.

use axum::extract::Path;
use axum::response::{IntoResponse as _, Response};
use axum::routing::get;
use maud::{Markup, html};
use pult_api::automation::tree::{Transfer, Tree, TreeNode};
use pult_api::kind::KindInfo;
use pult_api::resource::Phase;
use pult_api::time::Time;
use serde_json::json;

use crate::page::{Page, Result, Trouble};
use crate::submission::{Fields, Submission, follow};
use crate::ui::{self, Field, Header};
use crate::visit::Visit;
use crate::{ROOT, Routes};

pub fn routes() -> Routes {
    Routes::new().route(&format!("{ROOT}/tree/{{collection}}/{{id}}"), get(page).post(send))
}

pub async fn of(visit: &Visit, collection: &str, id: &str) -> Result<Tree> {
    visit.api.get(&visit.link(collection).join(id).join("tree")).await
}

pub fn is_changing(tree: &Tree) -> bool {
    tree.nodes.iter().any(|node| node.phase == Phase::Deleting)
}

/// For a resource's own page. One that stands alone has nothing to draw.
pub fn card(visit: &Visit, tree: &Tree) -> Markup {
    if tree.ancestors.is_empty() && tree.nodes.len() < 2 && !tree.hidden {
        return html! {};
    }
    ui::card("Ownership", drawing(visit, tree))
}

fn drawing(visit: &Visit, tree: &Tree) -> Markup {
    // From the last node back, each takes in the branches that lie below it.
    let above = tree.ancestors.len();
    let nodes =
        tree.ancestors.iter().zip(0..).chain(tree.nodes.iter().map(|node| (node, above + node.depth)));
    let mut branches: Vec<(usize, Markup)> = Vec::new();
    for (node, depth) in Vec::from_iter(nodes).into_iter().rev() {
        let below = branches.split_off(branches.partition_point(|(other, _)| *other <= depth));
        let branch = html! {
            li {
                (line(visit, node, depth == above))
                @if !below.is_empty() { ul { @for (_, child) in below.iter().rev() { (child) } } }
            }
        };
        branches.push((depth, branch));
    }
    html! {
        ul.owned { @for (_, branch) in &branches { (branch) } }
        @if tree.hidden { p.muted { "It also owns some that you may not see." } }
        @if tree.more { p.muted { "It owns more than these. Open a branch to see the rest of it." } }
    }
}

fn line(visit: &Visit, node: &TreeNode, is_own: bool) -> Markup {
    html! {
        div {
            @if is_own { strong { (node.name) } } @else { a href=(visit.href_of(&node.resource_link)) { (node.name) } }
            (ui::badge(&node.status()))
            @if let Some(run) = &node.run { span.muted { "made by the run " (run) } }
            @if let Some(at) = node.delete_at { span.muted { (if at > Time::now() { "its TTL ends " } else { "its TTL ended " }) (ui::time(at)) } }
            @if let Some(error) = &node.delete_error { span.cause { (error) } }
            @for (link, name) in node.other_users() {
                span { "used by " a href=(visit.href_of(link)) { (name) } }
            }
        }
    }
}

async fn page(visit: Visit, Path((collection, id)): Path<(String, String)>) -> Result<Page> {
    ask(&visit, visit.kind(&collection)?, &id, &Fields::default(), None).await
}

async fn send(Path((collection, id)): Path<(String, String)>, sent: Submission) -> Result<Response> {
    let (kind, form) = (sent.kind(&collection)?, &sent.form);
    let transfer = async {
        let ttl_seconds = form.get("ttlSeconds").map(str::parse).transpose();
        let ttl_seconds =
            ttl_seconds.map_err(|_| Trouble::invalid("ttlSeconds", "must be a whole number"))?;
        let body = json!(Transfer { parent: form.get("parent").map(String::from), ttl_seconds });
        sent.post(&sent.link(&collection).join(&id).verb("transfer"), &body).await
    };
    Ok(match transfer.await {
        Ok(accepted) => follow(&accepted, &sent.href(&[&collection, &id])),
        Err(trouble) => ask(&sent, kind, &id, form, Some(&trouble)).await?.into_response(),
    })
}

async fn ask(
    visit: &Visit,
    kind: &KindInfo,
    id: &str,
    sent: &Fields,
    trouble: Option<&Trouble>,
) -> Result<Page> {
    let (collection, title) = (kind.collection.as_str(), format!("Ownership of {id}"));
    let tree = of(visit, collection, id).await?;
    let parent = Field {
        name: "parent",
        label: "New parent",
        hint: "Such as stands/nightly. Left empty, it will have no parent.",
        trouble,
        ..Field::default()
    };
    let ttl = Field {
        name: "ttlSeconds",
        label: "TTL in seconds",
        hint: "After this long the server deletes it, with all that it owns. Left empty, it has no TTL.",
        trouble,
        ..Field::default()
    };
    let controls = html! {
        .stack.narrow {
            (ui::refusal(trouble))
            (parent.input("text", sent.raw("parent")))
            (ttl.input("number", sent.raw("ttlSeconds")))
            .actions { button.button.primary { "Transfer" } }
        }
    };
    let header =
        Header { title: &title, back: Some((id, visit.href(&[collection, id]))), ..Header::default() };
    let body = html! {
        (header)
        .stack {
            #tree data-live=[is_changing(&tree).then_some(700)] { (ui::card("Tree", drawing(visit, &tree))) }
            @if kind.manageable && kind.deletable {
                (ui::card("Give it to another parent", ui::form(visit, &visit.href(&["tree", collection, id]), controls)))
            }
        }
    };
    Ok(Page::new(title, body).under(collection))
}
