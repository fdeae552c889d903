//! What a gateway reports as failing.

use std::time::{Duration, Instant};

use pult_api::snapshot::Adapter::Openai;
use pult_api::snapshot::{Entry, ReplicaRole, Table};
use pult_replica::testing::Rig;

use super::mock::{Mock, first_line, reply};
use super::*;
use crate::Directory;

const CHAT: &str = "/chat/completions";

/// Those of the provider and of the model.
fn troubles(offers: &Offers) -> (Option<Failure>, Option<Failure>) {
    let (model, now) = (&offers.models["m"].model, Instant::now());
    (model.provider.health.trouble(now), model.health.trouble(now))
}

async fn calls(offers: &Offers, mock: &Mock, path: &str, statuses: &[u16]) {
    for status in statuses.iter().copied() {
        mock.answer(move |_| reply(status, "{}"));
        _ = ask(offers, "m", path).await;
    }
}

#[tokio::test]
async fn a_run_of_failures_shows_where_it_belongs_and_a_success_clears_it() {
    let mock = Mock::start();
    let offers = only(provider(Openai, &mock.url("http")), &Settings::default());
    for (status, expected) in [
        (401, (Some(Failure::RefusedCredential), None)),
        (403, (Some(Failure::Forbidden), None)),
        (404, (None, Some(Failure::NoSuchModel))),
        (503, (None, Some(Failure::Status(503)))),
        (504, (None, Some(Failure::TimedOut))),
        (400, (None, None)),
        (409, (None, None)),
        (429, (None, None)),
    ] {
        calls(&offers, &mock, CHAT, &[status, 200, status, 200, status]).await;
        assert_eq!(troubles(&offers), (None, None), "{status}");
        calls(&offers, &mock, CHAT, &[status, status]).await;
        assert_eq!(troubles(&offers), expected, "{status}");
        calls(&offers, &mock, CHAT, &[200]).await;
        assert_eq!(troubles(&offers), (None, None), "{status}");
    }
    // A model that chats is not at fault for having no embeddings.
    calls(&offers, &mock, "/embeddings", &[404, 404, 404, 501, 501, 501]).await;
    assert_eq!(troubles(&offers), (None, None));
}

#[tokio::test]
async fn a_list_that_is_open_to_all_vouches_for_a_credential_only_once() {
    let mock = Mock::start();
    let offers = only(provider(Openai, &mock.url("http")), &Settings::default());
    let refused = Some(Failure::RefusedCredential);
    for (list_status, expected) in [(401, refused), (404, refused), (200, None), (200, refused)] {
        calls(&offers, &mock, CHAT, &[401, 401]).await;
        mock.answer(move |_| reply(list_status, "{}"));
        Arc::clone(&offers.providers["m"]).run_probe().await;
        assert_eq!(troubles(&offers).0, expected, "{list_status}");
    }
}

#[tokio::test]
async fn any_answer_to_a_probe_shows_that_the_provider_can_be_reached() {
    for status in [200, 403, 404] {
        let mock = Mock::closed();
        let offers = only(provider(Openai, &mock.url("http")), &Settings::default());
        calls(&offers, &mock, CHAT, &[status, status]).await;
        Arc::clone(&offers.providers["m"]).run_probe().await;
        assert!(matches!(troubles(&offers), (Some(Failure::Unreachable(_)), None)));
        mock.listen(None);
        Arc::clone(&offers.providers["m"]).run_probe().await;
        assert_eq!(troubles(&offers), (None, None), "{status}");
    }
}

#[tokio::test]
async fn the_replica_probes_only_a_provider_in_trouble_until_it_is_back() {
    let (down, fine) = (Mock::closed(), Mock::start());
    let rig = Rig::start(ReplicaRole::Gateway, |script| {
        for (id, mock) in [("down", &down), ("fine", &fine)] {
            script.set(Table::Provider, id, Some(Entry::Provider(provider(Openai, &mock.url("http")))), None);
            script.set(Table::Model, id, Some(Entry::Model(model(id))), None);
        }
    })
    .await;
    let directory = Directory::new(&rig.replica, &Settings::default()).unwrap();
    let offers = Arc::clone(&directory.offers(rig.replica.view().unwrap().catalog()));
    for _ in 0..2 {
        ask(&offers, "down", CHAT).await.unwrap_err();
    }
    let [trouble] = directory.troubles().try_into().unwrap();
    assert_eq!((trouble.id.table, trouble.id.id.as_str()), (Table::Provider, "down"));
    assert_eq!(trouble.reason, "cannot be reached (connection refused)");

    down.listen(None);
    let deadline = Instant::now() + Duration::from_secs(20);
    while !directory.troubles().is_empty() {
        assert!(Instant::now() < deadline, "the trouble never cleared");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    assert_eq!(down.take_requests().iter().map(|it| first_line(it)).collect::<Vec<_>>(), ["GET /v1/models"]);
    assert_eq!(*fine.connections.lock(), 0);
}
