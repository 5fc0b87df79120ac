//! What the page's handlers share.

use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use kube::Client;
use serde_json::json;

use super::live::Live;
use crate::api::booking::split;
use crate::model::reservation::Reservation;
use crate::plugin::connection::operator_namespace;
use crate::plugin::connection::review::{may, own_username};
use crate::plugin::output::console::describe;

/// The cluster has this long to answer a question. The page's own deadline is a little longer.
pub const READ_WITHIN: Duration = Duration::from_secs(8);
pub const NO_ANSWER: &str = "The cluster does not answer.";

pub struct App {
    pub client: Client,
    pub live: Live,
    pub user: String,
    pub rights: Rights,
}

/// What the page offers. The API server decides what is allowed.
pub struct Rights {
    pub books_here: bool,
    pub books_anywhere: bool,
    pub reserves: bool,
}

impl App {
    pub async fn start(client: Client) -> anyhow::Result<Self> {
        let may_create = |resource, namespace| {
            may(
                &client,
                json!({"group": "gres.dev", "resource": resource, "namespace": namespace, "verb": "create"}),
            )
        };
        let (live, user, books_here, books_anywhere, reserves) = tokio::try_join!(
            Live::start(&client, operator_namespace(&client).await?),
            own_username(&client),
            may_create("gpubookings", client.default_namespace()),
            may_create("gpubookings", ""),
            may_create("gpureservations", ""),
        )?;
        Ok(Self { client, live, user, rights: Rights { books_here, books_anywhere, reserves } })
    }

    pub fn namespace(&self) -> &str {
        self.client.default_namespace()
    }

    pub fn may_change(&self, key: &str) -> bool {
        let (namespace, _) = split(key);
        match namespace {
            Some(namespace) if namespace == self.namespace() => self.rights.books_here,
            Some(_) => self.rights.books_anywhere,
            None => self.rights.reserves,
        }
    }

    pub fn is_for_namespace(&self, reservation: &Reservation) -> bool {
        reservation.access.only_namespaces().is_some_and(|names| names.contains(self.namespace()))
    }

    /// A booking that the user made, or a reservation for their namespace.
    pub fn is_own(&self, reservation: &Reservation) -> bool {
        match &reservation.grant {
            Some(grant) => grant.creator == self.user,
            None => self.is_for_namespace(reservation),
        }
    }
}

/// A handler's answer, or a sentence that says why it has none.
pub type Reply<T> = Result<Json<T>, (StatusCode, String)>;

/// Gives up on the work after this time, so that no call hangs.
pub async fn within<T>(deadline: Duration, work: impl Future<Output = anyhow::Result<T>>) -> Reply<T> {
    match tokio::time::timeout(deadline, work).await {
        Ok(Ok(answer)) => Ok(Json(answer)),
        Ok(Err(error)) => Err((StatusCode::BAD_GATEWAY, plainly(&error))),
        Err(_) => Err((StatusCode::GATEWAY_TIMEOUT, NO_ANSWER.into())),
    }
}

/// An error as a sentence, without the client library's words.
pub fn plainly(error: &anyhow::Error) -> String {
    match error.chain().find_map(|cause| cause.downcast_ref()) {
        Some(kube::Error::Api(status)) if status.code == 401 => {
            "Your login has expired. Start kubectl gres ui again.".into()
        }
        Some(kube::Error::Api(status)) if status.code >= 500 => "The operator does not answer.".into(),
        Some(kube::Error::Api(_)) | None => super::words::sentence(&describe(error)),
        Some(_) => NO_ANSWER.into(),
    }
}

/// Whether the API server or the operator has answered, and has said no.
pub fn is_refusal(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 403)
}
