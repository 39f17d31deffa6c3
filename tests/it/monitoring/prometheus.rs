//! What `packaging/monitoring/` and `docs/monitoring.md` say, against a real Prometheus and a real cluster.

use std::collections::BTreeSet;
use std::fs::{self, File};

use serde_json::Value;
use tempfile::TempDir;

use super::{Page, QUESTION, chat_manifest, tool};
use crate::support::command::Process;
use crate::support::port::Port;
use crate::support::python::{Dialogue, script};
use crate::support::{Cluster, Finished, Node, PATIENCE, eventually, project_file};

const GROUP: &str = "readers \"of\" \\ answers\n";

struct Prometheus {
    address: String,
    _process: Process,
    _folder: TempDir,
}

impl Prometheus {
    /// With the example's settings and rules, only faster.
    fn watch(cluster: &Cluster) -> Prometheus {
        let folder = tempfile::tempdir().unwrap();
        let targets = Vec::from_iter(cluster.running().map(|node| node.url().replace("http://", "")));
        let settings = packaged("prometheus.yml").replace("15s", "3s");
        assert!(settings.contains(r#"["127.0.0.1:8092"]"#));
        let settings = settings.replace(r#"["127.0.0.1:8092"]"#, &format!("{targets:?}"));
        fs::write(folder.path().join("prometheus.yml"), settings).unwrap();
        fs::write(folder.path().join("alerts.yml"), packaged("alerts.yml")).unwrap();

        let (mut command, log) = (tool("prometheus"), folder.path().join("log"));
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:0"]);
        let mut process = Process::spawn(command.current_dir(&folder).stderr(File::create(&log).unwrap()));
        let address = eventually(PATIENCE, "Prometheus to listen", || {
            let log = fs::read_to_string(&log).unwrap();
            assert_eq!(process.child.try_wait().unwrap(), None, "Prometheus has ended:\n{log}");
            let line = log.split_once("\"Listening on\"")?.1.split_once('\n')?.0;
            Some(line.split_once("address=")?.1.split_whitespace().next()?.to_owned())
        });
        Prometheus { address, _process: process, _folder: folder }
    }

    /// `Null` while it is starting.
    fn ask(&self, route: &str, query: &str) -> Value {
        let request = ureq::get(format!("http://{}/api/v1/{route}", self.address)).query("query", query);
        let mut response = request.config().proxy(None).http_status_as_error(false).build().call().unwrap();
        if response.status() == 503 {
            return Value::Null;
        }
        let mut answer: Value = response.body_mut().read_json().unwrap();
        assert_eq!(answer["status"], "success", "{query}: {answer}");
        answer["data"].take()
    }

    /// The labels of each series that has a number.
    fn series(&self, query: &str) -> Vec<Value> {
        let answer = self.ask("query", query);
        let is_number = |series: &&Value| series["value"][1].as_str().unwrap().parse().is_ok_and(f64::is_finite);
        items(&answer["result"]).filter(is_number).map(|series| series["metric"].clone()).collect()
    }

    /// Each query must return data, with every label that its legend names.
    fn draws(&self, target: &Value) -> bool {
        let query = target["expr"].as_str().unwrap().replace("$job", "fatwood").replace("$__rate_interval", "5m");
        let (series, legend) = (self.series(&query), target["legendFormat"].as_str().unwrap_or_default());
        for label in legend.split("{{").skip(1).map(|rest| rest.split_once("}}").unwrap().0) {
            assert!(series.iter().all(|labels| labels[label].is_string()), "no {label} in {series:?} of {query}");
        }
        !series.is_empty()
    }
}

fn packaged(name: &str) -> String {
    fs::read_to_string(project_file("packaging/monitoring").join(name)).unwrap()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn words_with<'a>(text: &'a str, prefix: &str) -> BTreeSet<&'a str> {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    words.filter(|word| word.starts_with(prefix) && *word != prefix).collect()
}

/// What the first column of the tables in one section of the manual has in backquotes.
fn documented(section: &str) -> BTreeSet<String> {
    let manual = fs::read_to_string(project_file("docs/monitoring.md")).unwrap();
    let section = manual.split("\n## ").find(|text| text.starts_with(section)).unwrap();
    let cells = section.lines().filter_map(|line| line.strip_prefix('|')?.split('|').next());
    cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).map(str::to_owned).collect()
}

/// Waits until `missing` gives nothing, and prints what it gives as that changes.
fn await_none(what: &str, mut missing: impl FnMut() -> Vec<String>) {
    let mut last = Vec::new();
    eventually(PATIENCE, what, || {
        let now = missing();
        if now != last {
            eprintln!("waiting for {what}: {now:#?}");
            last = now;
        }
        last.is_empty().then_some(())
    });
}

#[test]
fn under_load_every_panel_has_data_and_the_rules_and_the_manual_name_real_metrics() {
    let nowhere = Port::reserve();
    let manifest =
        format!("{}mirrors.up = {{ bootstrap = '{}', push = ['answers'] }}", chat_manifest(), nowhere.address);
    let manifest = format!("tables.users.topic = 'users'\n{manifest}");
    let cluster = Cluster::start_with(3, || Node::options().flags(&["--threads", "1"]).manifest(&manifest));
    let prometheus = Prometheus::watch(&cluster);
    let _member = Dialogue::<Value>::start(script("steady_consumer.py").args([&cluster.bootstrap(), GROUP, "answers"]));

    let dashboard: Value = serde_json::from_str(&packaged("dashboard.json")).unwrap();
    let mut blank = Vec::from_iter(items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"])));
    assert!(blank.len() > 40);
    await_none("the panels", || {
        if !prometheus.series("fatwood_build_info").is_empty() {
            cluster.any().run_with_input(&["produce", "questions"], format!("{QUESTION}\n{{\n").repeat(4).as_bytes());
            blank.retain(|target| !prometheus.draws(target));
        }
        blank.iter().map(|target| target["expr"].to_string()).collect()
    });
    eventually(PATIENCE, "the group's id to arrive whole", || {
        prometheus.series("fatwood_group_lag").iter().any(|labels| labels["group"] == GROUP).then_some(())
    });

    let rules = packaged("alerts.yml");
    await_none("the rules' metrics", || {
        let absent = words_with(&rules, "fatwood_").into_iter().filter(|name| prometheus.series(name).is_empty());
        absent.map(str::to_owned).collect()
    });
    await_none("the rules to be evaluated", || {
        let loaded = prometheus.ask("rules", "");
        let rules = Vec::from_iter(items(&loaded["groups"]).flat_map(|group| items(&group["rules"])));
        assert_eq!(rules.len(), documented("Alerts").len());
        rules.into_iter().filter(|rule| rule["health"] != "ok").map(Value::to_string).collect()
    });
    let mut given = BTreeSet::new();
    await_none("the manual's metrics to be the nodes'", || {
        for Page(page) in cluster.running().map(Page::of) {
            let names = page.lines().filter_map(|line| line.strip_prefix("# TYPE fatwood_")?.split(' ').next());
            given.extend(names.map(str::to_owned));
        }
        given.symmetric_difference(&documented("Metrics")).cloned().collect()
    });
}

#[test]
fn promtool_passes_the_example_and_sees_each_alert_fire() {
    for arguments in [["check", "config", "prometheus.yml"], ["test", "rules", "alerts.test.yml"]] {
        Finished::run(tool("promtool").current_dir(project_file("packaging/monitoring")).args(arguments), b"")
            .success();
    }
    let [rules, tests] = ["alerts.yml", "alerts.test.yml"].map(packaged);
    let alerts = words_with(&rules, "Fatwood");
    assert_eq!(alerts, words_with(&tests, "Fatwood"));
    assert_eq!(alerts, documented("Alerts").iter().map(String::as_str).collect());
}
