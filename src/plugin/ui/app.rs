//! What the page's handlers share.

use kube::Client;

use super::live::Live;
use crate::api::booking::split;
use crate::parse::time::parse_zone;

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
    pub fn namespace(&self) -> &str {
        self.client.default_namespace()
    }

    pub fn may_change(&self, key: &str) -> bool {
        match split(key).0 {
            Some(namespace) if namespace == self.namespace() => self.rights.books_here,
            Some(_) => self.rights.books_anywhere,
            None => self.rights.reserves,
        }
    }
}

/// The browser's time zone, or this machine's if that is unknown to us.
pub fn zone_of(name: &str) -> jiff::tz::TimeZone {
    parse_zone(name).unwrap_or_else(|_| jiff::tz::TimeZone::system())
}
