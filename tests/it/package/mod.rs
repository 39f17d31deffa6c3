//! The .deb and the tarball, built from the binary under test and installed on a copy of this machine.

mod machine;
mod service;

use std::fs;

use serde_json::Value;

use self::machine::Machine;
use self::service::Service;
use crate::support::models::write_tiny_embedder;
use crate::support::{Authority, PATIENCE, eventually, project_file};

const UNIT: &str = "/usr/lib/systemd/system/fatwood.service";
const ENABLED: &str = "/etc/systemd/system/multi-user.target.wants/fatwood.service";
const SETTINGS: &str = "/etc/fatwood/fatwood.toml";
const MANIFEST: &str = "/etc/fatwood/manifest.toml";
const EXPOSURE_MAX: f32 = 2.5;

const PIPELINE: &str = r#"
[models.tiny]
source = "/var/lib/fatwood/tiny"

[pipelines.embed]
input = "texts"
output = "vectors"
model = "tiny"
format = "text"
"#;

#[test]
fn the_deb_serves_as_its_user_and_keeps_its_data_through_upgrade_removal_and_purge() {
    let machine = Machine::boot();
    install_deb(&machine, 1);
    assert!(machine.has(ENABLED));
    assert_eq!(machine.run("stat -c '%U:%G %a' /var/lib/fatwood"), "fatwood:fatwood 750");

    // As it comes, and then given a pipeline by a reload.
    let service = Service::start(&machine, UNIT);
    assert_eq!(service.user(), "fatwood");
    declare_pipeline(&machine);
    service.reload().success();
    service.notices.expect("RELOADING=1");
    service.notices.expect("READY=1");
    assert_eq!(answer(&machine, "first"), ["first"]);

    machine.append(MANIFEST, "mistake = true\n");
    let refused = service.reload();
    assert!(refused.code == Some(2) && refused.stderr.contains("mistake"), "{refused:?}");
    machine.run(&format!("sed -i /^mistake/d {MANIFEST}"));

    // The old node serves through an upgrade, which keeps all that the operator chose.
    machine.append(SETTINGS, "labels = [\"edited\"]\n");
    machine.run(&format!("rm {ENABLED}"));
    let settings = fingerprint(&machine, "/etc/fatwood");
    install_deb(&machine, 2);
    assert_eq!(fingerprint(&machine, "/etc/fatwood"), settings);
    assert!(!machine.has(ENABLED));
    assert_eq!(answer(&machine, "second"), ["first", "second"]);
    service.await_notice("WATCHDOG=1");
    service.stop();

    let data = fingerprint(&machine, "/var/lib/fatwood");
    machine.run("dpkg --no-triggers --remove fatwood");
    assert!(!machine.has("/usr/bin/fatwood") && !machine.has(UNIT));
    assert_eq!(fingerprint(&machine, "/etc/fatwood"), settings);
    machine.run("echo HF_TOKEN=secret > /etc/fatwood/environment && dpkg --no-triggers --purge fatwood");
    assert!(!machine.has("/etc/fatwood"));
    assert_eq!(fingerprint(&machine, "/var/lib/fatwood"), data);

    // The manifest is empty again, so the pipeline and its progress come from the data.
    machine.run("dpkg --no-triggers --install /share/2/*.deb");
    assert!(machine.has(ENABLED));
    let service = Service::start(&machine, UNIT);
    assert_eq!(answer(&machine, "third"), ["first", "second", "third"]);
    service.stop();
}

#[test]
fn the_deb_has_a_sound_unit_and_manuals_completions_and_examples_that_work() {
    let machine = Machine::boot();
    install_deb(&machine, 1);
    check_unit(&machine);
    let depends = machine.run("dpkg-query --show --showformat '${Depends}' fatwood");
    assert!(depends.contains("libstdc++6 (>= "), "{depends}");
    fs::copy(project_file("packaging/systemd/cuda.conf"), machine.share().join("cuda.conf")).unwrap();
    machine.run(&format!("install -D -m 644 -t {UNIT}.d /share/cuda.conf"));
    check_unit(&machine);

    let warnings =
        machine.run("for page in /usr/share/man/man1/fatwood*; do man --warnings -l $page 2>&1 >/dev/null; done");
    assert_eq!(warnings, "");
    for (page, text) in [("fatwood", SETTINGS), ("fatwood-serve", "--kv-cache"), ("fatwood-cluster-token", "--ttl")] {
        let shown = machine.run(&format!("man {page}"));
        assert!(shown.contains(text) && shown.contains("Fatwood Manual"), "{shown}");
    }

    let complete = "COMP_WORDS=(fatwood serve --kv); COMP_CWORD=2; _fatwood fatwood --kv serve; echo $COMPREPLY";
    assert_eq!(
        machine.run(&format!("bash -c '. /usr/share/bash-completion/completions/fatwood; {complete}'")),
        "--kv-cache"
    );
    machine.run("grep -q kv-cache /usr/share/zsh/vendor-completions/_fatwood");
    machine.run("grep -q kv-cache /usr/share/fish/vendor_completions.d/fatwood.fish");

    assert!(machine.has("/usr/share/fatwood/monitoring/dashboard.json"));
    let checked = machine.run("for each in /usr/share/fatwood/examples/*; do fatwood check $each/manifest.toml; done");
    assert!(["triage", "alert", "chat"].iter().all(|name| checked.contains(&format!("pipeline {name}"))), "{checked}");

    // With every example switched on.
    let authority = Authority::new("authority");
    authority.certify("node", &machine.share());
    fs::write(machine.share().join("ca.pem"), authority.pem()).unwrap();
    machine.run("cp /share/ca.pem /share/node.pem /share/node.key /etc/fatwood");
    machine.run(r"sed -i -E 's/^#([[a-z])/\1/' /etc/fatwood/*.toml");
    machine.run(&format!("fatwood check --config {SETTINGS}"));
    let checked = machine.run(&format!("fatwood check {MANIFEST}"));
    assert!(checked.contains("pipeline support"), "{checked}");
}

#[test]
fn the_tarball_installs_upgrades_and_removes_with_the_data_intact() {
    let unit = "/usr/local/lib/systemd/system/fatwood.service";
    let machine = Machine::boot();
    machine.receive_packages(1);
    machine.run("tar -xzf /share/1/*.tar.gz -C /root && /root/fatwood-*/install");
    check_unit(&machine);
    declare_pipeline(&machine);
    let service = Service::start(&machine, unit);
    assert_eq!(service.user(), "fatwood");
    assert_eq!(answer(&machine, "first"), ["first"]);

    let settings = fingerprint(&machine, "/etc/fatwood");
    machine.run("/root/fatwood-*/install");
    assert_eq!(answer(&machine, "second"), ["first", "second"]);
    service.stop();
    let beside = machine.attempt("dpkg --no-triggers --install /share/1/*.deb");
    assert!(beside.code == Some(1) && beside.stderr.contains("tarball is installed"), "{beside:?}");

    let data = fingerprint(&machine, "/var/lib/fatwood");
    machine.run("/root/fatwood-*/install --remove");
    assert_eq!(machine.run("find /usr/local/bin /usr/local/lib/systemd /usr/local/share -name '*fatwood*'"), "");
    assert_eq!(fingerprint(&machine, "/etc/fatwood"), settings);
    assert_eq!(fingerprint(&machine, "/var/lib/fatwood"), data);
}

#[track_caller]
fn install_deb(machine: &Machine, revision: u32) {
    machine.receive_packages(revision);
    // The only trigger is that of man-db, which can take minutes to index a machine's pages.
    machine.run(&format!("dpkg --no-triggers --install /share/{revision}/*.deb"));
    let state = machine.run("dpkg-query --show --showformat '${db:Status-Status} ${Version}' fatwood");
    assert_eq!(state, format!("installed {}-{revision}", env!("CARGO_PKG_VERSION")));
}

#[track_caller]
fn check_unit(machine: &Machine) {
    assert_eq!(machine.run("systemd-analyze verify fatwood.service 2>&1"), "");
    let report = machine.run("systemd-analyze security --offline=true fatwood.service");
    let (_, verdict) = report.split_once("Overall exposure level for fatwood.service: ").expect(&report);
    let exposure: f32 = verdict.split(' ').next().unwrap().parse().unwrap();
    assert!(exposure <= EXPOSURE_MAX, "{report}");
}

fn declare_pipeline(machine: &Machine) {
    write_tiny_embedder(&machine.share().join("tiny"));
    machine.run("cp -r /share/tiny /var/lib/fatwood && chown -R fatwood: /var/lib/fatwood/tiny");
    machine.append(MANIFEST, PIPELINE);
}

/// Produces a text, waits for its result, and gives the texts of all the results so far.
#[track_caller]
fn answer(machine: &Machine, text: &str) -> Vec<String> {
    machine.run(&format!("echo {text} | fatwood produce texts"));
    let answered = |line: &str| {
        let result: Value = serde_json::from_str(line).unwrap();
        assert!(result["embedding"][0].is_number(), "{result}");
        result["input"].as_str().unwrap().to_owned()
    };
    eventually(PATIENCE, &format!("the result of {text:?}"), || {
        let texts = Vec::from_iter(machine.attempt("fatwood consume vectors --exit").stdout.lines().map(answered));
        texts.iter().any(|each| each == text).then_some(texts)
    })
}

/// Every file in a folder, with its owner, mode and checksum.
#[track_caller]
fn fingerprint(machine: &Machine, folder: &str) -> String {
    let files = machine.run(&format!("find {folder} -type f -printf '%u %m ' -exec sha256sum {{}} ';' | sort"));
    assert_ne!(files, "", "{folder} is empty");
    files
}
