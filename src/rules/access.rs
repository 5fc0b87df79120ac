//! Who may use a reservation.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::labels::Matcher;
use super::pod::Pod;
use crate::api::reservation;
use crate::grammar::{At, Invalid, Name, Parsed, as_object_name, is_word, quoted};

/// A user as the API server authenticated them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Submitter {
    pub username: Name,
    pub groups: Vec<Name>,
    /// Only an authorizer needs these, so they are not kept on the pod.
    #[serde(skip_serializing)]
    pub uid: Option<Name>,
    #[serde(skip_serializing)]
    pub extra: Option<BTreeMap<Name, Vec<Name>>>,
}

impl Submitter {
    pub fn from_annotation(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok()
    }

    pub fn to_annotation(&self) -> String {
        serde_json::json!(self).to_string()
    }

    /// Whether this is one of the named controllers of kube-controller-manager.
    pub fn is_controller(&self, controllers: &[&str]) -> bool {
        self.username == "system:kube-controller-manager"
            || (self.username.strip_prefix("system:serviceaccount:kube-system:"))
                .and_then(|account| account.strip_suffix("-controller"))
                .is_some_and(|controller| controllers.contains(&controller))
    }

    /// Whether it copies pod templates on behalf of whoever wrote them. The submitter in such a
    /// template was put there by our own webhook.
    pub fn acts_for_others(&self) -> bool {
        self.is_controller(&["job", "cronjob", "deployment", "replicaset", "statefulset"])
    }
}

/// Either only these names, or all but these.
#[derive(Clone, Debug, PartialEq)]
struct NameList {
    denies: bool,
    names: BTreeSet<Name>,
}

impl NameList {
    fn parse(entries: &[String], clean: impl Fn(&str) -> Parsed<Name>) -> Parsed<Self> {
        let entries: Vec<_> =
            entries.iter().map(|entry| entry.trim()).filter(|entry| !entry.is_empty()).collect();
        let denies = entries.first().ok_or("an empty list admits nobody")?.starts_with('-');
        if entries.iter().any(|entry| entry.starts_with('-') != denies) {
            return Err("one list cannot both allow names and deny them with \"-\"".into());
        }
        let names = entries.iter().map(|entry| clean(entry.strip_prefix('-').unwrap_or(entry).trim()));
        Ok(Self { denies, names: names.collect::<Parsed<_>>()? })
    }

    fn passes<'a>(&self, mut names: impl Iterator<Item = &'a Name>) -> bool {
        names.any(|name| self.names.contains(name)) != self.denies
    }
}

/// A namespace's name as Kubernetes has it.
pub fn namespace_name(text: &str) -> Parsed<Name> {
    let name = as_object_name(text);
    if name.len() <= 63 && is_word(&name, "-") {
        Ok(name.into())
    } else {
        Err(format!("{} is not the name of a namespace; give each name an entry of its own", quoted(text)))
    }
}

/// The default admits nobody, which suits maintenance.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Access {
    namespaces: Option<NameList>,
    users: Option<NameList>,
    groups: Option<NameList>,
    pods: Matcher,
}

impl Access {
    pub fn parse(spec: &reservation::Access) -> Result<Self, Invalid> {
        let any_name = |text: &str| match text {
            "" => Err("\"-\" names nobody".into()),
            // An LDAP name has commas, but also equals signs.
            _ if text.contains(',') && !text.contains('=') => {
                Err(format!("{} is several names; give each an entry of its own", quoted(text)))
            }
            _ => Ok(text.into()),
        };
        let list = |entries: &Option<Vec<String>>, field: &str, clean: &dyn Fn(&str) -> Parsed<Name>| {
            let list = entries.as_deref().map(|entries| NameList::parse(entries, clean));
            list.transpose().at(format_args!("spec.access.{field}"))
        };
        let access = Self {
            namespaces: list(&spec.namespaces, "namespaces", &namespace_name)?,
            users: list(&spec.users, "users", &any_name)?,
            groups: list(&spec.groups, "groups", &any_name)?,
            pods: Matcher::parse(spec.pod_selector.as_ref(), "spec.access.podSelector")?,
        };
        if access.is_closed() {
            let cause =
                "give namespaces, users or groups; podSelector only narrows them, as anyone can set a label";
            return Err(Invalid::new("spec.access", cause));
        }
        if access
            .groups
            .as_ref()
            .is_some_and(|list| list.denies && list.names.contains("system:authenticated"))
        {
            return Err(Invalid::new("spec.access.groups", "denying system:authenticated admits nobody"));
        }
        Ok(access)
    }

    fn is_closed(&self) -> bool {
        self.namespaces.is_none() && !self.needs_submitter()
    }

    pub fn needs_submitter(&self) -> bool {
        self.users.is_some() || self.groups.is_some()
    }

    /// The namespaces that it is limited to, if it is.
    pub fn only_namespaces(&self) -> Option<&BTreeSet<Name>> {
        self.namespaces.as_ref().filter(|list| !list.denies).map(|list| &list.names)
    }

    /// What keeps the pod out, if anything does.
    pub fn objection(&self, pod: &Pod) -> Option<&'static str> {
        let wishes = pod.wishes();
        let submitter = wishes.submitter.as_ref();
        let fails = |list: &Option<NameList>, names: &[Name]| {
            list.as_ref().is_some_and(|list| !list.passes(names.iter()))
        };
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
