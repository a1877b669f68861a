//! Shows the cache at work in a throwaway cluster, in two acts. `scripts/demo` runs it.

mod crowd;
mod display;
mod stampede;
mod tenants;

use std::env;
use std::process::ExitCode;

use nix::sys::signal::{SigHandler, Signal, signal};
use stampede_tests::Cluster;

use display::with_progress;

const SUGGESTIONS: &str = r"
Run the first statement twice, then the others. \q ends the demo and removes the cluster.

  SELECT cache_get_or_compute('sales', 'SELECT region, sum(amount) FROM sales GROUP BY 1', '5 min');
  SELECT * FROM cache_last_call();
  SELECT key, hits, delta, expires_at FROM cache_entries;
  TABLE cache_tracked;
";

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let opens_psql = arguments == ["--psql"];
    if !opens_psql && !arguments.is_empty() {
        eprintln!("usage: demo [--psql]");
        return ExitCode::FAILURE;
    }

    // Only the second act needs the library preloaded.
    let builder = Cluster::builder().preload().setting("shared_buffers", "128MB");
    let cluster = with_progress("Starting a throwaway cluster", || builder.start());
    stampede::show(&cluster);
    tenants::show(&cluster);
    if opens_psql {
        open_psql(&cluster);
    }
    ExitCode::SUCCESS
}

fn open_psql(cluster: &Cluster) {
    println!("{SUGGESTIONS}");
    let mut psql = cluster.command("psql").spawn().expect("run psql");
    // From here on, Ctrl-C is for psql, where it cancels a statement.
    // SAFETY: ignoring a signal installs no handler.
    unsafe { signal(Signal::SIGINT, SigHandler::SigIgn) }.expect("ignore Ctrl-C");
    psql.wait().expect("wait for psql");
}
