//! Reads the keys that a user sets on a pod.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::api::keys;
use crate::model::topology::locality::{Locality, Within};
use crate::parse::array::Array;
use crate::parse::time::{NEVER, Seconds};
use crate::parse::tres::{self, Tres};
use crate::parse::{At, Invalid, Name, Parsed, as_object_name, duration, keyword, quoted};

/// The largest gang. Each member is placed under the cache's lock, so this bounds how long that is held.
pub const MAX_GANG_SIZE: usize = 2048;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodKeys {
    pub reservation: Option<Name>,
    pub gres: Vec<(Tres, i64)>,
    pub container: Option<Name>,
    /// [`NEVER`] if the pod says that it wants no limit.
    pub time: Option<Seconds>,
    pub preemptible: bool,
    pub partition: Option<Name>,
    pub qos: Option<Name>,
    pub exclusive: bool,
    pub gang_size: Option<usize>,
    pub gang: Option<Name>,
    pub locality: Option<Locality>,
    pub array: Option<Array>,
    pub requeue: Option<bool>,
}

impl PodKeys {
    pub fn parse(meta: &ObjectMeta) -> Result<Self, Invalid> {
        let given = GivenValues::collect(meta)?;
        Ok(Self {
            reservation: given.read(keys::RESERVATION, object_name)?,
            gres: given.read(keys::GRES, tres::parse_list)?,
            container: given.read(keys::CONTAINER, object_name)?,
            time: given.read(keys::TIME, time_limit)?,
            preemptible: given.read(keys::PREEMPTIBLE, boolean)?,
            partition: given.read(keys::PARTITION, object_name)?,
            qos: given.read(keys::QOS, object_name)?,
            exclusive: given.read(keys::EXCLUSIVE, boolean)?,
            gang_size: given.read(keys::GANG_SIZE, number_of_pods)?,
            gang: given.read(keys::GANG, object_name)?,
            locality: Locality::new(
                given.read(keys::TOPOLOGY, |text| Within::parse(text).map(Some))?,
                given.read(keys::SEGMENT, number_of_pods)?,
            ),
            array: given.read(keys::ARRAY, |text| Array::parse(text).map(Some))?,
            requeue: given.read(keys::REQUEUE, |text| boolean(text).map(Some))?,
        })
    }
}

fn object_name(text: &str) -> Parsed<Option<Name>> {
    let name = Name::from(as_object_name(text));
    Ok(if name.is_empty() { None } else { Some(name) })
}

/// A time limit of 0 means no limit, as it does for sbatch.
fn time_limit(text: &str) -> Parsed<Option<Seconds>> {
    match duration::parse(text)? {
        0 => Ok(Some(NEVER)),
        limit => Ok(Some(limit)),
    }
}

fn number_of_pods(text: &str) -> Parsed<Option<usize>> {
    match text.trim().parse() {
        Ok(size @ 1..=MAX_GANG_SIZE) => Ok(Some(size)),
        _ => Err(format!("{} is not a number of pods from 1 to {MAX_GANG_SIZE}", quoted(text))),
    }
}

fn boolean(text: &str) -> Parsed<bool> {
    keyword(text, &[("true", true), ("false", false), ("yes", true), ("no", false)])
}

/// Every value of each key, from annotations and labels alike.
struct GivenValues<'a>(BTreeMap<&'static str, Vec<&'a str>>);

impl<'a> GivenValues<'a> {
    fn collect(meta: &'a ObjectMeta) -> Result<Self, Invalid> {
        let mut given = BTreeMap::<_, Vec<_>>::new();
        for (key, value) in meta.annotations.iter().chain(&meta.labels).flatten() {
            if !keys::is_ours(key) || keys::is_set_by_operator(key) {
                continue;
            }
            let Some(known) = keys::SET_BY_USER.iter().find(|known| known.eq_ignore_ascii_case(key)) else {
                return Err(Invalid::new(
                    quoted(key),
                    format!("unknown key; the keys are {}", keys::SET_BY_USER.join(", ")),
                ));
            };
            given.entry(*known).or_default().push(value.as_str());
        }
        Ok(Self(given))
    }

    /// Parses the values of a key, which must all agree. A key that is not given has the default value.
    fn read<T: Default + PartialEq>(
        &self,
        key: &str,
        parse: impl Fn(&str) -> Parsed<T>,
    ) -> Result<T, Invalid> {
        let Some((first, others)) = self.0.get(key).and_then(|values| values.split_first()) else {
            return Ok(T::default());
        };
        let value = parse(first).at(key)?;
        for other in others {
            if parse(other).at(key)? != value {
                let cause =
                    format!("the annotation and the label differ: {} and {}", quoted(first), quoted(other));
                return Err(Invalid::new(key, cause));
            }
        }
        Ok(value)
    }
}
