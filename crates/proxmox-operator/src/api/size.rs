//! Sizes that are given as a number in a field's own unit, or as text such as `4Gi` or `20G`.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

/// The schema of a size whose number must be at least `LEAST`.
pub struct Size<const LEAST: i64>;

impl<const LEAST: i64> JsonSchema for Size<LEAST> {
    fn schema_name() -> Cow<'static, str> {
        "Size".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "minimum": LEAST,
            "pattern": r"^[0-9]{1,9}(\.[0-9]{1,3})?[MGT]i?B?$",
        })
    }
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a number, or a size such as 4Gi")]
enum Given {
    Number(i64),
    Text(String),
}

pub fn optional_mib<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<i64>, D::Error> {
    Option::deserialize(deserializer)?.map(|given| count(given, 1, "MiB")).transpose()
}

pub fn optional_gib<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<i64>, D::Error> {
    Option::deserialize(deserializer)?.map(|given| count(given, 1024, "GiB")).transpose()
}

pub fn gib<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i64, D::Error> {
    count(Given::deserialize(deserializer)?, 1024, "GiB")
}

fn count<E: Error>(given: Given, mib_in_unit: i64, unit: &str) -> Result<i64, E> {
    let text = match given {
        Given::Number(number) => return Ok(number),
        Given::Text(text) => text,
    };
    let whole = mib(&text).filter(|mib| *mib > 0 && mib % mib_in_unit == 0);
    let problem = || E::custom(format!("{text:?} is not a whole number of {unit}; give a size such as 4Gi"));
    whole.map(|mib| mib / mib_in_unit).ok_or_else(problem)
}

/// As in Proxmox, `G` is a GiB.
fn mib(text: &str) -> Option<i64> {
    let text = text.strip_suffix('B').unwrap_or(text);
    let text = text.strip_suffix('i').unwrap_or(text);
    let units = [('M', 1), ('G', 1 << 10), ('T', 1 << 20)];
    let (number, factor) =
        units.iter().find_map(|(unit, factor)| Some((text.strip_suffix(*unit)?, *factor)))?;
    let mib = number.parse::<f64>().ok()? * f64::from(factor);
    (mib.fract() == 0.0).then_some(mib as i64)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_size_is_a_number_or_a_whole_amount_with_a_unit() {
        for (given, in_mib, in_gib) in [
            (json!(8), Some(8), Some(8)),
            (json!("4Gi"), Some(4096), Some(4)),
            (json!("20G"), Some(20480), Some(20)),
            (json!("1.5GiB"), Some(1536), None),
            (json!("2048MB"), Some(2048), Some(2)),
            (json!("1T"), Some(1 << 20), Some(1024)),
            (json!("0G"), None, None),
            (json!("infG"), None, None),
            (json!("8"), None, None),
            (json!(true), None, None),
        ] {
            assert_eq!((optional_mib(&given).ok().flatten(), gib(&given).ok()), (in_mib, in_gib), "{given}");
        }
    }

    proptest::proptest! {
        #[test]
        fn any_text_is_read_exactly_or_refused(count in 1..999_999_999i64, text in ".{0,12}") {
            assert_eq!(gib(json!(format!("{count}Gi"))).ok(), Some(count));
            assert!(gib(json!(text)).ok().is_none_or(|gib| gib > 0));
        }
    }
}
