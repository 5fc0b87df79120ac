//! Sends writes to the API server, and reads the webhooks' warnings and denials.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use kube::Client;

/// Someone else has written the object since we read it, or has taken its name. It has the API server's message.
#[derive(Debug)]
pub struct Conflict(String);

impl std::fmt::Display for Conflict {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

/// Sends a request, and returns the answer's body with its warnings, which kube's `Api` drops.
pub async fn send(
    client: &Client,
    request: http::Request<Vec<u8>>,
) -> anyhow::Result<(Vec<u8>, Vec<String>)> {
    let (head, body) = client.send(request.map(Into::into)).await?.into_parts();
    let body = body.collect_bytes().await?;
    if !head.status.is_success() {
        let message = serde_json::from_slice::<Status>(&body).ok().and_then(|status| status.message);
        let cause = cause_of_denial(&message.unwrap_or(head.status.to_string())).to_owned();
        anyhow::ensure!(head.status != http::StatusCode::CONFLICT, Conflict(cause));
        anyhow::bail!(cause);
    }
    let warnings = head.headers.get_all(http::header::WARNING).into_iter().filter_map(warning_text);
    Ok((body.into(), warnings.collect()))
}

/// A Warning header has the form `299 - "text"`.
fn warning_text(header: &http::HeaderValue) -> Option<String> {
    let quoted = header.as_bytes().strip_prefix(b"299 - ")?;
    serde_json::from_slice(quoted).ok()
}

/// A webhook's own words, without the prefix that the API server puts before them.
pub fn cause_of_denial(message: &str) -> &str {
    message.split_once("denied the request: ").map_or(message, |(_, cause)| cause)
}
