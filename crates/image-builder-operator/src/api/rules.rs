//! Admission rules that several kinds share. The controllers repeat each of them.

use kube::core::Rule;

pub fn has_name() -> Rule {
    Rule::new("has(self.name) && self.name != ''").message("name is required")
}

pub fn is_range() -> Rule {
    let version = "v?([0-9]+|[xX*])([.]([0-9]+|[xX*])){0,2}(-[0-9A-Za-z.-]+)?([+][0-9A-Za-z.-]+)?";
    let term = format!(r"((!=|[<>]=?|=[<>]?|~>?|\^)\s*{version}|{version}(\s+-\s+{version})?)");
    Rule::new(format!(r"self.matches(r'^\s*{term}((\s+|\s*(,|[|][|])\s*){term})*\s*$')"))
        .message("must be a range such as v1.34.x or >=1.33.2 <1.35")
}
