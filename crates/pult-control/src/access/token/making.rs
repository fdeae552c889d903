//! Tokens that pult makes without `POST /tokens`, and the bound on people's own.

use pult_api::resource::{Phase, VerifiedState};
use pult_api::secret::{Sha256, random_id};
use pult_api::time::Time;
use pult_store::{Address, Reader};
use secrecy::SecretString;

use super::{Token, TokenPrivate, TokenSpec};
use crate::access::key::KnownSecret;
use crate::auth::{Audience, Caller, Credential, Role, Subject, SubjectType};
use crate::error::{Error, Result};
use crate::model::{Claim, Kind as _, Started, Typed, Writer, blank, fetch, programs, typed, untyped};
use crate::plane::Plane;

const MOST_OWN: usize = 100;
const FIRST_ADMIN: &str = "admin";
const FIRST_REPLICA: &str = "replica";
/// Outlives the first token, so that a restart does not bring a deleted one back from its file.
const SEEDED: &str = "admin_seeded";

impl Token {
    /// The control plane takes it at once. One that comes of a token is that token's child, and ends with it.
    pub async fn open_session(
        writer: &mut Writer,
        caller: &Caller,
        secret: &SecretString,
        end: Time,
    ) -> Result<()> {
        let parent = caller.token_id().map(|id| Address::new(Self::ABOUT.collection, "", id));
        let spec = TokenSpec {
            groups: caller.groups.clone(),
            namespace: caller.namespace.clone(),
            expires_at: Some(end),
            ..TokenSpec::new(caller.role, caller.subject.parse().map_err(Error::internal)?)
        };
        let address = Address::new(Self::ABOUT.collection, "", &random_id("session"));
        let private = TokenPrivate {
            secret: Some(KnownSecret::of(secret)),
            is_own: true,
            origin: Some(caller.origin),
            ..TokenPrivate::default()
        };
        let token = Typed::<Self> {
            phase: Phase::Ready,
            parent,
            private,
            ..blank::<_, _, TokenPrivate>(address, spec)
        };
        writer
            .start("sign_in", (None, &untyped::<Self>(&token)?), &programs::confirm_only(), (), false)
            .await
            .map(drop)
    }

    /// For a session, the token or the sign-in that opened it. Any other credential stands for itself.
    pub async fn behind_session(reader: &mut Reader, mut credential: Credential) -> Result<Credential> {
        while let Credential::Token { id, .. } = &credential {
            let token = fetch::<Self>(reader, &Address::new(Self::ABOUT.collection, "", id)).await?;
            credential = match (token.private.origin, token.parent) {
                (None, _) => break,
                (Some(_), None) => Credential::SignIn,
                (Some(_), Some(parent)) => {
                    let secret = fetch::<Self>(reader, &parent).await?.private.secret;
                    let secret = secret.ok_or_else(|| Error::internal("a token has no secret"))?;
                    Credential::Token { id: parent.id, hash: secret.hash }
                }
            };
        }
        Ok(credential)
    }

    pub async fn was_seeded(plane: &Plane) -> Result<bool> {
        Ok(plane.store.read().await?.setting(SEEDED).await?.is_some())
    }

    pub async fn seed_admin(plane: &std::sync::Arc<Plane>, secret: &SecretString) -> Result<()> {
        let mut writer = Writer::for_system(plane).await?;
        Self::add_admin(&mut writer, secret).await?;
        Ok(writer.tx.commit().await?)
    }

    /// Once for each secret, so that no restart brings back a token that was revoked or deleted.
    pub async fn seed_given(plane: &std::sync::Arc<Plane>, role: Role, secret: &SecretString) -> Result<()> {
        let hash = Sha256::of_secret(secret);
        let (mut writer, mark) = (Writer::for_system(plane).await?, format!("token_seeded:{hash}"));
        if writer.tx.setting(&mark).await?.is_some() {
            return Ok(());
        }
        writer.tx.put_setting(&mark, b"").await?;
        if writer.tx.claimant(&Claim::of_secret::<Self>(hash).value).await?.is_none() {
            match role {
                Role::Admin => Self::add_admin(&mut writer, secret).await?,
                _ => Self::add(&mut writer, FIRST_REPLICA, role, secret).await?,
            };
        }
        Ok(writer.tx.commit().await?)
    }

    pub async fn add_admin(writer: &mut Writer, secret: &SecretString) -> Result<Started> {
        writer.tx.put_setting(SEEDED, b"").await?;
        Self::add(writer, FIRST_ADMIN, Role::Admin, secret).await
    }

    async fn add(writer: &mut Writer, name: &str, role: Role, secret: &SecretString) -> Result<Started> {
        let mut address = Address::new(Self::ABOUT.collection, "", name);
        if writer.tx.get(&address).await?.is_some() {
            address.id = random_id(name);
        }
        let subject = Subject { category: SubjectType::Service, id: name.into() };
        let mut token: Typed<Self> = blank(address, TokenSpec::new(role, subject));
        Self::accept_secret(&mut token, secret, &writer.plane.vault)?;
        writer.create_ready(untyped::<Self>(&token)?).await
    }
}

/// Bounds what a user can add to the snapshot and to the list of tokens. Sessions are counted apart,
/// and the oldest gives way, since a browser that has lost its cookie cannot end its own.
pub async fn make_room(writer: &mut Writer, new: &Typed<Token>) -> Result<()> {
    let subject = new.spec.subject.as_ref().map(ToString::to_string).unwrap_or_default();
    let (theirs, is_session) =
        (Audience::Of(subject).filter(Token::ABOUT.collection), new.private.origin.is_some());
    let mut alike = Vec::new();
    for record in writer.tx.list(&theirs, None, usize::MAX).await? {
        let token = typed::<Token>(&record)?;
        // A token that is bound to a namespace must not crowd out its subject's others.
        if !token.private.is_own || token.spec.namespace != new.spec.namespace {
            continue;
        }
        if token.verified_state == Some(VerifiedState::Disabled)
            && writer.tx.children(&token.address).await?.is_empty()
        {
            writer.tx.remove(&token.address).await?;
        } else if Token::is_user(&token) && token.private.origin.is_some() == is_session {
            alike.push(record);
        }
    }
    match alike.iter().min_by_key(|record| record.created_at) {
        Some(oldest) if alike.len() > MOST_OWN && is_session => {
            Token::start_revocation(writer, oldest).await.map(drop)
        }
        Some(_) if alike.len() > MOST_OWN => {
            let detail = format!("you have {MOST_OWN} working tokens of your own; revoke one first");
            Err(Error::conflict("token_limit_reached", detail))
        }
        _ => Ok(()),
    }
}
