//! Reads replies. Whatever is not plainly CloudStack's is an error, so that it can never pass for "absent".

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::Error;

/// What a command answered, without its envelope.
pub(super) struct Reply {
    command: &'static str,
    pub body: Value,
}

impl Reply {
    pub fn open(command: &'static str, status: u16, body: &[u8]) -> Result<Self, Error> {
        let garbled = || Error::Garbled { command, status };
        let envelope: Map<String, Value> = serde_json::from_slice(body).map_err(|_| garbled())?;
        // The key is usually, but not always, the command's name and `response`.
        let mut members = envelope.into_iter();
        let body = match (members.next(), members.next()) {
            (Some((key, body)), None) if key.ends_with("response") && body.is_object() => body,
            _ => return Err(garbled()),
        };
        match refusal(command, &body) {
            Some(refusal) => Err(refusal),
            None if status == 200 => Ok(Self { command, body }),
            None => Err(garbled()),
        }
    }

    pub fn field<T: DeserializeOwned>(&self, name: &str) -> Result<T, Error> {
        T::deserialize(&self.body[name]).map_err(|_| self.garbled())
    }

    /// The rows of one page, and the total over all pages. An empty list has neither member.
    pub fn page<T: DeserializeOwned>(&self, item: &str) -> Result<(Vec<T>, usize), Error> {
        let rows: Vec<T> = self.field::<Option<_>>(item)?.unwrap_or_default();
        let total = self.field::<Option<_>>("count")?.unwrap_or(rows.len());
        Ok((rows, total))
    }

    pub fn garbled(&self) -> Error {
        Error::Garbled { command: self.command, status: 200 }
    }
}

/// The error that a reply or a job's result holds.
pub(super) fn refusal(command: &'static str, body: &Value) -> Option<Error> {
    let code = body["errorcode"].as_u64()?.try_into().unwrap_or(u16::MAX);
    Some(Error::refusal(command, code, body["errortext"].as_str().unwrap_or("no reason given").to_owned()))
}

/// Booleans come as text from some commands and versions.
pub(super) fn boolean(value: &Value) -> Option<bool> {
    value.as_bool().or_else(|| value.as_str()?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(status: u16, body: &str) -> Result<(Vec<u8>, usize), Error> {
        Reply::open("list", status, body.as_bytes())?.page("row")
    }

    #[test]
    fn a_list_may_lack_its_members() {
        assert_eq!(rows(200, r#"{"listresponse": {}}"#).unwrap(), (vec![], 0));
        assert_eq!(rows(200, r#"{"otherresponse": {"count": 3, "row": [7]}}"#).unwrap(), (vec![7], 3));
    }

    #[test]
    fn a_strangers_answer_is_never_an_empty_list() {
        let bodies = ["", "<html>", "{}", "[]", r#"{"status": {}}"#, r#"{"listresponse": null}"#];
        let wrong_rows = r#"{"listresponse": {"row": "none"}}"#;
        for (status, body) in bodies
            .map(|body| (200, body))
            .into_iter()
            .chain([(200, wrong_rows), (502, r#"{"response": {}}"#)])
        {
            assert!(!rows(status, body).unwrap_err().is_final(), "{body}");
        }
    }

    #[test]
    fn a_disabled_plugin_is_known_by_its_text() {
        let error =
            |text| rows(530, &format!(r#"{{"aresponse": {{"errorcode": 530, "errortext": "{text}"}}}}"#));
        assert!(matches!(error("Kubernetes Service plugin is disabled"), Err(Error::CksUnavailable(_))));
        assert!(matches!(error("Out of luck"), Err(Error::Refused { code: 530, .. })));
    }

    proptest::proptest! {
        #[test]
        fn only_a_whole_reply_of_status_200_gives_rows(items: Vec<u8>, cut: usize, status in 201..600u16) {
            let body = serde_json::json!({"listresponse": {"row": items}}).to_string();
            let read = |status, body: &str| Reply::open("list", status, body.as_bytes())?.page::<u8>("row");
            assert_eq!(read(200, &body).unwrap().0, items);
            assert!(read(200, &body[..cut % body.len()]).is_err() && read(status, &body).is_err());
        }
    }
}
