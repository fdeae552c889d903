use futures_util::future::BoxFuture;
use pult_api::resource::VerifiedState;
use pult_engine::StepResult;
use pult_store::{Address, Reader, Record};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::access::{Key, Token, key_commands};
use crate::auth::{Audience, Caller, Object, Relation, Relationship, Subject};
use crate::error::{Error, Findings, Result};
use crate::model::programs::{self, Attempt};
use crate::model::{About, Claim, Kind, Nothing, Scope, Typed, Writer, fetch, save, typed};
use crate::replicas::Demand;

pub struct Offboarding;

/// Revokes every key and token of a person or service. While it exists, they cannot sign in or be
/// given anything. Deleting it lets them back in, and brings back no key or token.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct OffboardingSpec {
    subject: Subject,
}

/// What the subject had at that moment.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Belongings {
    /// Refused everywhere once the phase is `ready`.
    revoked_keys: Vec<Belonging>,
    revoked_tokens: Vec<Belonging>,
    /// They go on serving, and need a new owner.
    agents_to_transfer: Vec<Belonging>,
    /// The subject made them for others, and may know their secrets. They still work.
    tokens_to_review: Vec<Belonging>,
    /// They are kept, since their agents need those to secrets, and grant nothing without a sign-in.
    relationships: Vec<Belonging>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Belonging {
    id: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    namespace: String,
}

impl From<Address> for Belonging {
    fn from(Address { id, namespace, .. }: Address) -> Self {
        Self { id, namespace }
    }
}

fn claim(subject: &str) -> Claim {
    Claim::new("subject", "offboarded", subject)
}

impl Offboarding {
    pub async fn of(reader: &mut Reader, subject: &str) -> Result<Option<Address>> {
        Ok(reader.claimant(&claim(subject).value).await?.map(|record| record.address))
    }

    /// Refuses a new record that would belong to someone who has left.
    pub async fn guard(reader: &mut Reader, audience: &[Audience]) -> Result<()> {
        for audience in audience {
            if let Audience::Of(subject) = audience
                && let Some(offboarding) = Self::of(reader, subject).await?
            {
                let detail =
                    format!("{subject} has been offboarded; deleting {offboarding} lets them back in");
                return Err(Error::conflict("offboarded", detail));
            }
        }
        Ok(())
    }
}

impl Kind for Offboarding {
    const ABOUT: About = About {
        takes_parent: false,
        immutable: &["subject"],
        names: &["/subject/id"],
        columns: &[("SUBJECT", "/subject")],
        ..About::new("Offboarding", "offboardings", "offboarding", Scope::Installation)
    };

    type Spec = OffboardingSpec;
    type State = Belongings;
    type Private = Nothing;
    type Derived = Nothing;

    fn validate(record: &mut Typed<Self>, _: Option<&Typed<Self>>, findings: &mut Findings) {
        record.spec.subject.validate_individual("subject", findings);
    }

    fn bound_by(record: &mut Typed<Self>, creator: &Caller) -> Result<()> {
        if record.spec.subject.to_string() == creator.subject {
            return Err(Error::invalid(
                "subject",
                "is yourself, and you would not see it confirmed; ask another admin",
            ));
        }
        Ok(())
    }

    fn claims(record: &Typed<Self>) -> Vec<Claim> {
        vec![claim(&record.spec.subject.to_string())]
    }

    fn is_irrevocable(_: &Typed<Self>) -> bool {
        true
    }

    fn accompany<'a>(
        writer: &'a mut Writer,
        record: &'a Typed<Self>,
        is_new: bool,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move { if is_new { take_leave(writer, record).await } else { Ok(()) } })
    }

    fn brief<'a>(attempt: &'a Attempt, record: &'a Typed<Self>) -> BoxFuture<'a, StepResult> {
        Box::pin(async {
            let state = &record.state;
            for (collection, revoked) in [
                (Key::ABOUT.collection, &state.revoked_keys),
                (Token::ABOUT.collection, &state.revoked_tokens),
            ] {
                for Belonging { id, namespace } in revoked {
                    programs::verify(attempt, &Address::new(collection, namespace, id), Demand::Withdrawal)
                        .await?;
                }
            }
            Ok(())
        })
    }
}

async fn take_leave(writer: &mut Writer, offboarding: &Typed<Offboarding>) -> Result<()> {
    let theirs = Audience::Of(offboarding.spec.subject.to_string());
    let mut offboarding = fetch::<Offboarding>(&mut writer.tx, &offboarding.address).await?;
    let state = &mut offboarding.state;
    // One that was revoked earlier, and is not confirmed yet, is waited for too.
    let may_work = |record: &Record| record.verified_state != Some(VerifiedState::Disabled);
    for key in writer
        .tx
        .list(&theirs.filter(Key::ABOUT.collection), None, usize::MAX)
        .await?
        .into_iter()
        .filter(may_work)
    {
        key_commands::start_revocation(writer, &key).await?;
        state.revoked_keys.push(key.address.into());
    }
    for token in writer
        .tx
        .list(&theirs.filter(Token::ABOUT.collection), None, usize::MAX)
        .await?
        .into_iter()
        .filter(may_work)
    {
        Token::start_revocation(writer, &token).await?;
        state.revoked_tokens.push(token.address.into());
    }
    let made = Audience::MadeBy(offboarding.spec.subject.to_string()).filter(Token::ABOUT.collection);
    state
        .tokens_to_review
        .extend(writer.tx.list(&made, None, usize::MAX).await?.into_iter().map(|token| token.address.into()));
    for record in writer.tx.list(&theirs.filter(Relationship::ABOUT.collection), None, usize::MAX).await? {
        let relationship = typed::<Relationship>(&record)?;
        match (Object::parse(&relationship.spec.resource), relationship.spec.relation) {
            _ if !Relationship::is_in_force(&relationship) => {}
            (Some(Object::Agent(id)), Relation::Owner) => {
                state.agents_to_transfer.push(Belonging { id, namespace: record.address.namespace });
            }
            _ => state.relationships.push(record.address.into()),
        }
    }
    save::<Offboarding>(&mut writer.tx, &offboarding).await
}
