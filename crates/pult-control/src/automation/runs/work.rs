//! What a new step does, in the transaction that stores it.

use pult_api::automation::run::{MOST_MACHINES, Made, Work};
use pult_api::automation::tree::Transfer;
use pult_api::secret::{KEY_PREFIX, Sha256, random_id, random_secret};
use pult_api::selector::{ID_RULE, Selector, is_id};
use pult_store::{Address, Filter, Reader, Record};
use secrecy::ExposeSecret as _;
use serde::Deserialize as _;
use serde_json::{Value, json};

use super::history::{Entry, Verdict};
use super::{Run, activity, guard, lease, validate_value};
use crate::access::{Key, Provider};
use crate::agents::Secret;
use crate::auth::Caller;
use crate::automation::ownership;
use crate::error::{Error, Findings, Result};
use crate::fleet::machines::{self, Machine, Need};
use crate::kinds;
use crate::model::document::Fields;
use crate::model::{AnyKind, Kind as _, Started, Typed, Writer, commands, erase, typed};

pub async fn begin(
    writer: &mut Writer,
    caller: &Caller,
    run: &mut Typed<Run>,
    entry: &mut Entry,
    work: &Work,
) -> Result<()> {
    let verdict = match work {
        Work::Create { collection, body } => {
            Ok(json!(create(writer, caller, collection, body.clone()).await?))
        }
        Work::Transfer { collection, id, parent, ttl_seconds } => {
            let record = target(writer, caller, &locate(caller, collection, id)?).await?;
            let asked = Transfer { parent: Some(parent.clone()), ttl_seconds: *ttl_seconds };
            Ok(json!(made(ownership::transfer(writer, caller, record, asked).await?)))
        }
        Work::Credential { provider_id, secret_id } => {
            let provider =
                target(writer, caller, &locate(caller, Provider::ABOUT.collection, provider_id)?).await?;
            let secret = Secret::address(&run.address.namespace, secret_id);
            guard::check_named(&mut writer.tx, caller, "secretId", &secret).await?;
            let (value, _) = Secret::open(&writer.plane, &mut writer.tx, &secret).await?;
            Ok(json!(made(Provider::set_credential(writer, &provider, value.expose_secret()).await?)))
        }
        Work::Delete { collection, id } => {
            let address = locate(caller, collection, id)?;
            if writer.tx.get(&address).await?.is_some() {
                let record = target(writer, caller, &address).await?;
                commands::delete(writer, &record).await?;
            }
            return Ok(());
        }
        Work::Machines { labels, needs } => choose(&mut writer.tx, caller, labels.as_deref(), needs).await?,
        Work::Note { value } => {
            let mut findings = Findings::default();
            validate_value(value, "value", &mut findings);
            Ok(findings.into_result().map(|()| value.clone())?)
        }
        Work::Ready { .. } | Work::Fail { .. } => return Ok(()),
        Work::Activity(call) => return activity::begin(&mut writer.tx, caller, run, entry, call).await,
    };
    entry.settle(verdict);
    Ok(())
}

fn kind_named(collection: &str) -> Result<&'static dyn AnyKind> {
    let unknown = || {
        Error::invalid("collection", format!("there are no {collection:.100}; GET /kinds lists the kinds"))
    };
    kinds::by_collection(collection).ok_or_else(unknown)
}

fn namespace_of<'a>(caller: &'a Caller, kind: &dyn AnyKind) -> Result<&'a str> {
    Ok(if kind.about().is_namespaced() { &lease::scope(caller)?.address.namespace } else { "" })
}

pub fn locate(caller: &Caller, collection: &str, id: &str) -> Result<Address> {
    let namespace = namespace_of(caller, kind_named(collection)?)?;
    if is_id(id) { Ok(Address::new(collection, namespace, id)) } else { Err(Error::invalid("id", ID_RULE)) }
}

async fn target(writer: &mut Writer, caller: &Caller, address: &Address) -> Result<Record> {
    lease::scope(caller)?.check_ownable(&address.collection)?;
    let record = caller.reveal(address, writer.tx.get(address).await?)?;
    caller.authorize_change(&record).map(|()| record)
}

fn made(Started { address, operation_id, .. }: Started) -> Made {
    Made { collection: address.collection, id: address.id, operation_id, secret_id: None }
}

async fn create(writer: &mut Writer, caller: &Caller, collection: &str, body: Fields) -> Result<Made> {
    let kind = kind_named(collection)?;
    lease::scope(caller)?.check_ownable(collection)?;
    if collection == Key::ABOUT.collection {
        return issue_key(writer, caller, body).await;
    }
    commands::create(writer, caller, kind, namespace_of(caller, kind)?, body).await.map(made)
}

/// The secret is handed to nobody, so no crash can lose it: it is stored with the key, as its child.
async fn issue_key(writer: &mut Writer, caller: &Caller, mut body: Fields) -> Result<Made> {
    if body.get("secretHash").is_some_and(|hash| !hash.is_null()) {
        return Err(Error::invalid("secretHash", "pult makes the secret of a run's key"));
    }
    let (secret, namespace) = (random_secret(KEY_PREFIX), &lease::scope(caller)?.address.namespace);
    let text = secret.expose_secret();
    body.insert("secretHash".into(), Sha256::of_secret(&secret).to_string().into());
    body.insert("secretHint".into(), format!("{KEY_PREFIX}...{}", &text[text.len() - 4..]).into());
    let key = commands::create(writer, &caller.issuing_key(), erase::<Key>(), namespace, body).await?;
    let id = random_id("key-secret");
    let description = format!("The secret of {}", key.address);
    let fields =
        [("id", &*id), ("parent", &key.address.to_string()), ("value", text), ("description", &description)]
            .map(|(name, value)| (name.to_owned(), Value::from(value)));
    commands::create(writer, caller, erase::<Secret>(), namespace, fields.into_iter().collect()).await?;
    Ok(Made { secret_id: Some(id), ..made(key) })
}

pub fn read_needs(needs: &[Value]) -> Result<Vec<Need>> {
    let read = |(index, need): (usize, &Value)| {
        let rule = "must be a capability's name and labels, such as {\"name\": \"gpu\", \"labels\": {}}";
        Need::deserialize(need).map_err(|_| Error::invalid(&format!("needs[{index}]"), rule))
    };
    let needs = needs.iter().enumerate().map(read).collect::<Result<Vec<_>>>()?;
    let mut findings = Findings::default();
    machines::validate_needs(&needs, "needs", &mut findings);
    findings.into_result().map(|()| needs)
}

async fn choose(
    reader: &mut Reader,
    caller: &Caller,
    labels: Option<&str>,
    needs: &[Value],
) -> Result<Verdict> {
    let (run, needs) = (lease::scope(caller)?, read_needs(needs)?);
    if !run.grants.has_machines() {
        return Err(run.lacks("use machines", "grants.machineIds or grants.machineLabels"));
    }
    let labels = labels.unwrap_or_default().parse::<Selector>();
    let labels = labels.map_err(|error| Error::invalid("labels", format!("{:.200}", error.to_string())))?;
    let filter = Filter { labels, ..Filter::collection(Machine::ABOUT.collection) };
    let (mut chosen, mut objections) = (Vec::new(), Vec::new());
    for record in reader.list(&filter, None, usize::MAX).await?.iter().filter(|it| run.has_machine(it)) {
        let machine = typed::<Machine>(record)?;
        match machines::refusal(&machine, &needs) {
            Some(refusal) => objections.push(refusal),
            None if machines::is_connected(&machine) => chosen.push(machine.address.id),
            None => objections.push(format!("{} is not connected", machine.address)),
        }
    }
    objections.truncate(3);
    Ok(match (chosen.len(), objections.len()) {
        (0, 0) => Err("no machine that the pipeline's grants allow has these labels".into()),
        (0, _) => Err(format!("no machine will do: {}", objections.join("; "))),
        (..=MOST_MACHINES, _) => Ok(json!(chosen)),
        _ => Err("more than 1,000 machines match; choose by more labels".into()),
    })
}
