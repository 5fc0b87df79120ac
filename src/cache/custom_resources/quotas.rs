//! Takes in GpuQuotas.

use kube::ResourceExt;

use crate::api::GpuQuota;
use crate::cache::Cache;
use crate::cache::objects::Stored;
use crate::model::cluster::stakes::Numbering;
use crate::model::teams::quota::Quota;
use crate::parse::Name;

impl Cache {
    pub fn apply_quota(&mut self, object: &GpuQuota) {
        let name = Name::from(object.name_any());
        let parsed = Quota::parse(object);
        let stored = Stored::new(object, object.status.as_ref(), parsed.as_ref().err());
        self.pending_writes.fulfil(&object.uid().unwrap_or_default(), stored.generation);
        self.objects.quotas.insert(name.clone(), stored);
        if let Ok(quota) = parsed {
            self.cluster.set_quota(&name, Some(quota));
        }
    }

    pub fn remove_quota(&mut self, name: &Name) {
        self.objects.quotas.remove(name);
        self.cluster.set_quota(name, None);
    }

    /// Brings what the teams hold up to date. Call it before any rule about guarantees is asked.
    pub fn count_teams(&mut self) {
        if self.cluster.count_teams(self.now.wall) == Numbering::New {
            self.line_up_all();
        }
    }
}
