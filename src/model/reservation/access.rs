//! Who may use a reservation.

use std::collections::BTreeSet;

use crate::api::reservation;
use crate::model::labels::LabelSelector;
use crate::model::pod::Pod;
use crate::parse::{At, Invalid, Name, Parsed, namespace_name, quoted};

/// A list that admits either only these names or, if it `denies`, all but these.
#[derive(Clone, Debug, PartialEq)]
struct NameList {
    denies: bool,
    names: BTreeSet<Name>,
}

impl NameList {
    fn parse(entries: &[String], parse_name: impl Fn(&str) -> Parsed<Name>) -> Parsed<Self> {
        let entries: Vec<_> =
            entries.iter().map(|entry| entry.trim()).filter(|entry| !entry.is_empty()).collect();
        let denies = entries.first().ok_or("an empty list admits nobody")?.starts_with('-');
        if entries.iter().any(|entry| entry.starts_with('-') != denies) {
            return Err("one list cannot both allow names and deny them with \"-\"".into());
        }
        let names = entries.iter().map(|entry| parse_name(entry.strip_prefix('-').unwrap_or(entry).trim()));
        Ok(Self { denies, names: names.collect::<Parsed<_>>()? })
    }

    /// Whether the list admits somebody who has all of these names, such as a user's groups.
    fn admits(&self, names: &[Name]) -> bool {
        let is_listed = names.iter().any(|name| self.names.contains(name));
        if self.denies { !is_listed } else { is_listed }
    }
}

fn user_or_group_name(text: &str) -> Parsed<Name> {
    if text.is_empty() {
        return Err("\"-\" names nobody".into());
    }
    // A comma suggests several names, except in an LDAP name, which also has equals signs.
    if text.contains(',') && !text.contains('=') {
        return Err(format!("{} is several names; give each an entry of its own", quoted(text)));
    }
    Ok(text.into())
}

/// The rules of `spec.access`. The default admits nobody, which suits a maintenance reservation.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Access {
    namespaces: Option<NameList>,
    users: Option<NameList>,
    groups: Option<NameList>,
    pods: LabelSelector,
}

impl Access {
    pub fn parse(spec: &reservation::Access) -> Result<Self, Invalid> {
        let list = |entries: &Option<Vec<String>>, field: &str, parse_name: &dyn Fn(&str) -> Parsed<Name>| {
            let list = entries.as_deref().map(|entries| NameList::parse(entries, parse_name));
            list.transpose().at(format_args!("spec.access.{field}"))
        };
        let access = Self {
            namespaces: list(&spec.namespaces, "namespaces", &namespace_name)?,
            users: list(&spec.users, "users", &user_or_group_name)?,
            groups: list(&spec.groups, "groups", &user_or_group_name)?,
            pods: LabelSelector::parse(spec.pod_selector.as_ref(), "spec.access.podSelector")?,
        };
        if access.is_closed() {
            let cause =
                "give namespaces, users or groups; podSelector only narrows them, as anyone can set a label";
            return Err(Invalid::new("spec.access", cause));
        }
        if let Some(groups) = &access.groups
            && groups.denies
            && groups.names.contains("system:authenticated")
        {
            return Err(Invalid::new("spec.access.groups", "denying system:authenticated admits nobody"));
        }
        Ok(access)
    }

    /// The access of a GpuBooking, which can only narrow its own namespace.
    pub fn within(namespace: &str, spec: Option<&reservation::Access>) -> Result<Self, Invalid> {
        let mut spec = spec.cloned().unwrap_or_default();
        let given = spec.namespaces.replace(vec![namespace.into()]);
        match given.iter().flatten().find(|name| !name.trim().eq_ignore_ascii_case(namespace)) {
            Some(other) => Err(Invalid::new(
                "spec.access.namespaces",
                format!("a GpuBooking is only for its own namespace, not for {}", quoted(other)),
            )),
            None => Self::parse(&spec),
        }
    }

    fn is_closed(&self) -> bool {
        self.namespaces.is_none() && !self.needs_submitter()
    }

    pub fn needs_submitter(&self) -> bool {
        self.users.is_some() || self.groups.is_some()
    }

    /// The namespaces that access is limited to, if the spec lists the allowed ones.
    pub fn only_namespaces(&self) -> Option<&BTreeSet<Name>> {
        self.namespaces.as_ref().filter(|list| !list.denies).map(|list| &list.names)
    }

    /// Why the reservation does not admit this pod, or `None` if it does.
    pub fn objection(&self, pod: &Pod) -> Option<&'static str> {
        let constraints = pod.constraints();
        let submitter = constraints.submitter.as_deref();
        let fails =
            |list: &Option<NameList>, names: &[Name]| list.as_ref().is_some_and(|list| !list.admits(names));
        if self.is_closed() {
            Some("it admits no pods")
        } else if fails(&self.namespaces, std::slice::from_ref(&pod.namespace)) {
            Some("it does not admit the pod's namespace")
        } else if self.needs_submitter() && submitter.is_none() {
            Some("it admits by user or group, and the pod's submitter is not known")
        } else if submitter.is_some_and(|who| fails(&self.users, std::slice::from_ref(&who.username))) {
            Some("it does not admit the user who submitted the pod")
        } else if submitter.is_some_and(|who| fails(&self.groups, &who.groups)) {
            Some("it does not admit the groups of the user who submitted the pod")
        } else if !self.pods.matches(&pod.labels) {
            Some("its podSelector does not match the pod's labels")
        } else {
            None
        }
    }
}
