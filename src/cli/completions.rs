//! `dikast completions`.

use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, output};
use crate::error::Result;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  dikast completions bash > ~/.local/share/bash-completion/completions/dikast
  dikast completions zsh > ~/.zfunc/_dikast
  dikast completions fish > ~/.config/fish/completions/dikast.fish")]
pub(super) struct Args {
    /// The shell that will load the script
    shell: Shell,
}

pub(super) fn run(args: &Args) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "dikast", &mut script);
    output::print(&String::from_utf8_lossy(&script))
}
