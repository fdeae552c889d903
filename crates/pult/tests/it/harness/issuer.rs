use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};

use axum::http::{StatusCode, Uri};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Value, json};

/// An OpenID provider that signs whatever a test asks, and answers grants from a script.
pub struct Issuer {
    pub url: String,
    state: Arc<Mutex<IssuerState>>,
    _runtime: tokio::runtime::Runtime,
}

#[derive(Default)]
pub struct IssuerState {
    pub published: Vec<Value>,
    pub is_down: bool,
    pub key_readings: u64,
    /// The token endpoint's next answers, and the forms that it was sent.
    pub grants: VecDeque<Value>,
    pub forms: Vec<String>,
}

pub struct SigningKey {
    id: String,
    secret: EncodingKey,
}

impl SigningKey {
    pub fn new(id: &str) -> Self {
        Self {
            id: id.into(),
            secret: EncodingKey::from_ec_der(
                &rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap().serialize_der(),
            ),
        }
    }

    pub fn public(&self) -> Value {
        let mut key = json!(Jwk::from_encoding_key(&self.secret, Algorithm::ES256).unwrap());
        key["kid"] = self.id.as_str().into();
        key
    }

    pub fn sign(&self, claims: &Value) -> String {
        let header = Header { kid: Some(self.id.clone()), ..Header::new(Algorithm::ES256) };
        jsonwebtoken::encode(&header, claims, &self.secret).unwrap()
    }
}

impl Issuer {
    pub fn publishing(key: &SigningKey) -> Self {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::new(Mutex::new(IssuerState { published: vec![key.public()], ..Default::default() }));
        let (base, shared) = (url.clone(), Arc::clone(&state));
        let router = axum::Router::new().fallback(async move |uri: Uri, form: String| {
            let (status, body) = answer(&base, &mut shared.lock().unwrap(), uri.path(), form);
            (status, axum::Json(body))
        });
        runtime.spawn(axum::serve(listener, router).into_future());
        Self { url, state, _runtime: runtime }
    }

    pub fn state(&self) -> MutexGuard<'_, IssuerState> {
        self.state.lock().unwrap()
    }

    /// Good claims for the client `pult`, with a merge patch applied.
    pub fn claims(&self, changes: Value) -> Value {
        let exp = jsonwebtoken::get_current_timestamp() + 600;
        let mut claims = json!({"iss": self.url, "aud": "pult", "sub": "ada", "exp": exp});
        json_patch::merge(&mut claims, &changes);
        claims
    }
}

fn answer(base: &str, state: &mut IssuerState, path: &str, form: String) -> (StatusCode, Value) {
    let body = match path {
        _ if state.is_down => return (StatusCode::BAD_GATEWAY, Value::Null),
        "/keys" => {
            state.key_readings += 1;
            json!({"keys": state.published})
        }
        "/device" => json!({
            "device_code": "d", "user_code": "ABCD\u{1b}[2J", "verification_uri": base, "expires_in": 60, "interval": 1,
        }),
        "/token" => {
            state.forms.push(form);
            state.grants.pop_front().unwrap_or(json!({"error": "invalid_grant"}))
        }
        _ => json!({
            "issuer": base,
            "jwks_uri": format!("{base}/keys"),
            "token_endpoint": format!("{base}/token"),
            "device_authorization_endpoint": format!("{base}/device"),
        }),
    };
    (if body["error"].is_null() { StatusCode::OK } else { StatusCode::BAD_REQUEST }, body)
}
