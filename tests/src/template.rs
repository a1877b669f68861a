//! A fresh data directory for the price of a copy: `initdb` runs once per process.
//!
//! The template lives in memory, because a static is never dropped and would leave its files behind.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::{Installation, SUPERUSER, stdout_of};

enum Node {
    Directory(Vec<(PathBuf, Node)>),
    File(Vec<u8>),
}

pub(crate) fn create_data_directory(path: &Path) {
    static TEMPLATE: LazyLock<Node> = LazyLock::new(run_initdb);
    write(&TEMPLATE, path).expect("copy the template data directory");
}

fn run_initdb() -> Node {
    let installation = Installation::get();
    let directory = installation.private_directory();
    stdout_of(
        installation
            .server_command("initdb", directory.path())
            .args(["--pgdata=data", "--auth=trust", "--username", SUPERUSER])
            .args(["--encoding=UTF8", "--no-locale"])
            .args(["--no-sync", "--wal-segsize=1"]),
    );
    read(&directory.path().join("data")).expect("read the template data directory")
}

fn read(path: &Path) -> io::Result<Node> {
    if !path.is_dir() {
        return fs::read(path).map(Node::File);
    }
    let mut children = Vec::new();
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        children.push((entry.file_name().into(), read(&entry.path())?));
    }
    Ok(Node::Directory(children))
}

fn write(node: &Node, path: &Path) -> io::Result<()> {
    match node {
        Node::File(contents) => fs::write(path, contents)?,
        Node::Directory(children) => {
            DirBuilder::new().mode(0o700).create(path)?;
            for (name, child) in children {
                write(child, &path.join(name))?;
            }
        }
    }
    Installation::get().give_to_server(path);
    Ok(())
}
