//! A form that carries a flow file.

use axum::body::{Bytes, HttpBody as _};
use axum::extract::{FromRequest, FromRequestParts as _, Request};
use axum::http::header;
use multer::{Constraints, Multipart, SizeLimit};

use crate::page::{Result, Trouble};
use crate::submission::{Fields, Submission};
use crate::visit::Visit;

pub const FILE_FIELD: &str = "flow";
/// What the API takes by default.
pub const MOST_BYTES: u64 = 16 << 20;
pub const TOO_LARGE: &str = "the file is larger than 16 MiB, which is the limit for a flow";
const MOST_OTHER_BYTES: u64 = 64 << 10;

pub struct Upload {
    pub submission: Submission,
    pub file: Bytes,
}

impl<S: Send + Sync> FromRequest<S> for Upload {
    type Rejection = Trouble;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        let (mut parts, body) = request.into_parts();
        let visit = Visit::from_request_parts(&mut parts, state).await?;
        if body.size_hint().lower() > MOST_BYTES + MOST_OTHER_BYTES {
            pult_net::discard_body(body);
            return Err(Trouble::new(413, "too_large", TOO_LARGE));
        }
        let media_type = parts.headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let boundary = multer::parse_boundary(media_type.unwrap_or_default()).map_err(unreadable)?;
        let limits =
            SizeLimit::new().whole_stream(MOST_BYTES + MOST_OTHER_BYTES).for_field(FILE_FIELD, MOST_BYTES);
        let limits = Constraints::new().size_limit(limits);
        let mut multipart = Multipart::with_constraints(body.into_data_stream(), boundary, limits);
        let (mut file, mut fields) = (Bytes::new(), Vec::new());
        while let Some(field) = multipart.next_field().await.map_err(unreadable)? {
            match field.name().unwrap_or_default().to_owned() {
                name if name == FILE_FIELD => file = field.bytes().await.map_err(unreadable)?,
                name => fields.push((name, field.text().await.map_err(unreadable)?)),
            }
        }
        Ok(Self { submission: Submission::of(visit, Fields::from_iter(fields))?, file })
    }
}

fn unreadable(error: multer::Error) -> Trouble {
    match error {
        multer::Error::FieldSizeExceeded { .. } | multer::Error::StreamSizeExceeded { .. } => {
            Trouble::new(413, "too_large", TOO_LARGE)
        }
        _ => Trouble::new(400, "unreadable", format!("the form did not arrive whole: {error}")),
    }
}
