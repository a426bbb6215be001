//! Finds zones, offerings and templates by ID or by name.
//!
//! Name filters are loose on some servers and ignored on others, so every name is compared again here.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::client::Params;
use super::{Client, Error, is_uuid};

/// What a spec says about something in CloudStack. At least one of `id` and `name` is given.
#[derive(Clone, Copy)]
pub struct Reference<'a> {
    pub id: &'a str,
    pub name: &'a str,
    /// Where the spec says it, for messages.
    pub field: &'a str,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Named {
    pub id: String,
    pub name: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Offering {
    #[serde(flatten)]
    pub named: Named,
    /// Whether the buyer chooses the size.
    pub iscustomized: bool,
    pub cpunumber: Option<u64>,
    /// In MiB.
    pub memory: Option<u64>,
    /// `NATTED` or `ROUTED`, for a network offering.
    pub networkmode: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Template {
    #[serde(flatten)]
    pub named: Named,
    /// `x86_64` or `aarch64`, from CloudStack 4.20.
    pub arch: String,
    pub ostypename: String,
}

impl AsRef<Named> for Named {
    fn as_ref(&self) -> &Named {
        self
    }
}

impl AsRef<Named> for Offering {
    fn as_ref(&self) -> &Named {
        &self.named
    }
}

impl AsRef<Named> for Template {
    fn as_ref(&self) -> &Named {
        &self.named
    }
}

impl<'a> Reference<'a> {
    pub fn by_name(name: &'a str, field: &'a str) -> Self {
        Self { id: "", name, field }
    }

    /// Once an ID is known it wins, so that a new name in CloudStack changes nothing.
    pub fn id_or_name(id: &'a str, name: &'a str, field: &'a str) -> Self {
        Self { id, name: if id.is_empty() { name } else { "" }, field }
    }

    /// The parameter that narrows a list to it.
    pub(super) fn filter(self, name_param: &'static str) -> Result<(&'static str, &'a str), Error> {
        match self.id {
            "" => Ok((name_param, self.name)),
            id if is_uuid(id) => Ok(("id", id)),
            id => Err(Error::NotFound(format!("{id:?} is no UUID; correct {}.id", self.field))),
        }
    }

    /// The one row that it means. Like the server's database, it disregards case.
    pub(super) fn choose<T: AsRef<Named>>(self, what: &str, mut rows: Vec<T>) -> Result<Option<T>, Error> {
        let has_name = |row: &T| row.as_ref().name.to_lowercase() == self.name.to_lowercase();
        let field = self.field;
        rows.retain(|row| {
            if self.id.is_empty() { has_name(row) } else { row.as_ref().id.eq_ignore_ascii_case(self.id) }
        });
        // A template is listed once for each zone or store.
        rows.dedup_by(|a, b| a.as_ref().id == b.as_ref().id);
        match rows.as_slice() {
            [row] if !self.name.is_empty() && !has_name(row) => Err(Error::NotFound(format!(
                "The {what} {} is called {:?}, not {:?}; correct {field}",
                self.id,
                row.as_ref().name,
                self.name
            ))),
            [] | [_] => Ok(rows.pop()),
            _ => Err(Error::NotFound(format!(
                "CloudStack shows more than one {what} {:?}; give an ID in {field}",
                self.name
            ))),
        }
    }

    pub fn missing(self, what: &str) -> Error {
        let shown = if self.id.is_empty() { self.name } else { self.id };
        Error::NotFound(format!(
            "CloudStack shows no {what} {shown:?}; correct {}, or the user's access",
            self.field
        ))
    }
}

impl Client {
    pub async fn zone(&self, zone: Reference<'_>) -> Result<Named, Error> {
        self.look_up("listZones", "zone", "zone", zone, &[]).await
    }

    pub async fn service_offering(&self, offering: Reference<'_>, zone_id: &str) -> Result<Offering, Error> {
        self.look_up(
            "listServiceOfferings",
            "serviceoffering",
            "compute offering",
            offering,
            &[("zoneid", zone_id)],
        )
        .await
    }

    pub async fn disk_offering(&self, offering: Reference<'_>, zone_id: &str) -> Result<Offering, Error> {
        self.look_up("listDiskOfferings", "diskoffering", "disk offering", offering, &[("zoneid", zone_id)])
            .await
    }

    pub async fn template(&self, template: Reference<'_>, zone_id: &str) -> Result<Template, Error> {
        let project = self.project_id.as_deref().unwrap_or_default();
        let params = [("zoneid", zone_id), ("templatefilter", "executable"), ("projectid", project)];
        self.look_up("listTemplates", "template", "template", template, &params).await
    }

    pub async fn network_offering(&self, offering: Reference<'_>, zone_id: &str) -> Result<Offering, Error> {
        self.look_up(
            "listNetworkOfferings",
            "networkoffering",
            "network offering",
            offering,
            &[("zoneid", zone_id)],
        )
        .await
    }

    pub async fn vpc_offering(&self, offering: Reference<'_>, zone_id: &str) -> Result<Named, Error> {
        self.look_up("listVPCOfferings", "vpcoffering", "VPC offering", offering, &[("zoneid", zone_id)])
            .await
    }

    /// The ID of the ACL that every installation has, which lets all traffic pass.
    pub async fn open_acl(&self) -> Result<String, Error> {
        let acl = Reference::by_name("default_allow", "the network, by making it yourself");
        Ok(self.look_up::<Named>("listNetworkACLLists", "networkacllist", "network ACL", acl, &[]).await?.id)
    }

    async fn look_up<T: AsRef<Named> + DeserializeOwned>(
        &self,
        command: &'static str,
        item: &str,
        what: &str,
        reference: Reference<'_>,
        params: &Params<'_>,
    ) -> Result<T, Error> {
        let rows = self.list_known(command, item, &[params, &[reference.filter("name")?]].concat()).await?;
        reference.choose(what, rows)?.ok_or_else(|| reference.missing(what))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_must_match_once_and_in_full_and_an_id_must_agree_with_it() {
        let rows = [("1", "web"), ("1", "web"), ("2", "web-2"), ("3", "db"), ("4", "DB")];
        for (id, name, expected) in [
            ("", "Web", Ok(Some("1"))),
            ("", "we", Ok(None)),
            ("", "db", Err("more than one")),
            ("4", "", Ok(Some("4"))),
            ("4", "db", Ok(Some("4"))),
            ("4", "web", Err("is called")),
            ("5", "web", Ok(None)),
        ] {
            let rows = rows.map(|(id, name)| Named { id: id.into(), name: name.into() });
            match (Reference { id, name, field: "spec.x" }.choose("thing", rows.into()), expected) {
                (Ok(row), Ok(expected)) => assert_eq!(row.map(|row| row.id).as_deref(), expected),
                (Err(error), Err(words)) => assert!(error.to_string().contains(words), "{error}"),
                (chosen, _) => panic!("{id} {name}: {chosen:?}"),
            }
        }
    }
}
