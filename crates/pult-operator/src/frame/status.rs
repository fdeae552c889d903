//! Conditions, as `kubectl wait`, Flux and Argo CD read them.

use pult_kube::condition_in;
use serde_json::{Value, json};

use super::verdict::{Outlook, Verdict};

const LONGEST_MESSAGE: usize = 2000;

/// With the same verdict on the same generation, it changes nothing.
pub(super) fn conclude(status: &mut Value, generation: &Value, verdict: &Verdict, now: &str) {
    let (reason, message, outlook) = match verdict {
        Ok(ready) => (ready.reason, &ready.message, None),
        Err(trouble) => (trouble.reason, &trouble.message, Some(trouble.outlook)),
    };
    let message = &message[..message.floor_char_boundary(LONGEST_MESSAGE)];
    let make = |name: &str, holds: bool| {
        let (before, value) = (condition_in(status, name), if holds { "True" } else { "False" });
        let since = before["lastTransitionTime"].as_str().filter(|_| before["status"] == value);
        json!({
            "type": name, "status": value, "reason": reason, "message": message,
            "observedGeneration": generation, "lastTransitionTime": since.unwrap_or(now),
        })
    };
    let mut conditions = vec![make("Ready", outlook.is_none())];
    conditions
        .extend(outlook.map(|it| make(if it == Outlook::Stalled { "Stalled" } else { "Reconciling" }, true)));
    status["conditions"] = conditions.into();
    status["observedGeneration"] = generation.clone();
}

/// The API server stores no nulls, so a status that had any would never equal the stored one.
pub(super) fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame::{NotReady, Ready};

    #[test]
    fn a_condition_changes_only_with_its_cause() {
        let mut status = json!({});
        conclude(&mut status, &json!(1), &Err(NotReady::waiting("Starting", "a")), "t1");
        let first = status.clone();
        conclude(&mut status, &json!(1), &Err(NotReady::waiting("Starting", "a")), "t2");
        assert_eq!(status, first);

        conclude(&mut status, &json!(2), &Err(NotReady::stalled("Invalid", "é".repeat(2000))), "t3");
        assert_eq!(condition_in(&status, "Ready")["lastTransitionTime"], "t1");
        assert_eq!(condition_in(&status, "Stalled")["observedGeneration"], 2);
        assert!(condition_in(&status, "Reconciling").is_null());

        conclude(&mut status, &json!(2), &Ok(Ready::new("Serving", "")), "t4");
        assert_eq!(condition_in(&status, "Ready")["lastTransitionTime"], "t4");
        assert_eq!(status["conditions"].as_array().unwrap().len(), 1);
    }
}
