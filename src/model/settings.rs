//! The chart's values that the rules depend on.

use crate::parse::Name;
use crate::parse::time::Seconds;

/// The profiles of our scheduler.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Profile {
    /// It sends the extender every node that suits the pod and has room.
    #[default]
    Plain,
    /// It sends only a sample of those.
    Sampling,
    /// It sends every node that suits the pod, even if it is full.
    Listing,
}

impl Profile {
    /// What follows the scheduler's name in the name of the profile.
    pub fn suffix(self) -> &'static str {
        match self {
            Self::Plain => "",
            Self::Sampling => "-sampling",
            Self::Listing => "-listing",
        }
    }
}

#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Settings {
    /// The scheduler that asks our extender.
    pub scheduler: Name,
    /// Schedulers, besides the default one, whose pods we may send to ours.
    pub adopt_schedulers: Vec<Name>,
    /// Names, or patterns in which `*` stands for any text.
    pub exempt_namespaces: Vec<Name>,
    /// The longest grace period that an eviction honours.
    pub max_grace: Seconds,
    /// How long a Ready node may lack GPUs or their labels before a reservation moves to another node.
    #[serde(skip)]
    pub repair_delay: Seconds,
    #[serde(skip)]
    pub hides_unrequested_gpus: bool,
}

impl Settings {
    /// Whether this is one of our scheduler's profiles.
    pub fn is_ours(&self, scheduler: Option<&str>) -> bool {
        self.profile(scheduler).is_some()
    }

    pub fn profile(&self, scheduler: Option<&str>) -> Option<Profile> {
        let suffix = scheduler?.strip_prefix(self.scheduler.as_str())?;
        [Profile::Plain, Profile::Sampling, Profile::Listing]
            .into_iter()
            .find(|profile| profile.suffix() == suffix)
    }

    /// Whether a pod that names this scheduler may be sent to ours.
    pub fn adopts(&self, scheduler: Option<&str>) -> bool {
        scheduler.is_none_or(|name| {
            name == "default-scheduler" || self.adopt_schedulers.iter().any(|listed| listed == name)
        })
    }

    pub fn exempts(&self, namespace: &str) -> bool {
        self.exempt_namespaces.iter().any(|pattern| matches(pattern, namespace))
    }
}

/// Whether a name matches a pattern in which `*` stands for any text.
fn matches(pattern: &str, name: &str) -> bool {
    let Some((prefix, after_first_star)) = pattern.split_once('*') else { return pattern == name };
    let (middle, suffix) = after_first_star.rsplit_once('*').unwrap_or(("", after_first_star));
    let Some(after_prefix) = name.strip_prefix(prefix) else { return false };
    let Some(mut unmatched) = after_prefix.strip_suffix(suffix) else { return false };
    for part in middle.split('*') {
        let Some((_, after_part)) = unmatched.split_once(part) else { return false };
        unmatched = after_part;
    }
    true
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_star_stands_for_any_text() {
        let cases = [
            ("openshift-*", "openshift-dns openshift-", "openshift my-openshift-dns"),
            ("*-system", "kube-system", "kube-system-2"),
            ("a*a", "aa aba", "a ab"),
            ("gke-*-gpu*", "gke-managed-gpu gke--gpu-1", "gke-gpu"),
            ("lab", "lab", "lab-1"),
        ];
        for (pattern, matching, others) in cases {
            assert!(matching.split(' ').all(|name| super::matches(pattern, name)), "{pattern}");
            assert!(!others.split(' ').any(|name| super::matches(pattern, name)), "{pattern}");
        }
    }
}
