//! Reading a rendered manifest as Kubernetes does.

use serde_json::Value;

use crate::Error;

pub fn objects(manifest: &str) -> Result<Vec<Value>, Error> {
    let options = serde_saphyr::options! {
        // Kubernetes reads YAML 1.1, where a file's mode is written 0644.
        legacy_octal_numbers: true,
        strict_indentation: false,
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
        // helm has read it already, and CRDs are larger than any default allows.
        budget: None,
    };
    // The parser's own words would quote the manifest, which may hold a secret.
    let unreadable = |_| Error::Malformed("pult cannot read the manifest that helm rendered".into());
    let documents: Vec<Value> =
        serde_saphyr::from_str_multiple_with_options(manifest, options).map_err(unreadable)?;
    let mut objects = Vec::new();
    for document in documents {
        let is_list = document["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
        match document["items"].as_array() {
            Some(items) if is_list => objects.extend(items.iter().cloned()),
            _ => objects.push(document),
        }
    }
    objects.retain(|object| object["metadata"]["name"].is_string());
    Ok(objects)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn empty_documents_lists_and_old_spellings_are_read() {
        let manifest = "---\n# Source: empty.yaml\n---\nkind: A\nmetadata: {name: a}\nmode: 0644\nflag: yes\ntext: 'yes'\n\
                        ---\nkind: List\nitems:\n- {kind: B, metadata: {name: b}, twice: 1, twice: 2}\n";
        let a = json!({"kind": "A", "metadata": {"name": "a"}, "mode": 420, "flag": true, "text": "yes"});
        assert_eq!(
            objects(manifest).unwrap(),
            [a, json!({"kind": "B", "metadata": {"name": "b"}, "twice": 2})]
        );
        assert!(objects("").unwrap().is_empty());
    }
}
