//! Exact decimal amounts.

use std::borrow::Cow;
use std::fmt::{self, Write as _};
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_json::value::RawValue;

const DECIMALS: usize = 12;
const MILLION: u128 = 1_000_000;
const ONE: u128 = MILLION * MILLION;

/// A sum of money in trillionths, so that one token at a six-decimal price is a whole number.
/// It is written as a JSON number with exactly its digits, and read from a number or a string.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Amount(u128);

#[derive(Debug, thiserror::Error)]
#[error("expected a plain decimal amount of zero or more, such as 0.15")]
pub struct InvalidAmount;

impl Amount {
    pub const fn from_trillionths(trillionths: u128) -> Self {
        Self(trillionths)
    }

    pub const fn trillionths(self) -> u128 {
        self.0
    }

    pub const fn saturating_add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    /// Whether this can be a price for a million tokens without any cost being rounded.
    pub const fn is_exact_price(self) -> bool {
        self.0.is_multiple_of(MILLION)
    }

    const fn for_tokens(self, tokens: u64) -> Self {
        Self((self.0 / MILLION).saturating_mul(tokens as u128))
    }
}

impl FromStr for Amount {
    type Err = InvalidAmount;

    fn from_str(text: &str) -> Result<Self, InvalidAmount> {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let fraction = fraction.trim_end_matches('0');
        if whole.is_empty() || fraction.len() > DECIMALS {
            return Err(InvalidAmount);
        }
        format!("{whole}{fraction:0<DECIMALS$}").parse().map(Self).map_err(|_| InvalidAmount)
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A gateway writes one for each row of usage, and a string that grows is allocated twice.
        let mut digits = String::with_capacity(40);
        write!(digits, "{}.{:0DECIMALS$}", self.0 / ONE, (self.0 % ONE) as u64)?;
        formatter.pad(digits.trim_end_matches('0').trim_end_matches('.'))
    }
}

impl Serialize for Amount {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        RawValue::from_string(self.to_string()).map_err(ser::Error::custom)?.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => text,
            // Display of a float gives the shortest digits that read back, without an exponent.
            other => other.as_f64().map(|number| number.to_string()).unwrap_or_default(),
        };
        text.parse().map_err(de::Error::custom)
    }
}

impl JsonSchema for Amount {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Amount".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "number", "minimum": 0})
    }
}

/// For between pult's own processes. A reader may take a JSON number for a float, and lose digits.
pub mod as_text {
    use serde::{Deserialize as _, Deserializer, Serializer};

    use super::Amount;

    pub fn serialize<S: Serializer>(amount: &Amount, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(amount)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Amount, D::Error> {
        Amount::deserialize(deserializer)
    }
}

/// What a million tokens cost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Price {
    #[serde(default)]
    pub input: Amount,
    #[serde(default)]
    pub output: Amount,
    /// For input that the provider read from its cache. Left out, it costs the same as other input.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cached_input: Option<Amount>,
    /// For input that the provider wrote to its cache. Left out, it costs the same as other input.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_write_input: Option<Amount>,
}

impl Price {
    /// `cached` and `written` are the parts of `input` that came from the provider's cache and went into it.
    pub fn cost(&self, input: u64, cached: u64, written: u64, output: u64) -> Amount {
        let cached = cached.min(input);
        let written = written.min(input - cached);
        (self.input.for_tokens(input - cached - written))
            .saturating_add(self.cache_write_input.unwrap_or(self.input).for_tokens(written))
            .saturating_add(self.cached_input.unwrap_or(self.input).for_tokens(cached))
            .saturating_add(self.output.for_tokens(output))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn cost_is_exact() {
        let price: Price =
            serde_json::from_str(r#"{"input": 0.1, "output": "0.2", "cachedInput": 3.75e-2}"#).unwrap();
        assert_eq!(serde_json::to_string(&price.cost(3, 1, 1, 1)).unwrap(), "0.0000004375");
        let price = Price { cache_write_input: Some(price.output), ..price };
        assert_eq!(serde_json::to_string(&price.cost(3, 1, 1, 1)).unwrap(), "0.0000005375");
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["-1", "true", r#""""#, r#""1.2.3""#, "1e-13", r#""1.-5""#] {
            assert!(serde_json::from_str::<Amount>(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn text_reads_back(trillionths: u128) {
            prop_assert_eq!(Amount(trillionths).to_string().parse::<Amount>().unwrap(), Amount(trillionths));
        }
    }
}
