//! What a report is asked for, and what that means for its rows.

use std::collections::BTreeSet;

use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use super::rows::{Users, Who};
use crate::api::GpuReservation;
use crate::model::cluster::Cluster;
use crate::model::policy::Policy;
use crate::model::teams::quota::can_be_guaranteed;
use crate::parse::Name;
use crate::parse::tres::Tres;
use crate::quota::exceeded::{hours, minutes};

/// What a [`UsageReview`](crate::api::review::UsageReview) can ask.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Question {
    Budget {
        namespace: Name,
    },
    Usage(Query),
    Reservations,
    /// What would come of storing this reservation, or this GpuBooking if it has a namespace.
    Booking(Box<GpuReservation>),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Query {
    pub namespace: Option<Name>,
    pub by_namespace: bool,
    pub by_user: bool,
    /// The first and the last day. With neither, usage is reported by the policies' periods.
    pub from: Option<Date>,
    pub to: Option<Date>,
    /// If this is empty, the report has `gpu` and each TRES that has a budget.
    pub tres: Vec<Tres>,
    pub in_hours: bool,
    /// The only user who may be named. It is set by the operator, and never by whoever asks.
    #[serde(skip)]
    pub reader: Option<Name>,
}

impl Query {
    /// Whether usage is asked for by date, and not by the policies' periods.
    pub(super) fn is_by_date(&self) -> bool {
        self.from.is_some() || self.to.is_some()
    }

    /// The row that an account's usage is in, or `None` if another namespace is asked for.
    pub(super) fn who(&self, namespace: &Name, user: &Name) -> Option<Who> {
        if self.namespace.as_ref().is_some_and(|only| only != namespace) {
            return None;
        }
        let user = self.users_for(user);
        // Only the row of a named user can span namespaces.
        let has_namespace = self.by_namespace || self.namespace.is_some() || !matches!(user, Users::Named(_));
        let namespace = if has_namespace { Some(namespace.clone()) } else { None };
        Some(Who { namespace, user })
    }

    fn users_for(&self, user: &Name) -> Users {
        if !self.by_user {
            Users::All
        } else if user.is_empty() {
            Users::Unknown
        } else if self.reader.as_ref().is_some_and(|reader| reader != user) {
            Users::Others
        } else {
            Users::Named(user.clone())
        }
    }

    /// The TRES to report for a policy, sorted and each once.
    pub(super) fn tres_of(&self, cluster: &Cluster, policy: &str) -> Vec<Tres> {
        let mut all: BTreeSet<_> = self.tres.iter().cloned().collect();
        if all.is_empty() {
            if let Some(limits) = cluster.policy(policy).and_then(Policy::limits) {
                all.extend(limits.budgets.iter().map(|(tres, _)| tres.clone()));
            }
            all.insert(Tres::new("gpu", None));
        }
        all.into_iter().collect()
    }

    /// Prints TRES-seconds in the unit that is asked for.
    pub(super) fn show(&self, tres: &Tres, seconds: i128) -> String {
        if self.in_hours { hours(tres, seconds) } else { minutes(tres, seconds) }
    }

    pub(super) fn show_borrowed(&self, tres: &Tres, seconds: i128) -> Option<String> {
        can_be_guaranteed(tres).then(|| self.show(tres, seconds))
    }
}
