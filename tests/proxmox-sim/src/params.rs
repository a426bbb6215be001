//! Parameter checks, with PVE's wording.

use std::collections::{BTreeMap, HashMap};
use std::sync::{LazyLock, Mutex, PoisonError};

use regex::bytes::{Regex, RegexBuilder};

use crate::Version;
use crate::error::{Error, Result};
use crate::property;

pub type Values = BTreeMap<String, String>;

#[derive(Clone, Copy)]
pub struct Param {
    name: &'static str,
    rule: Rule,
    required: bool,
    /// How many there are of a numbered option, such as `net0`; otherwise zero.
    count: u32,
    since: Version,
    /// Whether its key may be left out of a property string.
    keyless: bool,
}

#[derive(Clone, Copy)]
pub enum Rule {
    /// Any text of a length in this range.
    Text(usize, usize),
    Boolean,
    Integer(i64, i64),
    Number,
    Vmid,
    OneOf(&'static [&'static str]),
    Pattern(&'static str),
    /// A pattern, and the complaint about a value that does not match it.
    Format(&'static str, &'static str),
    List(&'static Rule),
    Properties(&'static [Param]),
    /// A property string with shorthands, which the function spells out.
    Shorthand(fn(&str) -> String, &'static [Param]),
    /// Accepted by PVE, but with an effect that is not modelled here.
    NotSimulated,
}

pub const TEXT: Rule = Rule::Text(0, usize::MAX);
pub const COUNT: Rule = Rule::Integer(0, i64::MAX);
pub const DIGEST: Param = optional("digest", Rule::Text(0, 40));
pub const NODE: Rule =
    Rule::Format(r"(?i)[a-z0-9]([a-z0-9-]*[a-z0-9])?", "value does not look like a valid node name");
pub const STORAGE: Rule =
    Rule::Format(r"(?i)[a-z][a-z0-9_.-]*[a-z0-9]", "storage ID contains illegal characters");
pub const DNS_NAME: Rule = Rule::Format(
    r"(?i)([a-z0-9]([a-z0-9-]*[a-z0-9])?\.)*[a-z0-9]([a-z0-9-]*[a-z0-9])?",
    "value does not look like a valid DNS name",
);
pub const POOL: Param =
    optional("pool", Rule::Format(r"[\w.-]+(/[\w.-]+){0,2}", "pool name contains invalid characters"));
pub const CONFIG_ID: Rule = Rule::Format(r"(?i)[a-z][\w-]+", "invalid configuration ID");
pub const DISK_SIZE: Rule = Rule::Format(r"\d+(\.\d+)?[KMGT]?", "value does not look like a valid disk size");
pub const IPV4: Rule = Rule::Format(r"\d+(\.\d+){3}", "value does not look like a valid IPv4 address");
pub const IPV4_CONFIG: Rule = Rule::Format(
    r"dhcp|manual|\d+(\.\d+){3}/\d+",
    "value does not look like a valid ipv4 network configuration",
);
pub const MAC: Rule = Rule::Format(
    r"[[:xdigit:]]{2}(:[[:xdigit:]]{2}){5}",
    "value does not look like a valid unicast MAC address",
);
pub const ADDRESSES: Rule =
    Rule::List(&Rule::Format(r"[[:xdigit:].:]+(%\w+)?", "value does not look like a valid IP address"));
pub const STARTUP: Rule = Rule::Format(r"((order=|up=|down=)?\d+,?)+", "unable to parse startup options");
pub const TAGS: Rule = Rule::List(&Rule::Format(r"\w[\w+.-]*", "invalid characters in tag"));
pub const SKIP_LOCK: Param = optional("skiplock", Rule::NotSimulated);
const UNKNOWN: &str = "property is not defined in schema and the schema does not allow additional properties";

pub const fn optional(name: &'static str, rule: Rule) -> Param {
    Param { name, rule, required: false, count: 0, since: Version::V8_2, keyless: false }
}

pub const fn required(name: &'static str, rule: Rule) -> Param {
    Param { required: true, ..optional(name, rule) }
}

impl Param {
    pub const fn numbered(self, count: u32) -> Self {
        Self { count, ..self }
    }

    pub const fn since(self, since: Version) -> Self {
        Self { since, ..self }
    }

    pub const fn keyless(self) -> Self {
        Self { keyless: true, ..self }
    }

    pub fn rule_for(&self, key: &str) -> Option<Rule> {
        let is_named = match property::numbered(key) {
            Some((family, number)) if self.count > 0 => family == self.name && number < self.count,
            _ => self.count == 0 && key == self.name,
        };
        is_named.then_some(self.rule)
    }
}

pub fn verify(groups: &[&[Param]], values: &Values, version: Version) -> Result {
    let params = groups.concat();
    let problems = problems(&params, values, version);
    if !problems.is_empty() {
        return Err(Error::parameters(problems));
    }
    match params.iter().find(|param| matches!(param.rule, Rule::NotSimulated) && is_given(param, values)) {
        Some(param) => Err(Error::new(501, format!("the simulator does not model '{}'", param.name))),
        None => Ok(()),
    }
}

fn is_given(param: &Param, values: &Values) -> bool {
    values.keys().any(|key| param.rule_for(key).is_some())
}

fn problems(params: &[Param], values: &Values, version: Version) -> Values {
    let missing = params.iter().filter(|param| param.required && !is_given(param, values));
    let missing =
        missing.map(|param| (param.name.into(), "property is missing and it is not optional".into()));
    let wrong = values.iter().filter_map(|(key, value)| {
        let rule = params.iter().filter(|param| param.since <= version).find_map(|param| param.rule_for(key));
        let problem = rule.map_or_else(|| Some(UNKNOWN.to_owned()), |rule| rule.problem(value, version))?;
        Some((key.clone(), problem))
    });
    missing.chain(wrong).collect()
}

impl Rule {
    fn problem(self, value: &str, version: Version) -> Option<String> {
        let wrong_type = |name| Some(format!("type check ('{name}') failed - got '{value}'"));
        let length = value.chars().count();
        match self {
            Self::Text(min, _) if length < min => {
                Some(format!("value must be at least {min} characters long"))
            }
            Self::Text(_, max) if length > max => Some(format!("value may only be {max} characters long")),
            Self::Boolean if value != "0" && value != "1" => wrong_type("boolean"),
            Self::Number if !is_match(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", value) => {
                wrong_type("number")
            }
            Self::Integer(min, max) => match value.parse::<i64>() {
                Ok(number) if number < min => Some(format!("value must have a minimum value of {min}")),
                Ok(number) if number > max => Some(format!("value must have a maximum value of {max}")),
                Ok(_) => None,
                Err(_) => wrong_type("integer"),
            },
            Self::Vmid if value.parse::<i64>().is_err() => wrong_type("integer"),
            Self::Vmid => Self::Format(r"[1-9]\d{2,8}", "value does not look like a valid VM ID")
                .problem(value, version),
            Self::OneOf(choices) if !choices.contains(&value) => Some(format!(
                "value '{value}' does not have a value in the enumeration '{}'",
                choices.join(", ")
            )),
            Self::Pattern(pattern) if !is_match(pattern, value) => {
                Some("value does not match the regex pattern".into())
            }
            Self::Format(pattern, complaint) if !is_match(pattern, value) => Some(invalid_format(complaint)),
            Self::List(rule) => property::list(value).find_map(|item| rule.problem(item, version)),
            Self::Properties(params) => {
                property_problem(params, value, version).map(|text| invalid_format(&text))
            }
            Self::Shorthand(spell_out, params) => {
                Self::Properties(params).problem(&spell_out(value), version)
            }
            _ => None,
        }
    }
}

fn invalid_format(complaint: &str) -> String {
    format!("invalid format - {complaint}\n")
}

fn property_problem(params: &[Param], text: &str, version: Version) -> Option<String> {
    let mut values = Values::new();
    for (key, value) in property::items(text) {
        let Some(key) = key.or(params.iter().find(|param| param.keyless).map(|param| param.name)) else {
            return Some("value without key, but schema does not define a default key".into());
        };
        if key.is_empty() || value.is_empty() {
            return Some("missing key in comma-separated list property".into());
        }
        let is_boolean = params.iter().any(|param| matches!(param.rule_for(key), Some(Rule::Boolean)));
        let value = if is_boolean { property::boolean_word(value) } else { value };
        if values.insert(key.to_owned(), value.to_owned()).is_some() {
            return Some(format!("duplicate key in comma-separated list property: {key}"));
        }
    }
    let (key, problem) = problems(params, &values, version).pop_first()?;
    Some(format!("format error\n{key}: {problem}"))
}

/// Whether `pattern` matches all of `text`. A pattern that does not compile matches nothing.
pub fn is_match(pattern: &str, text: &str) -> bool {
    static COMPILED: LazyLock<Mutex<HashMap<String, Option<Regex>>>> = LazyLock::new(Mutex::default);
    let compile = || RegexBuilder::new(&format!("^(?:{pattern})$")).unicode(false).build().ok();
    let mut compiled = COMPILED.lock().unwrap_or_else(PoisonError::into_inner);
    let regex = compiled.entry(pattern.to_owned()).or_insert_with(compile);
    regex.as_ref().is_some_and(|regex| regex.is_match(text.as_bytes()))
}
