//! Kubernetes quantities as numbers.

/// The value of a quantity such as `10Gi`, `500m` or `1e9`, to the nearest thousandth, so that two spellings of one
/// amount are equal.
pub fn parse(text: &str) -> Option<f64> {
    let end = text.find(|c: char| !c.is_ascii_digit() && !"+-.".contains(c)).unwrap_or(text.len());
    let (number, suffix) = text.split_at(end);
    let decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].iter().zip(-3..);
    let binary = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].iter().zip(1..);
    let mut units = decimal
        .map(|(unit, power)| (unit, 1000f64.powi(power)))
        .chain(binary.map(|(unit, power)| (unit, 1024f64.powi(power))));
    let factor = match units.find(|(unit, _)| **unit == suffix) {
        Some((_, factor)) => factor,
        None => 10f64.powi(suffix.strip_prefix(['e', 'E'])?.parse().ok()?),
    };
    let value = (number.parse::<f64>().ok()? * factor * 1000.0).round() / 1000.0;
    value.is_finite().then_some(value)
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn every_notation_is_read() {
        for (text, value) in [
            ("10Gi", 10_737_418_240.0),
            ("10G", 1e10),
            ("1.5Ki", 1536.0),
            ("100m", 0.1),
            ("1e3", 1e3),
            ("+7", 7.0),
        ] {
            assert_eq!(parse(text), Some(value), "{text}");
        }
        for text in ["", "Gi", "10GB", "10 Gi", "1..2", "1e", "1e999", "inf", "10gi", "1-1"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }

    proptest::proptest! {
        #[test]
        fn spellings_of_one_amount_are_equal(number in 0..1u64 << 20) {
            let bytes = Some((number << 20) as f64);
            assert_eq!(parse(&format!("{number}Mi")), bytes);
            assert_eq!(parse(&format!("{}Ki", number << 10)), bytes);
            assert_eq!(parse(&format!("{number}e3")), parse(&format!("{number}k")));
            assert_eq!(parse(&format!("{number}m")), parse(&format!("{}.{:03}", number / 1000, number % 1000)));
        }

        #[test]
        fn any_text_gives_a_finite_number_or_none(text in "[-+.0-9eEKMié ]{0,12}") {
            assert!(parse(&text).is_none_or(f64::is_finite));
        }
    }
}
