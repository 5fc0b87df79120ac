//! A GRES that a policy defines, and the names that one may have.

use super::node::Node;
use super::resource_list::{CPU, MEMORY};
use crate::parse::tres::{BILLING, Tres};
use crate::parse::{Name, Parsed, is_word, quoted};

/// The names that a policy cannot give to a GRES, because they already mean something.
const BUILT_IN: [&str; 7] = [CPU, MEMORY, "mem", "gpu", "pods", "node", BILLING];

/// Reads a name of letters, digits and `-_.`, and puts it in lower case.
pub fn word(text: &str) -> Parsed<Name> {
    let word = text.trim().to_ascii_lowercase();
    if is_word(&word, "-_.") {
        Ok(word.into())
    } else {
        Err(format!("{} is not a name of letters, digits, - and _", quoted(text)))
    }
}

pub fn gres_name(text: &str) -> Parsed<Name> {
    let name = word(text)?;
    if BUILT_IN.contains(&name.as_str()) || Tres::new(&name, None).is_resource() {
        return Err(format!("{name} is the name of a built-in TRES"));
    }
    // `tier.NAME` must fit in the 63 characters of an annotation's name.
    if name.len() > 58 {
        return Err("a name has at most 58 characters".into());
    }
    Ok(name)
}

/// Reads the name of an extended resource, which must not be in our domain or in that of Kubernetes.
pub fn resource_name(text: &str) -> Parsed<Name> {
    let is_part = |part: &str| word(part).is_ok() && part.trim() == part;
    let is_reserved =
        |domain: &str| domain.eq_ignore_ascii_case("gres.dev") || domain.ends_with("kubernetes.io");
    match text.trim().split_once('/') {
        Some((domain, name))
            if is_part(domain) && is_part(name) && name.len() <= 63 && !is_reserved(domain) =>
        {
            Ok(format!("{}/{name}", domain.to_ascii_lowercase()).into())
        }
        _ => Err(format!(
            "{} is not an extended resource in a domain of your own, such as example.com/widget",
            quoted(text)
        )),
    }
}

/// A name that policies give to an extended resource.
#[derive(Clone, Debug, PartialEq)]
pub struct Gres {
    pub resource: Name,
    /// The node label whose value is the type of this GRES on that node.
    pub type_label: Option<Name>,
    /// An exclusive pod gets only as much of this GRES as it asks for.
    pub explicit: bool,
    /// A node must have the amount that a pod asks for, but pods never use it up.
    pub no_consume: bool,
}

impl Gres {
    /// The type of this GRES on the node.
    pub fn kind(&self, node: &Node) -> Option<Name> {
        node.labels.get(self.type_label.as_ref()?).filter(|kind| !kind.is_empty()).map(Name::from)
    }
}
