//! The places in a Cluster's topology that hold the image's id.

use reconcile_core::Outcome;
use serde_json::Value;

use crate::api::InClusterUpgradeAutomationSpec;

/// A variable, or a field inside one.
#[derive(Debug)]
pub struct Slot {
    /// As the automation's spec spells it.
    pub path: String,
    pub variable: String,
    /// The way from the variable's value to the id.
    pub fields: Vec<String>,
    /// The JSON pointer to the id in the Cluster.
    pub pointer: String,
    /// A string or an integer.
    value: Value,
}

impl Slot {
    /// The slots that the spec names, if setting them gives every machine the new image.
    pub fn all(topology: &Value, spec: &InClusterUpgradeAutomationSpec) -> Result<Vec<Self>, Outcome> {
        let paths = [&spec.topology_variable].into_iter().chain(&spec.additional_topology_variables);
        paths.filter(|path| !path.is_empty()).map(|path| Self::find(topology, path)).collect()
    }

    pub fn id(&self) -> String {
        self.value.as_str().map_or_else(|| self.value.to_string(), str::to_owned)
    }

    /// `id` in the type that the slot has, since the ClusterClass admits no other.
    pub fn typed(&self, id: &str) -> Result<Value, Outcome> {
        if self.value.is_string() {
            return Ok(id.into());
        }
        let number = id.parse::<i64>().ok().filter(|number| number.to_string() == id);
        number
            .map(Value::from)
            .ok_or_else(|| unusable(&self.path, &format!("is an integer, but the image's id is {id:?}")))
    }

    fn find(topology: &Value, path: &str) -> Result<Self, Outcome> {
        let variables = || items(&topology["variables"]);
        let is_whole_name = variables().any(|variable| variable["name"] == path);
        let mut fields: Vec<String> =
            if is_whole_name { vec![path.to_owned()] } else { path.split('.').map(str::to_owned).collect() };
        let variable = fields.remove(0);
        if let Some(group) = overriding_group(topology, &variable) {
            let problem =
                format!("is overridden for {group}, which would keep its old image; remove the override");
            return Err(unusable(path, &problem));
        }

        let named = Vec::from_iter(variables().enumerate().filter(|(_, it)| it["name"] == variable.as_str()));
        let (index, entry) = match named[..] {
            [only] => only,
            [] => {
                return Err(unusable(
                    path,
                    "is not in the Cluster's spec.topology.variables; add it there, or correct the name",
                ));
            }
            _ => {
                return Err(unusable(
                    path,
                    "is in the Cluster's spec.topology.variables more than once; keep one",
                ));
            }
        };
        let inner: String =
            fields.iter().map(|field| format!("/{}", field.replace('~', "~0").replace('/', "~1"))).collect();
        match entry["value"].pointer(&inner) {
            Some(value) if value.is_string() || value.is_i64() => {
                let pointer = format!("/spec/topology/variables/{index}/value{inner}");
                Ok(Self { path: path.to_owned(), variable, fields, pointer, value: value.clone() })
            }
            Some(_) => Err(unusable(
                path,
                "is neither a string nor an integer in the Cluster; give the dotted path to the image's id",
            )),
            None => {
                Err(unusable(path, "leads to no field in the Cluster; add it there, or correct the path"))
            }
        }
    }
}

fn overriding_group<'a>(topology: &'a Value, variable: &str) -> Option<&'a str> {
    let workers = &topology["workers"];
    let mut groups = items(&workers["machineDeployments"])
        .chain(items(&workers["machinePools"]))
        .chain([&topology["controlPlane"]]);
    let group =
        groups.find(|group| items(&group["variables"]["overrides"]).any(|it| it["name"] == variable))?;
    Some(group["name"].as_str().unwrap_or("the control plane"))
}

fn unusable(path: &str, problem: &str) -> Outcome {
    Outcome::stalled("VariableUnusable", format!("The topology variable {path:?} {problem}"))
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_id_goes_where_the_path_leads_in_the_type_that_is_there() {
        let clone =
            json!({"worker": {"templateID": 100, "a/b": "x"}, "disks": [{"image": "old"}], "flag": true});
        let variables = json!([{"name": "a.b", "value": "old"}, {"name": "clone", "value": clone}, {"name": "vmid", "value": 7}]);
        let topology = json!({"variables": variables});
        for (path, id, expected) in [
            ("a.b", "101", Ok(("0/value", json!("101")))),
            ("vmid", "101", Ok(("2/value", json!(101)))),
            ("clone.worker.templateID", "101", Ok(("1/value/worker/templateID", json!(101)))),
            ("clone.worker.a/b", "new", Ok(("1/value/worker/a~1b", json!("new")))),
            ("clone.disks.0.image", "new", Ok(("1/value/disks/0/image", json!("new")))),
            ("vmid", "ami-1", Err("is an integer")),
            ("vmid", "0101", Err("is an integer")),
            ("clone", "101", Err("dotted path")),
            ("clone.flag", "101", Err("neither")),
            ("clone.typo", "101", Err("no field")),
            ("typo.worker", "101", Err("is not in")),
        ] {
            let found = Slot::find(&topology, path).and_then(|slot| Ok((slot.typed(id)?, slot.pointer)));
            match (found, expected) {
                (Ok((value, pointer)), Ok((end, typed))) => {
                    assert_eq!((value, pointer), (typed, format!("/spec/topology/variables/{end}")));
                }
                (Err(outcome), Err(part)) => assert!(outcome.to_string().contains(part), "{outcome}"),
                (found, _) => panic!("{path}: {found:?}"),
            }
        }
    }
}
