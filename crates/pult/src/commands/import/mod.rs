//! `pult import litellm`. It adds what is missing, and from what exists it only ever takes away.

mod comparison;
mod foundation;
mod keys;

use std::collections::{BTreeMap, HashMap};

use pult_api::resource::Resource;
use pult_client::Link;
use serde::Serialize;

use self::comparison::{Change, Comparison};
use super::session::{Options, Session};
use crate::failure::Failure;
use crate::litellm::{self, Conversion, LABEL, Limits, Notes};
use crate::ui::{self, Format};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Bring over LiteLLM's models, and its keys so that they keep working
    Litellm(Args),
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    sources: litellm::Sources,
    /// Need no server, and print documents for `pult apply`
    #[arg(long)]
    dry_run: bool,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Tally {
    created: usize,
    changed: usize,
    revoked: usize,
    unchanged: usize,
    left_out: usize,
    failed: usize,
}

pub async fn run(options: Options, Command::Litellm(args): Command) -> anyhow::Result<()> {
    let variables =
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let mut conversion = litellm::convert(&args.sources, variables.collect())?;
    list(&std::mem::take(&mut conversion.notes));
    if args.dry_run {
        return print(&conversion, options.format()?);
    }
    let session = Session::open(options)?;
    let (mut tally, mut notes) = (Tally::default(), Notes::default());
    let outcome = import(&session, conversion, &mut tally, &mut notes).await;
    list(&notes);
    outcome?;
    let Tally { created, changed, revoked, unchanged, left_out, failed } = tally;
    session.print(&tally, || {
        format!("{created} created, {changed} changed, {revoked} revoked, {unchanged} unchanged; keys left out: {left_out}")
    })?;
    if failed > 0 {
        let failure = Failure::new(format!("the server refused {failed} of the keys, as listed above"));
        return Err(failure.hint("run the import again once that is mended; it skips what is done").into());
    }
    Ok(())
}

/// What takes something away goes first, so that no mistake in the config can hold it up.
async fn import(
    session: &Session,
    mut conversion: Conversion,
    tally: &mut Tally,
    notes: &mut Notes,
) -> anyhow::Result<()> {
    let progress = ui::waiting("reading what is in pult");
    let existing = foundation::Existing::read(session, &conversion).await?;
    let held = match conversion.keys.is_empty() {
        true => HashMap::new(),
        false => by_id(session, &session.link("keys")).await?,
    };
    drop(progress);
    comparison::split_budgets(&mut conversion.keys, &held, &existing, notes);
    comparison::list_absent(&conversion.keys, &held, notes);
    let mut comparison = Comparison { existing: &existing, new_tiers: BTreeMap::new() };
    let (mut revoked, mut narrowed, mut created) = (Vec::new(), Vec::new(), Vec::new());
    for key in &conversion.keys {
        match held.get(&key.id).map(|resource| comparison.change(key, resource, notes)) {
            Some(Some(Change::Revoke)) => revoked.push((key, Change::Revoke)),
            Some(Some(change)) => narrowed.push((key, change)),
            Some(None) => tally.unchanged += 1,
            None if key.grant().is_some() => created.push((key, Change::Create)),
            None => tally.left_out += 1,
        }
    }
    keys::send_all(session, &revoked, tally, notes).await?;
    comparison.new_tiers.extend(conversion.tiers());
    let tiers = comparison.new_tiers.values().map(Limits::draft).collect();
    foundation::import(session, &existing, tiers, tally, notes).await?;
    keys::send_all(session, &narrowed, tally, notes).await?;
    foundation::import(session, &existing, conversion.catalog, tally, notes).await?;
    keys::send_all(session, &created, tally, notes).await
}

fn is_imported(resource: &Resource) -> bool {
    resource.labels.get(LABEL.0).is_some_and(|source| source == LABEL.1)
}

fn list(notes: &Notes) {
    let mut seen = std::collections::HashSet::new();
    notes.0.iter().filter(|note| seen.insert(*note)).for_each(|note| ui::note(ui::line(note)));
}

fn print(conversion: &Conversion, format: Option<Format>) -> anyhow::Result<()> {
    let (mut notes, mut documents) = (Notes::default(), Vec::new());
    for draft in conversion.documents() {
        if draft.secret.is_some() && !draft.fields.contains_key("credentialFrom") {
            let advice = "a real import sets it; for `pult apply`, add credentialFrom to";
            notes.add(
                &draft.place,
                format!("its API key is not printed: {advice} providers/{}", draft.text("id")),
            );
        }
        documents.push(draft.fields);
    }
    list(&notes);
    if format == Some(Format::Json) {
        ui::print(Format::Json.render(&documents)?)?;
    } else {
        documents.iter().try_for_each(|document| ui::print(Format::Yaml.render_event(document)?))?;
    }
    let left_out = conversion.keys.iter().filter(|key| key.grant().is_none()).count();
    ui::note(format!("Documents: {}. Keys left out: {left_out}. Nothing was changed.", documents.len()));
    Ok(())
}

async fn by_id(session: &Session, collection: &Link) -> anyhow::Result<HashMap<String, Resource>> {
    let resources = session.client.list::<Resource>(collection).await?;
    Ok(resources.into_iter().map(|resource| (resource.id.clone(), resource)).collect())
}
