//! Edits to one container's requests and environment.

use crate::api::objects::{Container, EnvVar};
use crate::model::pod::requests;
use crate::model::resource_list::{CPU, MEMORY, ResourceList};
use crate::parse::tres;

/// Sets a container's request. It also sets the limit if Kubernetes requires the two to be equal, or if the
/// limit would be below the request.
pub fn set_amount(container: &mut Container, resource: &str, amount: i64) {
    let resources = container.resources.get_or_insert_default();
    let text = tres::show(resource, amount);
    let may_burst = [CPU, MEMORY, "ephemeral-storage"].contains(&resource);
    let limit = resources.limits.as_ref().map_or(0, |limits| ResourceList::parse(limits).get(resource));
    if !may_burst || (1..amount).contains(&limit) {
        resources.limits.get_or_insert_default().insert(resource.into(), text.clone());
    }
    resources.requests.get_or_insert_default().insert(resource.into(), text);
}

/// Takes a resource out of a container, and returns how much it asked for.
pub fn take_amount(container: &mut Container, resource: &str) -> i64 {
    let amount = requests::asked(container.resources.as_ref()).get(resource);
    if let Some(resources) = &mut container.resources {
        for amounts in resources.requests.iter_mut().chain(&mut resources.limits) {
            amounts.remove(resource);
        }
    }
    amount
}

/// Moves a container's request to another resource, or drops it if `to` is `None`. Says whether the container had
/// such a request.
pub fn move_amount(container: &mut Container, from: &str, to: Option<&str>) -> bool {
    let amount = take_amount(container, from);
    if amount > 0
        && let Some(to) = to
    {
        let total = take_amount(container, to).saturating_add(amount);
        set_amount(container, to, total);
    }
    amount > 0
}

/// Sets an environment variable. If the container lists the name twice, the last entry is the one that counts.
pub fn set_variable(container: &mut Container, variable: EnvVar) {
    let env = container.env.get_or_insert_default();
    match env.iter_mut().rfind(|entry| entry.name == variable.name) {
        Some(entry) => *entry = variable,
        None => env.push(variable),
    }
}
