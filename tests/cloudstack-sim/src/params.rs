//! The parameters of a request, read with the server's conversions and its wording for failures.
//!
//! A command asks for the parameters it knows, so any other is ignored.

use std::collections::BTreeMap;

use crate::error::{ApiError, Result};

const MAX_LENGTH: usize = 255;

#[derive(Clone)]
pub(crate) struct Params {
    /// Names in their own case, which the signature depends on.
    pub sent: BTreeMap<String, String>,
    pub lower_cased: BTreeMap<String, String>,
}

impl Params {
    /// Decodes a query string and a form. Of a repeated name only the first value counts.
    pub fn decode(query: &[u8], form: &[u8]) -> Self {
        let mut sent = BTreeMap::<String, String>::new();
        for (name, value) in form_urlencoded::parse(query).chain(form_urlencoded::parse(form)) {
            sent.entry(name.into_owned()).or_insert(value.into_owned());
        }
        let lower_cased = sent.iter().map(|(name, value)| (name.to_lowercase(), value.clone())).collect();
        Self { sent, lower_cased }
    }

    pub fn command(&self) -> &str {
        self.sent.get("command").map_or("", String::as_str)
    }

    pub fn raw(&self, name: &str) -> Option<&str> {
        self.lower_cased.get(name).map(String::as_str)
    }

    /// The items of a parameter that is sent as `name[0].key=value`, in the order of their indexes.
    pub fn maps(&self, name: &str) -> Vec<BTreeMap<String, String>> {
        let mut items = BTreeMap::<u32, BTreeMap<_, _>>::new();
        for (sent, value) in &self.sent {
            let parts = sent.split_once('[').filter(|(base, _)| base.eq_ignore_ascii_case(name));
            if let Some((index, key)) = parts.and_then(|(_, rest)| rest.split_once("]."))
                && let Ok(index) = index.parse()
            {
                items.entry(index).or_default().insert(key.to_owned(), value.clone());
            }
        }
        items.into_values().collect()
    }

    pub fn check_printable(&self) -> Result<()> {
        let illegal = |c: char| c.is_ascii_control() && !matches!(c, '\t' | '\n' | '\r' | '\x7f');
        match self.sent.iter().find(|(_, value)| value.contains(illegal)) {
            Some((name, _)) => Err(ApiError::new(
                431,
                format!(
                    "Received value containing illegal ASCII non-printable characters for parameter {name}"
                ),
            )),
            None => Ok(()),
        }
    }

    pub fn text(&self, name: &str) -> Result<Option<&str>> {
        match self.raw(name) {
            Some(value) if value.encode_utf16().count() > MAX_LENGTH => Err(self.unable(&format!(
                "invalid value. Value greater than max allowed length {MAX_LENGTH} for param: {name}"
            ))),
            value => Ok(value),
        }
    }

    pub fn required(&self, name: &str) -> Result<&str> {
        match self.raw(name) {
            None => Err(self.unable(&format!("missing parameter {name}"))),
            Some("") => Err(ApiError::invalid(format!("Invalid value provided for API arg: {name}"))),
            Some(value) => Ok(value),
        }
    }

    /// Java reads anything but `true` as false, without complaint.
    pub fn flag(&self, name: &str) -> bool {
        self.raw(name).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    pub fn number(&self, name: &str) -> Result<Option<i64>> {
        let parse = |value: &str| {
            value.parse().map_err(|_| self.unable(&format!("invalid value {value} for parameter {name}")))
        };
        self.raw(name).filter(|value| !value.trim().is_empty()).map(parse).transpose()
    }

    /// The object that an optional UUID names. `find` must also know deleted objects.
    pub fn entity<T>(&self, name: &str, find: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
        self.raw(name).filter(|id| !id.is_empty()).map(|id| self.resolve(name, id, &find)).transpose()
    }

    pub fn required_entity<T>(&self, name: &str, find: impl Fn(&str) -> Option<T>) -> Result<T> {
        self.resolve(name, self.required(name)?, find)
    }

    pub fn required_entities<T>(&self, name: &str, find: impl Fn(&str) -> Option<T>) -> Result<Vec<T>> {
        let ids = self.required(name)?.split(',').filter(|id| !id.is_empty());
        ids.map(|id| self.resolve(name, id, &find)).collect()
    }

    fn resolve<T>(&self, name: &str, id: &str, find: impl Fn(&str) -> Option<T>) -> Result<T> {
        find(&id.to_lowercase()).ok_or_else(|| {
            self.unable(&format!(
                "invalid value. Invalid parameter {name} value={id} due to incorrect long value format, or \
                 entity does not exist or due to incorrect parameter annotation for the field in api cmd class."
            ))
        })
    }

    fn unable(&self, cause: &str) -> ApiError {
        let command = self.command().to_lowercase();
        ApiError::new(431, format!("Unable to execute API command {command} due to {cause}"))
    }
}
