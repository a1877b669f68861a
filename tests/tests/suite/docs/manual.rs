//! Every SQL example in the README and the manual runs as written, and every link leads somewhere.

use std::fs;
use std::path::{Path, PathBuf};

use stampede_tests::{Cluster, stdout_of};

use crate::docs::drivers::{CREATE_SALES, fenced_blocks, interpreter};

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn pages() -> Vec<String> {
    let names = fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().file_name());
    let docs = names.map(|name| format!("docs/{}", name.display())).filter(|page| page.ends_with(".md"));
    docs.chain(["README.md".into()]).collect()
}

#[test]
fn the_sql_examples_of_each_page_run_in_order() {
    let mut count = 0;
    for page in pages() {
        // Grafana expands its macros before the server sees them.
        let blocks: Vec<_> = fenced_blocks(&page, "sql").into_iter().filter(|block| !block.contains("$__")).collect();
        if blocks.is_empty() {
            continue;
        }
        let cluster = Cluster::builder().setting("shared_preload_libraries", "pg_stampede,pg_stat_statements").start();
        let mut db = cluster.connect();
        db.run(CREATE_SALES);
        db.run("CREATE ROLE app; CREATE ROLE dashboards; CREATE EXTENSION pg_stat_statements");
        for block in blocks {
            if block.contains("CREATE EXTENSION pg_stampede") {
                db.run("DROP EXTENSION pg_stampede");
            }
            stdout_of(&mut interpreter(&cluster, "sql", &block));
            count += 1;
        }
    }
    assert!(count > 20, "only {count} examples were found");
}

#[test]
fn links_lead_to_files_and_headings() {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|character: char| !character.is_alphanumeric() && !"-_".contains(character), "")
    };
    for page in pages().into_iter().map(|page| root().join(page)) {
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.starts_with("https:")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || {
                fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && anchor(line) == heading)
            };
            assert!(target.exists() && (heading.is_empty() || has_heading()), "{} links to {link}", page.display());
        }
    }
}
