//! The kind.

mod making;
mod node;

use futures_util::future::BoxFuture;
use pult_api::resource::Phase;
use pult_api::secret::{Sha256, TOKEN_PREFIX};
use pult_api::snapshot::{Entry, Table, TokenEntry, UserTokenEntry};
use pult_api::time::Time;
use pult_engine::StepResult;
use pult_store::{Reader, Record};
use schemars::JsonSchema;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};

use self::making::make_room;
use self::node::NodeKey;
use super::key::{CredentialState, KnownSecret};
use super::{Ending, Namespace, tidy_ids};
use crate::auth::{Audience, Caller, Credential, Origin, Place, Right, Role, Subject, SubjectType};
use crate::error::{Error, Findings, Result};
use crate::fleet::machines::Machine;
use crate::fleet::mesh::await_severance;
use crate::http::{Command, Confirmation, Endpoint};
use crate::model::programs::Attempt;
use crate::model::{
    About, Claim, Creation, Enforced, Kind, Nothing, Reference, Rights, Scope, Started, Typed, Writer, typed,
    untyped,
};
use crate::vault::Vault;

const MOST_GROUPS: usize = 1024;

pub struct Token;

/// A credential for the management API.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TokenSpec {
    role: Role,
    /// Who acts with it. Left out, it is the service named by the token's id, or the user who makes it.
    subject: Option<Subject>,
    /// The groups that its subject counts as a member of. A user's own token has the user's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    groups: Vec<String>,
    /// Binds an admin or a user to one namespace. Left out, it is that of the token that makes it.
    namespace: Option<String>,
    /// Left out, it is when the token that makes it expires.
    expires_at: Option<Time>,
    /// For the role node: the one machine that it stands for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    machine_id: Option<String>,
}

impl TokenSpec {
    const fn new(role: Role, subject: Subject) -> Self {
        let subject = Some(subject);
        Self { role, subject, groups: Vec::new(), namespace: None, expires_at: None, machine_id: None }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct TokenPrivate {
    secret: Option<KnownSecret>,
    /// A user made it for themselves, so it is not kept for long once it has ended.
    #[serde(default)]
    is_own: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    maker: Option<String>,
    /// Of a session of the console.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    origin: Option<Origin>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    node: Option<NodeKey>,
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
            let TokenSpec { role, subject, groups, namespace, expires_at, .. } = token.spec;
            let mut caller =
                Caller::new(Credential::Token { id: token.address.id, hash }, subject?.to_string(), role);
            (caller.groups, caller.namespace, caller.expires_at) = (groups, namespace, expires_at);
            caller.origin = token.private.origin.unwrap_or(Origin::Token(expires_at));
            Some(caller)
        }))
    }

    /// Its child tokens go first, so a replica that has confirmed it has confirmed them too.
    pub async fn start_revocation(writer: &mut Writer, before: &Record) -> Result<Started> {
        for child in writer.tx.children(&before.address).await? {
            if child.address.collection == Self::ABOUT.collection
                && typed::<Self>(&child)?.state.ended.is_none()
            {
                Box::pin(Self::start_revocation(writer, &child)).await?;
            }
        }
        let mut token = typed::<Self>(before)?;
        token.revision += i64::from(token.state.ended.is_none());
        token.state.end(Ending::Revoked);
        writer.withdraw("revoke", before, &untyped::<Self>(&token)?).await
    }
}

impl Kind for Token {
    const ABOUT: About = About {
        rights: Rights::BY_RECORD,
        creation: Creation::WithSecret(TOKEN_PREFIX),
        changeable: false,
        table: Some(Table::Token),
        verified: true,
        names: &["/subject/id"],
        refers: &[("namespace", &["namespaces"]), ("machineId", &["machines"])],
        columns: &[
            ("ROLE", "/role"),
            ("SUBJECT", "/subject"),
            ("NAMESPACE", "/namespace"),
            ("HINT", "/hint"),
            ("EXPIRES", "/expiresAt"),
        ],
        ..About::new("Token", "tokens", "token", Scope::Installation)
    };

    const BRIEFS_WHILE_DISABLED: bool = true;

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
        tidy_ids(&mut spec.groups, "groups", MOST_GROUPS, findings);
        spec.groups.iter().for_each(|group| findings.require_line(group, "groups"));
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
        node::bind_to_machine(token, findings);
    }

    fn bound_by(token: &mut Typed<Self>, creator: &Caller) -> Result<()> {
        let forbidden = |detail: String| Err(Error::forbidden(detail));
        token.private.maker = Some(creator.subject.clone());
        let spec = &mut token.spec;
        if matches!(spec.role, Role::Replica | Role::Node) {
            creator.authorize(Right::ChangeInstallation, "")?;
        }
        spec.namespace = spec.namespace.take().or(creator.namespace.clone());
        let is_admin = is_administered_by(spec, creator);
        if !is_admin {
            let subject = spec.subject.get_or_insert(creator.subject.parse().map_err(Error::internal)?);
            let is_own = spec.role == Role::User
                && subject.to_string() == creator.subject
                && spec.groups.iter().all(|group| creator.groups.contains(group))
                && spec.namespace == creator.namespace;
            if !is_own {
                return forbidden("a token holds no more than its maker; this one needs an admin of its namespace, or of the installation".into());
            }
            if token.parent.is_some() {
                return Err(Error::invalid("parent", "a user's own token takes none"));
            }
            token.private.is_own = true;
            if spec.groups.is_empty() {
                spec.groups.clone_from(&creator.groups);
            }
        }
        let latest = match creator.origin {
            Origin::Token(end) => end,
            // A sign-in soon runs out, and an admin's right does not.
            Origin::SignIn => creator.expires_at.filter(|_| !is_admin),
        };
        match latest {
            Some(end) if *spec.expires_at.get_or_insert(end) > end => {
                forbidden(format!("a token cannot outlast the one that makes it, which expires at {end}"))
            }
            _ => Ok(()),
        }
    }

    /// A user may revoke a token of their own, and no admin's or replica's that has their name.
    fn authorize(token: &Typed<Self>, caller: &Caller) -> Result<()> {
        if token.spec.role == Role::User || is_administered_by(&token.spec, caller) {
            return Ok(());
        }
        Err(Error::new(
            403,
            "forbidden",
            "this needs an admin of the token's namespace, or of the installation",
        ))
    }

    fn audience(token: &Typed<Self>) -> Vec<Audience> {
        let Some(subject) = &token.spec.subject else { return Vec::new() };
        let bound = |namespace: &String| {
            [
                Audience::OfWithin(subject.to_string(), namespace.clone()),
                Audience::AdminsOf(namespace.clone()),
            ]
        };
        let maker = token.private.maker.clone().filter(|_| token.state.ended.is_none()).map(Audience::MadeBy);
        token
            .state
            .audience(subject)
            .into_iter()
            .chain(token.spec.namespace.iter().flat_map(bound))
            .chain(maker)
            .collect()
    }

    fn accompany<'a>(
        writer: &'a mut Writer,
        token: &'a Typed<Self>,
        is_new: bool,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            if is_new && token.private.is_own { make_room(writer, token).await } else { Ok(()) }
        })
    }

    fn brief<'a>(attempt: &'a Attempt, token: &'a Typed<Self>) -> BoxFuture<'a, StepResult> {
        Box::pin(async {
            match &token.spec.machine_id {
                Some(machine) if token.phase == Phase::Deleting || !Self::is_enabled(token) => {
                    await_severance(attempt, machine, Some(&token.address.id)).await
                }
                _ => Ok(()),
            }
        })
    }

    fn fixed_parent(token: &Typed<Self>) -> Option<&'static str> {
        (token.parent.is_some() || token.private.is_own || token.spec.role == Role::Node)
            .then_some("a token stays with the parent that it was made with")
    }

    fn home(token: &Typed<Self>) -> Option<String> {
        token.spec.namespace.clone()
    }

    fn derived(token: &Typed<Self>) -> TokenFacts {
        TokenFacts { hint: token.private.secret.as_ref().map(|secret| secret.hint.clone()) }
    }

    fn references(token: &Typed<Self>) -> Vec<Reference> {
        let TokenSpec { namespace, machine_id, .. } = &token.spec;
        let namespace = namespace.iter().map(|id| Reference::to::<Namespace>("namespace", id));
        namespace.chain(machine_id.iter().map(|id| Reference::to::<Machine>("machineId", id))).collect()
    }

    fn is_user(token: &Typed<Self>) -> bool {
        token.state.is_live(token.spec.expires_at)
    }

    fn claims(token: &Typed<Self>) -> Vec<Claim> {
        let by_hash = token.private.secret.iter().map(|secret| Claim::of_secret::<Self>(secret.hash));
        by_hash.chain(token.private.node.iter().map(NodeKey::claim)).collect()
    }

    fn is_enabled(token: &Typed<Self>) -> bool {
        token.state.ended.is_none()
    }

    /// Only the control plane ever sees a replica's or a node's token.
    fn enforced(token: &Typed<Self>) -> Option<Enforced> {
        let TokenSpec { role, subject, groups, namespace, expires_at, .. } = &token.spec;
        let (hash, namespace) = (token.private.secret.as_ref()?.hash, namespace.clone());
        let token = TokenEntry { hash, namespace, expires_at: *expires_at };
        match role {
            Role::Admin => Some(Entry::Token(token).into()),
            Role::User => Some(
                Entry::UserToken(UserTokenEntry {
                    token,
                    subject: subject.as_ref()?.to_string(),
                    groups: groups.clone(),
                })
                .into(),
            ),
            Role::Replica | Role::Node | Role::Run => None,
        }
    }

    fn expires_at(token: &Typed<Self>) -> Option<Time> {
        token.spec.expires_at.filter(|_| token.state.ended.is_none())
    }

    fn expire(token: &mut Typed<Self>) {
        token.state.end(Ending::Expired);
    }

    fn accept_secret(token: &mut Typed<Self>, secret: &SecretString, vault: &Vault) -> Result<()> {
        token.private.secret = Some(KnownSecret::of(secret));
        if token.spec.role == Role::Node {
            token.private.node = Some(NodeKey::of(secret, vault)?);
        }
        Ok(())
    }

    fn endpoints() -> Vec<Endpoint> {
        vec![
            Endpoint::command("POST /tokens/{id}:revoke", Right::SignedIn, |command| {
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
    Token::start_revocation(&mut command.writer, &before).await
}

fn is_administered_by(spec: &TokenSpec, caller: &Caller) -> bool {
    caller.has(Right::Admin, spec.namespace.as_deref().map_or(Place::Installation, Place::Namespace))
}
