//! The calls that a replica makes.

use std::time::Duration;

use pult_api::API_ROOT;
use pult_api::replica::{LeaveRequest, SyncRequest, SyncResponse};
use pult_api::usage::UsageBatch;
use reqwest::{Method, RequestBuilder};
use serde::Serialize;

use crate::{Client, Error};

const TIMEOUT: Duration = Duration::from_secs(10);

impl Client {
    pub async fn sync(&self, request: &SyncRequest) -> Result<SyncResponse, Error> {
        self.call(self.replication("sync", request), TIMEOUT).await
    }

    pub async fn report_usage(&self, batch: &UsageBatch) -> Result<(), Error> {
        self.send(self.replication("usage", batch).timeout(TIMEOUT)).await.map(drop)
    }

    pub async fn leave(&self, request: &LeaveRequest) -> Result<(), Error> {
        self.send(self.replication("leave", request).timeout(TIMEOUT)).await.map(drop)
    }

    fn replication(&self, call: &str, body: &impl Serialize) -> RequestBuilder {
        self.request(Method::POST, &format!("{API_ROOT}/replication/{call}")).json(body)
    }
}
