//! Version ranges with the meaning that Masterminds/semver 3.2 gives them. Cargo's ranges are another dialect.

use std::cmp::Ordering;

use reconcile_core::Outcome;
use semver::{BuildMetadata, Prerelease, Version};

/// Alternatives, each of which is a list of comparisons that must all hold.
#[derive(Debug)]
pub struct Range(Vec<Vec<Comparison>>);

#[derive(Debug)]
struct Comparison {
    operator: Operator,
    /// Wildcards and missing parts are zero here.
    version: Version,
    /// How many numbers come before the first wildcard.
    given: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Operator {
    Equal,
    NotEqual,
    Above,
    AtLeast,
    Below,
    AtMost,
    Tilde,
    Caret,
}

impl Range {
    /// Reads the field `spec.versionRange`.
    pub fn parse(text: &str) -> Result<Self, Outcome> {
        // Masterminds takes the bars in `1||2 - 3` for part of a version, and then fails or matches too much.
        let starts_with_span = |text: &str| text.split_ascii_whitespace().nth(1) == Some("-");
        if text.split("||").skip(1).any(|rest| !rest.starts_with([' ', '\t', 'v']) && starts_with_span(rest))
        {
            return Err(Outcome::stalled(
                "InvalidSpec",
                "spec.versionRange needs a space between || and A - B",
            ));
        }
        let alternative = |text: &str| {
            let lists: Option<Vec<_>> = text.split(',').map(comparisons).collect();
            Some(lists?.into_iter().flatten().collect())
        };
        text.split("||").map(alternative).collect::<Option<_>>().map(Self).ok_or_else(|| {
            let message =
                format!("spec.versionRange {text:?} is not a range such as v1.34.x or >=1.33.2 <1.35");
            Outcome::stalled("InvalidSpec", message)
        })
    }

    pub fn contains(&self, version: &Version) -> bool {
        self.0.iter().any(|all| all.iter().all(|comparison| comparison.holds(version)))
    }
}

/// One or more comparisons with white space between them.
fn comparisons(text: &str) -> Option<Vec<Comparison>> {
    let mut words = text.split_ascii_whitespace().peekable();
    let mut found = Vec::new();
    let mut only_spans = true;
    while let Some(word) = words.next() {
        // `A - B` can follow a plain comparison only after a comma.
        if only_spans && words.next_if_eq(&"-").is_some() {
            found.push(Comparison::parse(Operator::AtLeast, word)?);
            found.push(Comparison::parse(Operator::AtMost, words.next()?)?);
            continue;
        }
        only_spans = false;
        let version = word.trim_start_matches(['=', '!', '<', '>', '~', '^']);
        let operator = Operator::parse(word.strip_suffix(version)?)?;
        found.push(Comparison::parse(operator, if version.is_empty() { words.next()? } else { version })?);
    }
    (!found.is_empty()).then_some(found)
}

impl Operator {
    fn parse(text: &str) -> Option<Self> {
        Some(match text {
            "" | "=" => Self::Equal,
            "!=" => Self::NotEqual,
            ">" => Self::Above,
            ">=" | "=>" => Self::AtLeast,
            "<" => Self::Below,
            "<=" | "=<" => Self::AtMost,
            "~" | "~>" => Self::Tilde,
            "^" => Self::Caret,
            _ => return None,
        })
    }
}

impl Comparison {
    fn parse(operator: Operator, text: &str) -> Option<Self> {
        let (text, build) = split_suffix(text.strip_prefix('v').unwrap_or(text), '+')?;
        let (text, pre) = split_suffix(text, '-')?;
        BuildMetadata::new(build).ok()?;
        let parts: Vec<_> = text.split('.').collect();
        let is_wildcard = |part: &str| matches!(part, "x" | "X" | "*");
        if parts.len() > 3 || !parts.iter().all(|part| is_wildcard(part) || part.parse::<u64>().is_ok()) {
            return None;
        }
        let numbers: Vec<u64> = parts.iter().map_while(|part| part.parse().ok()).collect();
        let [major, minor, patch] = [0, 1, 2].map(|index| numbers.get(index).copied().unwrap_or_default());
        let version = Version { pre: Prerelease::new(pre).ok()?, ..Version::new(major, minor, patch) };
        Some(Self { operator, version, given: numbers.len() })
    }

    fn holds(&self, candidate: &Version) -> bool {
        use Operator::*;
        let Self { operator, version, given } = self;
        let excludes_one_version = *operator == NotEqual && *given == 3;
        if !candidate.pre.is_empty() && version.pre.is_empty() && !excludes_one_version {
            return false;
        }
        let whole = candidate.cmp(version);
        let first =
            |count: usize| -> Ordering { numbers(candidate)[..count].cmp(&numbers(version)[..count]) };
        // A lone `*` mostly acts as 0.0.0, so `<=*` and `^*` match far less than they seem to.
        match (operator, given) {
            (Equal, 3) => whole.is_eq(),
            (Equal | Tilde, 0 | 3) if numbers(version) == [0; 3] => whole.is_ge(),
            (Equal | Tilde | Caret, 1) => whole.is_ge() && first(1).is_eq(),
            (Equal | Tilde, _) => whole.is_ge() && first(2).is_eq(),
            (Caret, _) if version.major > 0 => whole.is_ge() && first(1).is_eq(),
            (Caret, _) if version.minor > 0 || *given == 2 => whole.is_ge() && first(2).is_eq(),
            (Caret, _) => whole.is_ge() && first(3).is_eq(),
            (NotEqual, 1) => first(1).is_ne(),
            (NotEqual, 2) => first(2).is_ne() || candidate.pre != version.pre,
            (NotEqual, _) => whole.is_ne(),
            (Above, 1 | 2) => first(*given).is_gt(),
            (Above, _) => whole.is_gt(),
            (AtLeast, _) => whole.is_ge(),
            (Below, _) => whole.is_lt(),
            (AtMost, 1) => first(1).is_le(),
            (AtMost, 3) => whole.is_le(),
            (AtMost, _) => first(2).is_le(),
        }
    }
}

/// The text before and after the first `mark`. A mark with nothing after it is invalid.
fn split_suffix(text: &str, mark: char) -> Option<(&str, &str)> {
    text.split_once(mark).map_or(Some((text, "")), |parts| (!parts.1.is_empty()).then_some(parts))
}

fn numbers(version: &Version) -> [u64; 3] {
    [version.major, version.minor, version.patch]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::version;

    #[test]
    fn ranges_have_their_documented_meaning() {
        for (ranges, inside, outside) in [
            (
                &["v1.27.x", "1.27", "~1.27", "=1.27.*", "~> 1.27"][..],
                "1.27.0 1.27.9+a",
                "1.26.9 1.28.0 1.27.1-rc.1",
            ),
            (&["1.27.3", "= v1.27.3+b"], "1.27.3 1.27.3+a", "1.27.4"),
            (&["~1.27.3"], "1.27.3 1.27.9", "1.27.2 1.28.0"),
            (&["^1.27"], "1.27.0 1.99.0", "1.26.9 2.0.0"),
            (&["^0.2.3"], "0.2.9", "0.3.0"),
            (&["^0.0.3"], "0.0.3", "0.0.4"),
            (&[">1.27"], "1.28.0", "1.27.9"),
            (&["<=1.27", "=<1.27.x"], "1.27.9", "1.28.0"),
            (&["<1.27"], "1.26.9", "1.27.0"),
            (&["!=1.27"], "1.28.0", "1.27.5 1.28.0-rc.1"),
            (&["!=1.27.3"], "1.27.4 1.28.0-rc.1", "1.27.3"),
            (&["1.26 - 1.27", ">=1.26, <1.28", " => 1.26  < 1.28 "], "1.26.0 1.27.9", "1.25.9 1.28.0"),
            (&["1.25.x || >=1.27"], "1.25.1 1.30.0", "1.26.0"),
            (&[">=1.28.0-0"], "1.28.0-rc.1 1.29.0-alpha.0 1.28.0", "1.27.9"),
            (&[">=1.28.0-0 <1.29"], "1.28.0", "1.28.0-rc.1"),
            (&["*", "x.1", "~0.0.0"], "0.0.0 9.9.9", "1.0.0-rc.1"),
        ] {
            for text in ranges {
                let range = Range::parse(text).unwrap();
                let contains = |text| range.contains(&version::parse(text).unwrap());
                assert!(inside.split(' ').all(contains), "{text} lacks one of {inside}");
                assert!(!outside.split(' ').any(contains), "{text} has one of {outside}");
            }
        }
    }

    #[test]
    fn what_is_not_a_range_is_refused() {
        let words = "1x x1 -1 a 1.0.0p 1.2.3.4 1. >= ==1 >=1<2 1, ,1 1,,2 1|| 1.2.3- 1.2.3-01 1.2.3+ V1 1.+2";
        for text in
            words.split(' ').chain(["", " ", "1 -", ">1 - 2", "1 - >2", "1 -2", ">0 1 - 2", "1||2 - 3"])
        {
            assert!(Range::parse(text).unwrap_err().to_string().contains("spec.versionRange"), "{text}");
        }
    }

    proptest::proptest! {
        #[test]
        fn a_span_holds_what_lies_between_its_ends(low in 0..9u64, high in 0..9u64, minor in 0..9u64) {
            for text in [format!(">=1.{low}.0 <=1.{high}.0"), format!("v1.{low}.0 - 1.{high}.0")] {
                let holds = Range::parse(&text).unwrap().contains(&Version::new(1, minor, 0));
                assert_eq!(holds, (low..=high).contains(&minor), "{text}");
            }
        }

        #[test]
        fn any_text_is_a_range_or_names_the_field(text in "([-<>=!~^|, vx*.+é]|[0-9]{1,21}){0,9}") {
            match Range::parse(&text) {
                Ok(range) => _ = range.contains(&Version::new(1, 2, 3)),
                Err(outcome) => assert!(outcome.to_string().contains("spec.versionRange")),
            }
        }
    }
}
