//! The annotation `gres.dev/traits`.

/// The value of `gres.dev/traits` on a node shell: a pod that an administrator made to look into a node, as
/// `kubectl debug node` does. No rule applies to such a pod.
pub const UNGOVERNED: &str = "ungoverned";

const MIN_RUNTIME: &str = "min-runtime=";

/// What was decided about a pod when it was created. Later edits to a policy do not change it, so
/// they evict nobody.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[expect(clippy::struct_excessive_bools, reason = "each trait is independent of the others")]
pub struct Traits {
    pub exclusive: bool,
    pub preemptible: bool,
    pub protected: bool,
    /// The pod becomes an ordinary pod if its reservation is deleted.
    pub no_hold: bool,
    /// The pod is exclusive, and no GPU node was known whose size its requests could be raised to.
    pub is_unsized: bool,
    /// The reservation that the pod names is a GpuBooking of its namespace.
    pub names_booking: bool,
    /// Its affinity to its like was met by pods outside its gang, in several domains. So it need not keep the gang in one.
    pub joins_others: bool,
    /// For so many seconds after its start, it is not evicted for a waiting pod.
    pub min_runtime: u32,
}

impl Traits {
    pub fn from_annotation(text: &str) -> Self {
        let has = |name: &str| text.split(',').any(|word| word == name);
        let min_runtime = text.split(',').find_map(|word| word.strip_prefix(MIN_RUNTIME)?.parse().ok());
        Self {
            exclusive: has("exclusive"),
            preemptible: has("preemptible"),
            protected: has("protected"),
            no_hold: has("no-hold"),
            is_unsized: has("unsized"),
            names_booking: has("booking"),
            joins_others: has("joins-others"),
            min_runtime: min_runtime.unwrap_or(0),
        }
    }

    pub fn to_annotation(self) -> String {
        let traits = [
            ("exclusive", self.exclusive),
            ("preemptible", self.preemptible),
            ("protected", self.protected),
            ("no-hold", self.no_hold),
            ("unsized", self.is_unsized),
            ("booking", self.names_booking),
            ("joins-others", self.joins_others),
        ];
        let set = traits.into_iter().filter(|&(_, is_set)| is_set);
        let mut words: Vec<_> = set.map(|(name, _)| name.to_owned()).collect();
        if self.min_runtime > 0 {
            words.push(format!("{MIN_RUNTIME}{}", self.min_runtime));
        }
        words.join(",")
    }
}
