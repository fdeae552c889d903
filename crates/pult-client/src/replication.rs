//! The calls that a replica makes.

use std::time::Duration;

use pult_api::API_ROOT;
use pult_api::replica::{LeaveRequest, SyncRequest, SyncResponse};
use pult_api::restore::{BaselinePage, BaselineRequest, Report};
use reqwest::{Method, RequestBuilder};
use serde::Serialize;

use crate::{Client, Error};

const TIMEOUT: Duration = Duration::from_secs(10);
/// Withdrawals wait for as long as a replica listens to a frozen server.
const TIMEOUT_WITH_A_SPARE: Duration = Duration::from_secs(4);

impl Client {
    pub async fn sync(&self, request: &SyncRequest) -> Result<SyncResponse, Error> {
        let timeout = if self.has_spare() { TIMEOUT_WITH_A_SPARE } else { TIMEOUT };
        self.or_move_on(self.call(self.replication("sync", request), timeout)).await
    }

    pub async fn baseline(&self, request: &BaselineRequest) -> Result<BaselinePage, Error> {
        self.call(self.replication("baseline", request), TIMEOUT).await
    }

    pub async fn report(&self, report: &Report) -> Result<(), Error> {
        self.send(self.replication("report", report).timeout(TIMEOUT)).await.map(drop)
    }

    /// `batch` is a [`pult_api::usage::UsageBatch`] as JSON.
    pub async fn report_usage(&self, batch: Vec<u8>) -> Result<(), Error> {
        let request = self.request(Method::POST, &format!("{API_ROOT}/replication/usage"));
        self.send(request.header("content-type", "application/json").body(batch).timeout(TIMEOUT))
            .await
            .map(drop)
    }

    pub async fn leave(&self, request: &LeaveRequest) -> Result<(), Error> {
        self.send(self.replication("leave", request).timeout(TIMEOUT)).await.map(drop)
    }

    fn replication(&self, call: &str, body: &impl Serialize) -> RequestBuilder {
        self.request(Method::POST, &format!("{API_ROOT}/replication/{call}")).json(body)
    }
}
