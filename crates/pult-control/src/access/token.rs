use pult_api::resource::Phase;
use pult_api::secret::{Sha256, TOKEN_PREFIX, random_id};
use pult_api::snapshot::{Entry, Table, TokenEntry, UserTokenEntry};
use pult_api::time::Time;
use pult_store::{Address, Reader};
use schemars::JsonSchema;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};

use super::key::{CredentialState, KnownSecret};
use super::{Ending, Namespace};
use crate::auth::{Caller, Right, Role, Subject, SubjectType};
use crate::error::{Error, Findings, Result};
use crate::http::{Command, Confirmation, Endpoint};
use crate::model::{
    About, Claim, Creation, Enforced, Kind, Nothing, Reference, Scope, Started, Typed, Writer, blank,
    programs, typed, untyped,
};
use crate::plane::Plane;

const FIRST_ADMIN: &str = "admin";
/// Outlives the first token, so that a restart does not bring a deleted one back from its file.
const SEEDED: &str = "admin_seeded";

pub struct Token;

/// A credential for the management API.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TokenSpec {
    role: Role,
    /// Who acts with it. Left out, it is the service named by the token's id.
    subject: Option<Subject>,
    /// Binds an admin or a user to one namespace.
    namespace: Option<String>,
    /// Left out, it is when the token that makes it expires.
    expires_at: Option<Time>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct TokenPrivate {
    secret: Option<KnownSecret>,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct TokenFacts {
    /// The secret's prefix and its last four characters.
    hint: Option<String>,
}

impl Token {
    pub async fn caller(reader: &mut Reader, hash: Sha256) -> Result<Option<Caller>> {
        let token = reader
            .claimant(&Claim::of_secret::<Self>(hash).value)
            .await?
            .as_ref()
            .map(typed::<Self>)
            .transpose()?;
        Ok(token.filter(|token| token.phase == Phase::Ready && Self::is_user(token)).and_then(|token| {
            let TokenSpec { role, subject, namespace, expires_at } = token.spec;
            Some(Caller {
                token: token.address.id,
                secret_hash: hash,
                expires_at,
                subject: subject?.to_string(),
                role,
                namespace,
            })
        }))
    }

    pub async fn was_seeded(plane: &Plane) -> Result<bool> {
        Ok(plane.store.read().await?.setting(SEEDED).await?.is_some())
    }

    pub async fn seed_admin(plane: &std::sync::Arc<Plane>, secret: &SecretString) -> Result<()> {
        let mut writer = Writer::for_system(plane).await?;
        let mut address = Address::new(Self::ABOUT.collection, "", FIRST_ADMIN);
        if writer.tx.get(&address).await?.is_some() {
            address.id = random_id(FIRST_ADMIN);
        }
        let subject = Some(Subject { category: SubjectType::Service, id: FIRST_ADMIN.into() });
        let mut token: Typed<Self> =
            blank(address, TokenSpec { role: Role::Admin, subject, namespace: None, expires_at: None });
        token.phase = Phase::Ready;
        Self::accept_secret(&mut token, secret);
        writer
            .start("create", (None, &untyped::<Self>(&token)?), &programs::confirm_only(), (), false)
            .await?;
        writer.tx.put_setting(SEEDED, b"").await?;
        Ok(writer.tx.commit().await?)
    }
}

impl Kind for Token {
    const ABOUT: About = About {
        creation: Creation::WithSecret(TOKEN_PREFIX),
        changeable: false,
        table: Some(Table::Token),
        verified: true,
        columns: &[
            ("ROLE", "/role"),
            ("SUBJECT", "/subject"),
            ("NAMESPACE", "/namespace"),
            ("HINT", "/hint"),
            ("EXPIRES", "/expiresAt"),
        ],
        ..About::new("Token", "tokens", "token", Scope::Installation)
    };

    type Spec = TokenSpec;
    type State = CredentialState;
    type Private = TokenPrivate;
    type Derived = TokenFacts;

    fn validate(token: &mut Typed<Self>, before: Option<&Typed<Self>>, findings: &mut Findings) {
        let spec = &mut token.spec;
        let subject = spec
            .subject
            .get_or_insert_with(|| Subject { category: SubjectType::Service, id: token.address.id.clone() });
        subject.validate_individual("subject", findings);
        findings.require(
            spec.role != Role::Replica || spec.namespace.is_none(),
            "namespace",
            "a replica serves every namespace",
        );
        findings.require(
            before.is_some() || spec.expires_at.is_none_or(|end| end > Time::now()),
            "expiresAt",
            "must be in the future",
        );
    }

    fn bound_by(token: &mut Typed<Self>, creator: &Caller) -> Result<()> {
        match creator.expires_at {
            Some(end) if *token.spec.expires_at.get_or_insert(end) > end => Err(Error::new(
                403,
                "forbidden",
                format!("a token cannot outlast the one that makes it, which expires at {end}"),
            )),
            _ => Ok(()),
        }
    }

    fn derived(token: &Typed<Self>) -> TokenFacts {
        TokenFacts { hint: token.private.secret.as_ref().map(|secret| secret.hint.clone()) }
    }

    fn references(token: &Typed<Self>) -> Vec<Reference> {
        token
            .spec
            .namespace
            .iter()
            .map(|namespace| Reference::to::<Namespace>("namespace", namespace))
            .collect()
    }

    fn is_user(token: &Typed<Self>) -> bool {
        token.state.is_live(token.spec.expires_at)
    }

    fn claims(token: &Typed<Self>) -> Vec<Claim> {
        token.private.secret.iter().map(|secret| Claim::of_secret::<Self>(secret.hash)).collect()
    }

    fn is_enabled(token: &Typed<Self>) -> bool {
        token.state.ended.is_none()
    }

    /// Only the control plane ever sees a replica's token.
    fn enforced(token: &Typed<Self>) -> Option<Enforced> {
        let TokenSpec { role, subject, namespace, expires_at } = &token.spec;
        let (hash, namespace) = (token.private.secret.as_ref()?.hash, namespace.clone());
        let token = TokenEntry { hash, namespace, expires_at: *expires_at };
        match role {
            Role::Admin => Some(Entry::Token(token).into()),
            Role::User => Some(
                Entry::UserToken(UserTokenEntry { token, subject: subject.as_ref()?.to_string() }).into(),
            ),
            Role::Replica => None,
        }
    }

    fn expires_at(token: &Typed<Self>) -> Option<Time> {
        token.spec.expires_at.filter(|_| token.state.ended.is_none())
    }

    fn expire(token: &mut Typed<Self>) {
        token.state.end(Ending::Expired);
    }

    fn accept_secret(token: &mut Typed<Self>, secret: &SecretString) {
        token.private.secret = Some(KnownSecret::of(secret));
    }

    fn endpoints() -> Vec<Endpoint> {
        vec![
            Endpoint::command("POST /tokens/{id}:revoke", Right::ChangeInstallation, |command| {
                Box::pin(revoke(command))
            })
            .summary("Revoke a token")
            .confirmed(Confirmation::WITHDRAWAL),
        ]
    }
}

async fn revoke(command: &mut Command) -> Result<Started> {
    let before = command.target().await?;
    let Nothing {} = command.request.body_as()?;
    let mut token = typed::<Token>(&before)?;
    token.revision += i64::from(token.state.ended.is_none());
    token.state.end(Ending::Revoked);
    command.writer.withdraw("revoke", &before, &untyped::<Token>(&token)?).await
}
