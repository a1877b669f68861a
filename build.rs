//! Makes Rust declarations from the server's own headers, for the functions and structures that
//! `src/pg/private/server.h` names. A signature or layout that has changed then fails to compile.

use std::env;
use std::error::Error;
use std::fs;
use std::path::Path;

use pgrx_pg_config::{PgConfig, Pgrx};

const HEADER: &str = "src/pg/private/server.h";
const MAJORS: [u32; 4] = [15, 16, 17, 18];

fn main() -> Result<(), Box<dyn Error>> {
    let is_chosen = |major: &&u32| env::var_os(format!("CARGO_FEATURE_PG{major}")).is_some();
    let [major] = MAJORS.iter().filter(is_chosen).collect::<Vec<_>>()[..] else {
        return Err("choose exactly one of the features pg15, pg16, pg17 and pg18".into());
    };
    let server = PgConfig::from_env().or_else(|_| Pgrx::from_config()?.get(&format!("pg{major}")))?;
    for variable in ["PGRX_HOME", "PGRX_PG_CONFIG_PATH"] {
        println!("cargo::rerun-if-env-changed={variable}");
    }

    let header = fs::read_to_string(HEADER)?;
    let names = header.lines().filter_map(|line| line.strip_prefix("// bind:")).flat_map(str::split_whitespace);
    bindgen::builder()
        .header(HEADER)
        .clang_arg(format!("-I{}", server.includedir_server()?.display()))
        .clang_args(server.cppflags()?.to_string_lossy().split_whitespace())
        .clang_arg("-Wno-ignored-attributes")
        .clang_arg(format!("-DEXPECTED_MAJOR={major}"))
        .allowlist_item(names.collect::<Vec<_>>().join("|"))
        // Every other type is pgrx's.
        .allowlist_recursively(false)
        .override_abi(bindgen::Abi::CUnwind, ".*")
        .prepend_enum_name(false)
        .wrap_unsafe_ops(true)
        .parse_callbacks(Box::new(bindgen::CargoCallbacks::new()))
        .generate()?
        .write_to_file(Path::new(&env::var("OUT_DIR")?).join("server.rs"))?;
    Ok(())
}
