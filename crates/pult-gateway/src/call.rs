//! One call to a model: read it, admit it, and try targets until one answers.

use std::hash::BuildHasher as _;
use std::sync::Arc;

use hyper::body::Incoming;
use pult_api::secret::Sha256;
use pult_api::snapshot::Adapter;
use pult_api::usage::Counts;
use pult_replica::{Admitted, Subject, Ticket};
use pult_upstream::{Attempt, Attempts, Offer};
use smallvec::SmallVec;

use crate::exchange::Exchange;
use crate::fault::Fault;
use crate::headers::RequestId;
use crate::operation::Operation;
use crate::outgoing::Outgoing;
use crate::request::Request;
use crate::route::CallHead;
use crate::tab::Tab;
use crate::{Gateway, Reply};

struct Admission {
    admitted: Admitted,
    offer: Arc<Offer>,
    /// The same for all calls of a key, since one key's failures must not shut a target for others.
    caller: u64,
}

impl Gateway {
    pub(crate) async fn call(
        &self,
        head: &CallHead,
        secret: Option<Sha256>,
        body: Incoming,
        id: &RequestId,
    ) -> Result<Reply, Fault> {
        let ticket = id.ticket(head.operation);
        let note = |fault: &Fault| self.note_refusal(secret, ticket, fault);
        let body = self.uploads.read(body, secret).await.inspect_err(note)?;
        let content_type = head.content_type.as_ref().and_then(|value| value.to_str().ok());
        let request = match content_type.filter(|kind| kind.to_lowercase().starts_with("multipart/")) {
            Some(kind) => Box::pin(Request::read_form(head.operation, body, kind)).await,
            None => Request::scan(head.operation, &body, self.settings.max_json_depth),
        };
        let request = request.inspect_err(note)?;
        let Admission { admitted, offer, caller } = self.admit(secret, &request, ticket)?;
        let (mut permit, offer) = match admitted {
            Admitted::Now(permit) => (permit, Ok(offer)),
            Admitted::Later(waiting) => (waiting.await?, self.offer_after_wait(secret, &request, &offer)),
        };
        let first = offer.and_then(|offer| Ok((first_attempt(&offer, caller, &request)?, offer)));
        let ((mut attempts, attempt, mut outgoing), offer) = match first {
            Ok(first) => first,
            Err(fault) => {
                permit.settle(Counts { errors: 1, ..Counts::default() }, fault.ending(None));
                return Err(fault.with_standing(*permit.standing()));
            }
        };

        let mut tab = Tab::open(permit, offer, attempt, head.arrival, &request, id);
        loop {
            let may_retry = attempts.has_more();
            let exchange = Exchange { head, request: &request, outgoing: &outgoing, id, may_retry };
            let fault = match exchange.run(&mut tab).await {
                Ok(served) => return Ok(served.into_reply(tab)),
                Err(fault) => fault,
            };
            tab.blame(&fault);
            // A provider that has reported usage has done the work, and another would bill it again.
            if fault.failure().is_some()
                && !tab.has_report()
                && let Some((attempt, next)) = Box::pin(self.next_try(&mut attempts, secret, &request)).await
            {
                tab.retry(attempt);
                outgoing = next;
                continue;
            }
            let standing = tab.settle_with(&fault);
            return Err(fault.with_standing(standing));
        }
    }

    /// The key, the model or one of its targets may have been withdrawn while the call waited.
    fn offer_after_wait(
        &self,
        secret: Option<Sha256>,
        request: &Request<'_>,
        admitted: &Offer,
    ) -> Result<Arc<Offer>, Fault> {
        let offer = self.granted_offer(secret, request)?.filter(|offer| offer.id == admitted.id);
        offer.ok_or_else(|| Fault::model_not_found(&request.model))
    }

    /// The try before may have taken minutes, so nothing goes to a target that has been withdrawn since.
    async fn next_try(
        &self,
        attempts: &mut Attempts,
        secret: Option<Sha256>,
        request: &Request<'_>,
    ) -> Option<(Attempt, Outgoing)> {
        loop {
            let (attempt, outgoing) = next_that_fits(attempts, request).ok()?;
            attempt.pause().await;
            let offer = self.granted_offer(secret, request).ok()?;
            if offer.is_some_and(|offer| offer.targets().any(|current| current.is_same_as(&attempt))) {
                return Some((attempt, outgoing));
            }
            attempts.pass_over(attempt);
        }
    }

    /// What the key has under the request's model name now.
    fn granted_offer(
        &self,
        secret: Option<Sha256>,
        request: &Request<'_>,
    ) -> Result<Option<Arc<Offer>>, Fault> {
        self.with_key(secret, |view, _, key| {
            let offers = self.directory.offers(view.catalog());
            Ok(offers.named(&request.model).filter(|offer| key.has_model(&offer.id)).cloned())
        })
    }

    /// For a request that was refused before its model was known.
    fn note_refusal(&self, secret: Option<Sha256>, ticket: Ticket, fault: &Fault) {
        let _ = self.with_key(secret, |view, credential, _| {
            view.note_refusal(credential, Subject::Model(Arc::default()), ticket, fault.ending(None));
            Ok(())
        });
    }

    /// Checks the key again, since it may have been withdrawn while the body was arriving.
    fn admit(
        &self,
        secret: Option<Sha256>,
        request: &Request<'_>,
        ticket: Ticket,
    ) -> Result<Admission, Fault> {
        self.with_key(secret, |view, credential, key| {
            let offers = self.directory.offers(view.catalog());
            let named = offers.named(&request.model);
            let granted = named.filter(|offer| key.has_model(&offer.id));
            let Some((offer, tier)) = granted.zip(view.catalog().tiers.get(key.tier_id())) else {
                // A name that no model has is the caller's own text, which is never recorded.
                let subject = Subject::Model(named.map(|offer| Arc::clone(&offer.id)).unwrap_or_default());
                let fault = Fault::model_not_found(&request.model);
                view.note_refusal(credential, subject, ticket, fault.ending(None));
                return Err(fault);
            };
            let admitted = if request.operation == Operation::TokenCount {
                view.admit(credential, tier, 0, None, ticket)?
            } else {
                let subject = Subject::Model(Arc::clone(&offer.id));
                view.admit(credential, tier, request.tokens_to_reserve(), Some(subject), ticket)?
            };
            // Only a route needs it, and among a million keys reading an id is a cache miss.
            let hash = || foldhash::fast::FixedState::default().hash_one(credential.id());
            let caller = if offer.is_route() { hash() } else { 0 };
            Ok(Admission { admitted, offer: Arc::clone(offer), caller })
        })
    }
}

fn first_attempt(
    offer: &Arc<Offer>,
    caller: u64,
    request: &Request<'_>,
) -> Result<(Attempts, Attempt, Outgoing), Fault> {
    let mut attempts = offer.attempts(caller)?;
    match next_that_fits(&mut attempts, request) {
        Ok((attempt, outgoing)) => Ok((attempts, attempt, outgoing)),
        Err(unfit) => {
            // The request is not at fault if a target that could take it is only cooling down.
            let could_fit =
                offer.targets().filter(|target| unfit.iter().all(|(it, _)| *it != target.adapter));
            let mut could_fit: Vec<_> = could_fit.collect();
            could_fit.dedup_by_key(|target| target.adapter);
            let fits_later = could_fit.iter().any(|target| Outgoing::prepare(request, target).is_ok());
            match unfit.into_iter().next() {
                Some((_, fault)) if !fits_later => Err(fault),
                _ => Err(attempts.cooling().into()),
            }
        }
    }
}

type Unfit = SmallVec<[(Adapter, Fault); 2]>;

/// Passes over targets whose protocol cannot say this request. With none left, it gives their reasons.
fn next_that_fits(attempts: &mut Attempts, request: &Request<'_>) -> Result<(Attempt, Outgoing), Unfit> {
    let mut unfit = Unfit::new();
    while let Some(attempt) = attempts.next() {
        if unfit.iter().all(|(adapter, _)| *adapter != attempt.adapter) {
            match Outgoing::prepare(request, &attempt) {
                Ok(outgoing) => return Ok((attempt, outgoing)),
                Err(fault) => unfit.push((attempt.adapter, fault)),
            }
        }
        attempts.pass_over(attempt);
    }
    Err(unfit)
}
