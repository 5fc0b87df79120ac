//! What the CEL selectors of a DeviceClass or a request say about the devices that they select.
//!
//! We evaluate no CEL. We only recognise the tests that the vendors' classes and examples use, which is
//! enough for an estimate. What a pod is really given is counted at its binding.

use super::driver::{DeviceType, Driver};
use crate::api::dra::DeviceSelector;
use crate::model::gpu::{self, Gpu};
use crate::parse::Name;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selection {
    /// The GPU drivers that the selectors name.
    pub drivers: Vec<Driver>,
    /// The selectors accept only devices of some other driver, such as network cards.
    pub is_other_driver: bool,
    /// Whether the selectors accept slices or whole GPUs, if they say.
    pub is_slice: Option<bool>,
    /// The resource of the slice profile that they name.
    resource: Option<Name>,
    /// The strings that they compare the product's name with. These may be patterns, such as `^.*a100.*$`.
    products: Vec<Name>,
    /// The selectors also test something that we do not follow, such as the size of the GPU's memory.
    pub is_narrowed: bool,
}

impl Selection {
    pub fn read(selectors: &[DeviceSelector]) -> Self {
        let mut selection = Self::default();
        for selector in selectors {
            for clause in clauses(&normalised(&selector.cel.expression)) {
                selection = selection.and(&Self::of_clause(clause));
            }
        }
        selection
    }

    fn of_clause(clause: &str) -> Self {
        let is_negated = clause.contains('!');
        let is_named = |driver: &Driver| !is_negated && clause.contains(&format!("'{}'", driver.name()));
        let drivers: Vec<_> = Driver::ALL.into_iter().filter(is_named).collect();
        if let Some(equality) = Equality::parse(clause)
            && let Some(selection) = Self::of_equality(&equality, drivers.first().copied())
        {
            return Self { drivers, ..selection };
        }
        let tests_product = ["productName", ".family", ".model"].iter().any(|name| clause.contains(name));
        if tests_product && !is_negated {
            return Self { drivers, products: products_in(clause), ..Self::default() };
        }
        Self { drivers, is_narrowed: true, ..Self::default() }
    }

    /// Follows a test of a device's driver, type or slice profile. `driver` is the GPU driver that the clause names.
    fn of_equality(equality: &Equality, driver: Option<Driver>) -> Option<Self> {
        match equality.name {
            "driver" => Some(Self { is_other_driver: driver.is_none(), ..Self::default() }),
            "type" => {
                let device_type = driver?.device_type(equality.value)?;
                Some(Self { is_slice: Some(device_type == DeviceType::Slice), ..Self::default() })
            }
            "profile" | "partitionProfile" => {
                let resource = driver?.slice_resource(equality.value)?;
                Some(Self { is_slice: Some(true), resource: Some(resource), ..Self::default() })
            }
            _ => None,
        }
    }

    /// The devices that both select.
    pub fn and(self, other: &Self) -> Self {
        let is_other_driver = self.is_other_driver || other.is_other_driver;
        let mut drivers = if self.drivers.is_empty() { other.drivers.clone() } else { self.drivers };
        if is_other_driver {
            drivers.clear();
        } else if !other.drivers.is_empty() {
            drivers.retain(|driver| other.drivers.contains(driver));
        }
        Self {
            drivers,
            is_other_driver,
            is_slice: other.is_slice.or(self.is_slice),
            resource: other.resource.clone().or(self.resource),
            is_narrowed: self.is_narrowed || other.is_narrowed,
            products: if other.products.is_empty() { self.products } else { other.products.clone() },
        }
    }

    /// Whether a GPU is of a selected driver, and is whole or a slice as selected.
    pub fn admits(&self, gpu: &Gpu) -> bool {
        self.is_of_its_driver(gpu)
            && self.is_slice.is_none_or(|is_slice| is_slice == gpu.is_slice)
            && self.resource.as_ref().is_none_or(|resource| *resource == gpu.resource)
    }

    /// Whether the selectors leave the driver open, so that the devices may or may not be GPUs.
    pub(in crate::model) fn names_no_driver(&self) -> bool {
        self.drivers.is_empty() && !self.is_other_driver
    }

    pub fn is_of_its_driver(&self, gpu: &Gpu) -> bool {
        gpu.source.has_dra() && self.drivers.iter().any(|driver| driver.serves(&gpu.resource))
    }

    /// Whether some GPUs that it [admits](Self::admits) may not be selected.
    pub fn tells_gpus_apart(&self) -> bool {
        self.is_narrowed || !self.products.is_empty()
    }

    /// Whether a GPU seems to be of a selected product. A pattern that we misread gives false.
    pub fn has_product(&self, gpu: &Gpu) -> bool {
        let matches =
            |product: &Name| gpu.kind.as_ref().is_some_and(|kind| gpu::matching::type_matches(product, kind));
        self.products.is_empty() || gpu.is_slice || self.products.iter().any(matches)
    }

    /// The resource to count the devices under while their node is not known, or `None` if they are not GPUs.
    /// `known` has the kinds of GPU in the cluster.
    pub fn likely_resource<'a>(&self, known: impl Iterator<Item = &'a Gpu>) -> Option<Name> {
        let whole = self.drivers.first()?.whole_resource();
        let best = known.filter(|gpu| self.admits(gpu)).min_by_key(|gpu| gpu.is_slice);
        Some(best.map_or(whole.into(), |gpu| gpu.resource.clone()))
    }
}

/// The expression with single quotes and no white space. In a string, white space becomes a hyphen.
fn normalised(expression: &str) -> String {
    let mut parts = Vec::new();
    for (index, part) in expression.split(['\'', '"']).enumerate() {
        let is_string = index % 2 == 1;
        parts.push(part.replace(char::is_whitespace, if is_string { "-" } else { "" }));
    }
    parts.join("'")
}

/// The strings in a clause that may name a product.
fn products_in(clause: &str) -> Vec<Name> {
    // Every second part is between quotes.
    let strings = clause.split('\'').skip(1).step_by(2);
    let is_product = |text: &&str| Driver::named(text).is_none() && text.contains(char::is_alphanumeric);
    strings.filter(is_product).map(Name::from).collect()
}

/// The tests that must all pass: the operands of the outermost `&&`, or else the whole expression.
fn clauses(expression: &str) -> Vec<&str> {
    let mut clauses = Vec::new();
    let mut start = 0;
    let mut depth = 0i64;
    let mut is_in_string = false;
    for (at, character) in expression.char_indices() {
        if character == '\'' {
            is_in_string = !is_in_string;
        }
        if is_in_string {
            continue;
        }
        match character {
            '(' => depth += 1,
            ')' => depth -= 1,
            '|' | '?' if depth == 0 => return vec![expression],
            '&' if depth == 0 => {
                clauses.push(&expression[start..at]);
                start = at + 1;
            }
            _ => {}
        }
    }
    clauses.push(&expression[start..]);
    clauses.retain(|clause| !clause.is_empty());
    clauses
}

/// A clause of the form `device.driver=='VALUE'` or `device.attributes['DOMAIN'].NAME=='VALUE'`.
struct Equality<'a> {
    /// `driver`, or the attribute's name.
    name: &'a str,
    value: &'a str,
}

impl<'a> Equality<'a> {
    fn parse(clause: &'a str) -> Option<Self> {
        let (left, right) = clause.trim_matches(['(', ')']).split_once("==")?;
        let (field, string) = if left.starts_with('\'') { (right, left) } else { (left, right) };
        let value = string.strip_prefix('\'')?.strip_suffix('\'')?;
        if value.contains('\'') {
            return None;
        }
        if field == "device.driver" {
            return Some(Self { name: "driver", value });
        }
        let (_domain, name) = field.strip_prefix("device.attributes['")?.split_once("']")?;
        let name = name.trim_matches(['.', '[', ']', '\'']);
        // Intel's devices also have an attribute of this name, for their kernel driver.
        if name == "driver" { None } else { Some(Self { name, value }) }
    }
}
