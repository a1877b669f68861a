//! The SQL objects of each version are pinned in `tests/surface/<version>.txt`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use stampede_tests::Cluster;

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn snapshots() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("surface")
}

fn installed_surface() -> String {
    let cluster = Cluster::builder().start();
    cluster.connect().value(include_str!("../../../surface/describe.sql")) + "\n"
}

#[test]
fn the_sql_surface_is_the_one_pinned_for_this_version() {
    let name = format!("{VERSION}.txt");
    let (pinned, installed) = (snapshots().join(&name), Path::new(env!("CARGO_TARGET_TMPDIR")).join(&name));
    fs::write(&installed, installed_surface()).expect("write the surface");
    let diff = Command::new("diff").args(["-uN", "-F", "^[a-z]"]).args([&pinned, &installed]).output();
    let diff = diff.expect("run diff");
    assert!(
        diff.status.success(),
        "the SQL surface differs from that of {VERSION}:\n\n{}\n\
         A change to a released version needs an upgrade script: raise the version in Cargo.toml and META.json, and \
         write sql/pg_stampede--{VERSION}--<new version>.sql.\n\
         If {VERSION} is not released yet, accept the change with: cp {installed:?} {pinned:?}",
        String::from_utf8_lossy(&diff.stdout)
    );
}

#[test]
fn every_object_has_a_comment() {
    let surface = installed_surface();
    assert!(surface.contains("view cache_stats\n") && !surface.contains("HAS NO COMMENT"), "{surface}");
}

#[test]
fn every_pinned_version_can_be_updated_to_this_one() {
    let cluster = Cluster::builder().without_extension().start();
    let reachable_from = cluster.connect().rows(&format!(
        "SELECT default_version FROM pg_available_extensions WHERE name = 'pg_stampede'
         UNION SELECT source FROM pg_extension_update_paths('pg_stampede') WHERE target = '{VERSION}' AND path <> ''"
    ));
    let files = fs::read_dir(snapshots()).expect("list the snapshots").map(|file| file.expect("a file").file_name());
    let pinned: Vec<_> = files.filter_map(|name| Some(name.to_str()?.strip_suffix(".txt")?.to_owned())).collect();
    assert!(!pinned.is_empty());
    for version in pinned {
        assert!(reachable_from.concat().contains(&version), "no upgrade script leads from {version} to {VERSION}");
    }
}

#[test]
fn the_pgxn_metadata_names_this_version() {
    let meta: Value = serde_json::from_str(include_str!("../../../../META.json")).expect("JSON");
    assert_eq!(meta["version"], VERSION);
    assert_eq!(meta["provides"]["pg_stampede"]["version"], VERSION);
}
