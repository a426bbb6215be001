//! The check of requests, against small API descriptions of the real files' shape.

use serde_json::json;
use tempfile::TempDir;

use crate::client::*;

fn descriptions() -> TempDir {
    let param = |name, kind, required| json!({"name": name, "type": kind, "length": 8, "required": required});
    let names = json!({"api": [
        {"name": CREATE, "params": ["name", "zoneid", "size", "clustertype", "enablecsi", "tags"]},
        {"name": ADD, "params": ["id", "virtualmachineids", "iscontrolnode"]},
    ]});
    let details = json!({"api": [{"name": CREATE, "params": [
        param("name", "string", true),
        param("zoneid", "uuid", true),
        param("size", "long", true),
        param("tags", "map", false),
    ]}]});
    let upstream = TempDir::new().unwrap();
    let folder = upstream.path().join("cloudstack");
    std::fs::create_dir(&folder).unwrap();
    std::fs::write(folder.join("params-4.22.json"), names.to_string()).unwrap();
    std::fs::write(folder.join("list-apis-4.18.json"), details.to_string()).unwrap();
    upstream
}

#[tokio::test]
async fn each_kind_of_violation_is_named_once() {
    let upstream = descriptions();
    let cases: [(&str, Pairs<'_>, &[&str]); 8] = [
        (CREATE, &external("a", &[("enablecsi", "true"), ("tags[0].key", "k")]), &[]),
        ("listZones", &[], &["unknown command"]),
        (CREATE, &external("a", &[("colour", "red")]), &["unknown parameter colour"]),
        (CREATE, &external("123456789", &[]), &["name is longer than 8 characters"]),
        (CREATE, &external("", &[]), &["required parameter name is missing"]),
        (CREATE, &external("a", &[("size", "1.5")]), &[r#"size="1.5" is not of type long"#]),
        (
            CREATE,
            &[("name", "a"), ("zoneid", "z")],
            &["required parameter size is missing", r#"zoneid="z" is not of type uuid"#],
        ),
        (
            ADD,
            &[("id", UNKNOWN_ID), ("iscontrolnode", "1")],
            &[
                r#"iscontrolnode="1" is not of type boolean"#,
                "required parameter virtualmachineids is missing",
            ],
        ),
    ];
    for (command, params, expected) in cases {
        let (cloud, admin) = start();
        admin.call(command, params).await;
        admin.call(command, params).await;
        let expected: Vec<String> = expected.iter().map(|problem| format!("{command}: {problem}")).collect();
        assert_eq!(cloud.schema_violations(upstream.path()).unwrap(), expected);
    }
}

#[test]
fn a_folder_without_the_descriptions_is_an_error() {
    let error = start().0.schema_violations(TempDir::new().unwrap()).unwrap_err();
    assert!(error.to_string().contains("params-4.22.json"), "{error}");
}
