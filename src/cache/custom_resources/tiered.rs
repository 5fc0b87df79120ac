//! Takes in TieredResources.

use kube::ResourceExt;

use crate::api::TieredResource;
use crate::cache::Cache;
use crate::cache::objects::Stored;
use crate::model::tiered::Tiered;
use crate::parse::Name;

impl Cache {
    pub fn apply_tiered(&mut self, object: &TieredResource) {
        let name = Name::from(object.name_any());
        let parsed = Tiered::parse(object);
        let stored = Stored::new(object, object.status.as_ref(), parsed.as_ref().err());
        self.pending_writes.fulfil(&object.uid().unwrap_or_default(), stored.generation);
        self.objects.tiered.insert(name.clone(), stored);
        if let Ok(tiered) = parsed
            && self.cluster.catalog.tiered.get(&name) != Some(&tiered)
        {
            self.cluster.catalog.tiered.insert(name, tiered);
            self.cluster.teams.outdated.stocks = true;
            self.fail_closed.update(&self.cluster, self.now.wall);
            self.cluster.requeue_on_all();
        }
    }

    pub fn remove_tiered(&mut self, name: &Name) {
        self.objects.tiered.remove(name);
        self.cluster.catalog.tiered.remove(name);
        self.cluster.teams.outdated.stocks = true;
        self.fail_closed.update(&self.cluster, self.now.wall);
        self.cluster.requeue_on_all();
    }
}
