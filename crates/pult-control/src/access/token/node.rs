//! Nodes' tokens. A node never sends its token: it proves a key that follows from it.

use pult_api::resource::Phase;
use pult_node::link::{Identity, PublicKey, Signature};
use pult_store::{Address, Reader};
use secrecy::SecretString;
use serde::{Deserialize, Serialize};

use super::{Token, TokenSpec};
use crate::auth::{Role, Subject, SubjectType};
use crate::error::{Error, Findings, Result};
use crate::fleet::machines::Machine;
use crate::fleet::mesh::control_plane_identity;
use crate::model::{Claim, Kind as _, Typed, Writer, blank, find, typed, untyped};
use crate::vault::Vault;

/// Both are public: whoever reads them can act neither as the node nor as the control plane.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct NodeKey {
    key: PublicKey,
    endorsement: Signature,
}

/// A node's token that works now.
pub struct NodeToken {
    pub address: Address,
    pub machine: String,
    pub endorsement: Signature,
}

impl NodeKey {
    pub(super) fn of(secret: &SecretString, vault: &Vault) -> Result<Self> {
        let node = Identity::of(secret).map_err(Error::internal)?;
        Ok(Self { key: node.public(), endorsement: node.endorse(control_plane_identity(vault)?.public()) })
    }

    pub(super) fn claim(&self) -> Claim {
        claim_of(self.key)
    }
}

fn claim_of(key: PublicKey) -> Claim {
    Claim::new("secret", "node-key", key)
}

impl Token {
    pub async fn by_node_key(reader: &mut Reader, key: PublicKey) -> Result<Option<NodeToken>> {
        let token = reader.claimant(&claim_of(key).value).await?;
        Ok(token.as_ref().map(typed::<Self>).transpose()?.and_then(working))
    }

    /// The machine of a node's token, for as long as the token works.
    pub async fn of_node(reader: &mut Reader, address: &Address) -> Result<Option<String>> {
        Ok(find::<Self>(reader, address).await?.and_then(working).map(|token| token.machine))
    }

    /// It works at once. Nothing happens if a token has this id already.
    pub async fn issue_to_node(
        writer: &mut Writer,
        id: &str,
        machine: &str,
        secret: &SecretString,
    ) -> Result<()> {
        let address = Address::new(Self::ABOUT.collection, "", id);
        if writer.tx.get(&address).await?.is_some() {
            return Ok(());
        }
        let subject = Subject { category: SubjectType::Service, id: id.into() };
        let spec = TokenSpec { machine_id: Some(machine.into()), ..TokenSpec::new(Role::Node, subject) };
        let mut token: Typed<Self> = blank(address, spec);
        token.parent = Some(machine_address(machine));
        Self::accept_secret(&mut token, secret, &writer.plane.vault)?;
        writer.create_ready(untyped::<Self>(&token)?).await.map(drop)
    }
}

fn working(token: Typed<Token>) -> Option<NodeToken> {
    let token = Some(token).filter(|token| token.phase == Phase::Ready && Token::is_user(token))?;
    let endorsement = token.private.node?.endorsement;
    Some(NodeToken { address: token.address, machine: token.spec.machine_id?, endorsement })
}

fn machine_address(id: &str) -> Address {
    Address::new(Machine::ABOUT.collection, "", id)
}

/// Makes a node's token its machine's child, so that it is deleted with it.
pub(super) fn bind_to_machine(token: &mut Typed<Token>, findings: &mut Findings) {
    let spec = &token.spec;
    match (spec.role, spec.machine_id.as_deref().map(machine_address)) {
        (Role::Node, Some(machine)) => {
            findings.require(spec.namespace.is_none(), "namespace", "a machine belongs to no namespace");
            findings.require(spec.groups.is_empty(), "groups", "a node is a member of none");
            let parent = token.parent.get_or_insert_with(|| machine.clone());
            findings.require(*parent == machine, "parent", "a node's token has its machine as its parent");
        }
        (Role::Node, None) => findings.add("machineId", "a node's token needs its machine"),
        (_, Some(_)) => findings.add("machineId", "only a token with the role node has one"),
        (_, None) => {}
    }
}
