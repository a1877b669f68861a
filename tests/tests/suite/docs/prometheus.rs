//! The files in `monitoring/`: the exporter's queries, the alert rules and the dashboard.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use postgres::SimpleQueryMessage;
use serde_json::{Value, json};
use stampede_tests::{Cluster, DATABASE, Session, Status, stdout_of};

use crate::fixtures::*;

const DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../monitoring");

fn load(name: &str) -> Value {
    let text = fs::read_to_string(format!("{DIRECTORY}/{name}")).expect(name);
    if name.ends_with(".json") {
        serde_json::from_str(&text).expect(name)
    } else {
        serde_yaml_ng::from_str(&text).expect(name)
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().expect("a list").iter()
}

fn text(value: &Value) -> &str {
    value.as_str().expect("a string")
}

fn connect_exporter(cluster: &Cluster) -> Session {
    cluster.connect().run("CREATE ROLE exporter LOGIN IN ROLE pg_monitor");
    connect_after(cluster, "exporter", "SET default_transaction_read_only = on")
}

/// What sql_exporter makes of the collector, by the metric's name without its prefix, and its `status` if it has one.
fn scrape(exporter: &mut Session) -> BTreeMap<String, f64> {
    let collector = load("pg_stampede.collector.yml");
    let mut samples = BTreeMap::new();
    for metric in items(&collector["metrics"]) {
        let name = text(&metric["metric_name"]).strip_prefix("pg_stampede_").expect("the prefix");
        let query = items(&collector["queries"]).find(|query| query["query_name"] == metric["query_ref"]).expect(name);
        let messages = exporter.client.simple_query(text(&query["query"])).expect(name);
        let [_, SimpleQueryMessage::Row(row), _] = &messages[..] else { panic!("{name} needs exactly one row") };
        assert_eq!(metric["key_labels"], json!(["datname"]));
        assert_eq!(row.get("datname"), Some(DATABASE));
        for column in items(&metric["values"]).map(text) {
            let series = if metric["value_label"].is_null() { name.into() } else { format!("{name} {column}") };
            let value = row.get(column).and_then(|value| value.parse().ok()).expect(&series);
            assert_eq!(samples.insert(series, value), None, "{name} comes twice");
        }
    }
    samples
}

#[test]
fn a_monitor_scrapes_zeroes_from_a_cache_that_nobody_has_used() {
    let cluster = Cluster::builder().setting("pg_stampede.max_memory", "8MB").start();
    let mut samples = scrape(&mut connect_exporter(&cluster));
    assert_eq!(samples.remove("max_memory_bytes"), Some(8.0 * 1024.0 * 1024.0));
    assert!(!samples.is_empty() && samples.values().all(|value| *value == 0.0), "{samples:?}");
}

#[test]
fn a_monitor_scrapes_what_other_roles_do() {
    let (cluster, mut db, probe) = start_probed();
    let mut exporter = connect_exporter(&cluster);
    db.fill(&sum());
    db.expect(&sum().ttl("0"), Status::Bypass);
    let (gate, leader) = hold_computation(&cluster, &probe, cluster.connect(), &probed());
    let waiters = start_blocked(&cluster, &probed(), 3);

    let during = scrape(&mut exporter);
    assert_eq!([during["computations_in_progress"], during["waiters"]], [1.0, 3.0]);
    assert!(during["oldest_computation_seconds"] > 0.0);

    gate.open();
    leader.finish();
    finish_all(waiters);
    let after = scrape(&mut exporter);
    let calls = ["hit", "miss", "coalesced", "stale", "bypass"].map(|status| after[&format!("calls_total {status}")]);
    assert_eq!(calls, [1.0, 2.0, 3.0, 0.0, 1.0]);
    assert_eq!([after["computations_total"], after["entries"], after["waiters"]], [2.0, 2.0, 0.0]);
    assert!(after["memory_bytes"] > 0.0 && after["time_saved_seconds_total"] > 0.0, "{after:?}");
}

#[test]
fn the_alert_rules_pass_their_unit_tests() {
    stdout_of(Command::new("promtool").args(["test", "rules", "alerts.test.yml"]).current_dir(DIRECTORY));
    let tests = load("alerts.test.yml").to_string();
    for rule in items(&load("alerts.yml")["groups"][0]["rules"]) {
        assert!(tests.contains(text(&rule["alert"])), "{} has no test", rule["alert"]);
    }
}

#[test]
fn the_rules_and_the_dashboard_use_only_metrics_that_exist() {
    let collector = load("pg_stampede.collector.yml");
    let exported: Vec<_> = items(&collector["metrics"]).map(|metric| text(&metric["metric_name"])).collect();
    for file in ["alerts.yml", "dashboard.json"] {
        let contents = load(file).to_string();
        let words = contents.split(|character: char| !character.is_alphanumeric() && character != '_');
        let used: Vec<_> = words.filter(|word| word.starts_with("pg_stampede_")).collect();
        assert!(!used.is_empty() && used.iter().all(|metric| exported.contains(metric)), "{file} uses {used:?}");
    }
}

#[test]
fn the_dashboards_expressions_are_valid() {
    let dashboard = load("dashboard.json");
    let targets = items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"]));
    let expressions = targets.map(|target| text(&target["expr"]).replace("$__rate_interval", "1m"));
    let rules: Vec<_> = expressions.map(|expression| json!({"record": "panel", "expr": expression})).collect();
    let file = tempfile::NamedTempFile::new().expect("create a file");
    serde_json::to_writer(&file, &json!({"groups": [{"name": "panels", "rules": rules}]})).expect("write the rules");
    let report = stdout_of(Command::new("promtool").args(["check", "rules", "--lint=none"]).arg(file.path()));
    assert!(report.contains(&format!("{} rules found", rules.len())), "{report}");
}
