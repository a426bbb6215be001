//! Decoders for values whose JSON type depends on the endpoint and the version.

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// A scalar as text. Null and the empty string are absent.
pub fn text_of(value: Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text).filter(|text| !text.is_empty()),
        Value::Number(number) => Some(number.to_string()),
        Value::Bool(flag) => Some(u8::from(flag).to_string()),
        _ => None,
    }
}

pub fn text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    Value::deserialize(deserializer).map(text_of)
}

pub fn flag<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    Ok(text(deserializer)?.is_some_and(|text| text != "0"))
}

/// Absent if it is not a whole number.
pub fn number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    Ok(text(deserializer)?.and_then(|text| text.parse().ok()))
}

pub fn vmid<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    let vmid = number(deserializer)?.and_then(|number| number.try_into().ok());
    vmid.filter(|vmid| *vmid >= 100).ok_or_else(|| D::Error::custom("not a VMID"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn numbers_and_flags_come_in_any_type() {
        assert_eq!([json!(100), json!("100")].map(|value| vmid(value).unwrap()), [100, 100]);
        assert!(
            [json!(0), json!(null), json!("x"), json!(1u64 << 40)]
                .into_iter()
                .all(|value| vmid(value).is_err())
        );
        assert!([json!(1), json!("1"), json!(true)].into_iter().all(|value| flag(value).unwrap()));
        assert!(
            ![json!(0), json!("0"), json!(""), json!(null)].into_iter().any(|value| flag(value).unwrap())
        );
    }

    proptest::proptest! {
        #[test]
        fn a_number_reads_the_same_as_text_and_is_never_wrapped(bits: i64, shift in 0..64u32) {
            let value = bits >> shift;
            for form in [json!(value), json!(value.to_string())] {
                assert_eq!(number(&form).unwrap(), u64::try_from(value).ok());
                assert_eq!(vmid(&form).ok(), u32::try_from(value).ok().filter(|vmid| *vmid >= 100));
            }
        }
    }
}
