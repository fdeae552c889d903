//! One call to a model: read, admit, forward, answer.

use std::sync::Arc;

use hyper::body::Incoming;
use pult_api::secret::Sha256;
use pult_replica::Subject;
use tokio::time::timeout;

use crate::fault::Fault;
use crate::headers::RequestId;
use crate::openai::{self, Operation, Relay, Request};
use crate::tab::{Ending, Tab};
use crate::targets::{Backend, Target};
use crate::upstream::{Answer, AnswerBody, Failure};
use crate::{Gateway, Reply, body, echo};

/// A plain answer is held in memory. A full batch of large embeddings takes about half of this.
const MAX_ANSWER_BYTES: usize = 256 << 20;
const MAX_ERROR_BYTES: usize = 1 << 20;

enum Served {
    Whole(Vec<u8>),
    Stream(AnswerBody),
}

impl Gateway {
    pub(crate) async fn call(
        &self,
        operation: Operation,
        secret: Option<Sha256>,
        body: Incoming,
        id: &RequestId,
    ) -> Result<Reply, Fault> {
        let body = body::read(body, self.settings.max_body_bytes).await?;
        let request = Request::scan(operation, &body, self.settings.max_json_depth)?;
        let mut tab = self.admit(secret, &request)?;

        let patience = self.settings.upstream_timeout;
        let served = match timeout(patience, forward(&request, &mut tab, id)).await {
            Ok(served) => served,
            Err(_) => Err(tab.target().provider.blame(Failure::TimedOut)),
        };
        match served {
            Ok(Served::Whole(answer)) => Ok(Reply::ok(answer, Some(tab.settle(Ending::Served)))),
            Ok(Served::Stream(events)) => {
                let standing = tab.standing();
                Ok(Reply::ok(Relay::new(events, tab, &request, patience), Some(standing)))
            }
            Err(fault) => Err(fault.with_standing(tab.settle(Ending::Refused))),
        }
    }

    /// Checks the key again, since it may have been withdrawn while the body was arriving.
    fn admit(&self, secret: Option<Sha256>, request: &Request<'_>) -> Result<Tab, Fault> {
        self.with_key(secret, |view, caller, key| {
            let targets = self.directory.targets(view.catalog());
            let target = targets.named(&request.model).filter(|target| key.has_model(&target.model_id));
            let (target, tier) = target
                .zip(view.catalog().tiers.get(key.tier_id()))
                .ok_or_else(|| Fault::model_not_found(&request.model))?;
            let subject = Subject::Model(Arc::clone(&target.model_id));
            let permit = view.admit(caller, tier, request.tokens_to_reserve(), Some(subject))?;
            Ok(Tab::new(permit, Arc::clone(target), request.input_tokens))
        })
    }
}

async fn forward(request: &Request<'_>, tab: &mut Tab, id: &RequestId) -> Result<Served, Fault> {
    let answer = ask(tab.target(), request, id).await?;
    if !answer.status.is_success() {
        let provider = &tab.target().provider;
        let error = answer.body.read_to_end(MAX_ERROR_BYTES).await.unwrap_or_default();
        return Err(openai::refusal(provider, answer.status, answer.retry_after, &error));
    }
    if answer.streams.unwrap_or(request.stream) {
        return Ok(Served::Stream(answer.body));
    }
    let whole = answer.body.read_to_end(MAX_ANSWER_BYTES).await;
    let whole = whole.map_err(|failure| tab.target().provider.blame(failure))?;
    openai::pass_on(whole, tab).map(Served::Whole)
}

async fn ask(target: &Target, request: &Request<'_>, id: &RequestId) -> Result<Answer, Fault> {
    match &target.provider.backend {
        Backend::Http(endpoint) => endpoint
            .post(request.operation.path(), id, &request.for_upstream(&target.upstream_model_json))
            .await
            .map_err(|failure| target.provider.blame(failure)),
        Backend::Echo => echo::answer(request, id),
        Backend::Unusable => Err(target.provider.blame(Failure::Misconfigured)),
    }
}
