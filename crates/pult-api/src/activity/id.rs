use std::cell::Cell;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::time::Time;

const PREFIX: &str = "req-";
const TIME_BYTES: usize = 6;

/// Names a request. It starts with the time of arrival, so ids sort by that, and a request is found
/// by its id without an index of ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RequestId([u8; 16]);

#[derive(Debug, thiserror::Error)]
#[error("expected an x-request-id: req- and 32 hexadecimal digits")]
pub struct InvalidRequestId;

impl RequestId {
    pub fn next() -> Self {
        Self::next_at(Time::now())
    }

    /// Each thread counts on from a random start, which takes no lock and no system call.
    pub fn next_at(arrival: Time) -> Self {
        thread_local!(static LAST: Cell<u128> = Cell::new(u128::from_ne_bytes(crate::secret::random_bytes())));
        LAST.set(LAST.get().wrapping_add(1));
        let mut id = Self::first_at(arrival);
        id.0[TIME_BYTES..].copy_from_slice(&LAST.get().to_be_bytes()[TIME_BYTES..]);
        id
    }

    /// No request that arrives at this time or later has a lower id.
    pub fn first_at(time: Time) -> Self {
        let millis = time.clamp(Time::default(), Time::NEVER).millis().unsigned_abs();
        Self((u128::from(millis) << 80).to_be_bytes())
    }

    pub const fn successor(self) -> Self {
        Self(u128::from_be_bytes(self.0).saturating_add(1).to_be_bytes())
    }

    pub const fn arrival(self) -> Time {
        Time::from_millis((u128::from_be_bytes(self.0) >> 80) as i64)
    }

    pub fn to_ascii(self) -> [u8; 36] {
        let mut text = [0; 36];
        text[..PREFIX.len()].copy_from_slice(PREFIX.as_bytes());
        let _ = hex::encode_to_slice(self.0, &mut text[PREFIX.len()..]);
        text
    }
}

impl fmt::Display for RequestId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(str::from_utf8(&self.to_ascii()).unwrap_or_default())
    }
}

impl FromStr for RequestId {
    type Err = InvalidRequestId;

    fn from_str(text: &str) -> Result<Self, InvalidRequestId> {
        let digits = text.trim().strip_prefix(PREFIX).ok_or(InvalidRequestId)?;
        hex::FromHex::from_hex(digits).map(Self).map_err(|_| InvalidRequestId)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_tells_its_time_and_sorts_by_it() {
        let [at, later] = [1_800_000_000_000, 1_800_000_000_001].map(Time::from_millis);
        let (of_later, id) = (RequestId::next_at(later), RequestId::next_at(at));
        assert!([RequestId::first_at(at), id, RequestId::first_at(later), of_later].is_sorted());
        assert_eq!((id.arrival(), id.to_string().parse::<RequestId>().unwrap()), (at, id));
        assert_ne!(id, RequestId::next_at(at));
        assert!("req-12".parse::<RequestId>().is_err());
    }
}
