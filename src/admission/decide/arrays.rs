//! Tells the pod of a job array which task it is. A Job numbers its pods from 0, where Slurm's tasks may have any IDs.

use crate::admission::containers::set_variable;
use crate::admission::draft::Draft;
use crate::api::keys;
use crate::api::objects::EnvVar;
use crate::model::pod::index::JOB_INDEX;
use crate::parse::{Invalid, quoted};

const VARIABLE: &str = "SLURM_ARRAY_TASK_ID";

pub fn name_task(draft: &mut Draft) -> Result<(), Invalid> {
    let Some(array) = &draft.user_keys.array else { return Ok(()) };
    // A Job's template has no index yet.
    let Some(index) = draft.object().annotation(JOB_INDEX) else { return Ok(()) };
    let Some(id) = index.parse().ok().and_then(|index| array.id_at(index)) else {
        let cause = format!("has {} tasks, and the pod has the index {}", array.count(), quoted(index));
        return Err(Invalid::new(keys::ARRAY, cause));
    };
    let variable = EnvVar { name: VARIABLE.into(), value: Some(id.to_string()), value_from: None };
    draft.edit_spec(|spec| {
        for container in spec.all_containers_mut() {
            set_variable(container, variable.clone());
        }
    });
    Ok(())
}
