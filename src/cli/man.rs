//! `fatwood man`

use std::fs;
use std::io::{self, Write, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};

/// What the first page says beyond `--help`.
const APPENDIX: &str = include_str!("man.roff");

#[derive(clap::Args)]
pub struct Man {
    /// Write a page for every command into this folder, instead of printing the first
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

impl Man {
    pub fn run(self, commands: clap::Command) -> Result<()> {
        let mut commands = commands.disable_help_subcommand(true);
        commands.build();
        let Some(folder) = self.out else { return Ok(stdout().write_all(&page(&commands)?)?) };
        let written = fs::create_dir_all(&folder).and_then(|()| write_pages(&commands, &folder));
        written.map_err(|error| anyhow!("cannot write the pages into {}: {error}", folder.display()))
    }
}

fn write_pages(command: &clap::Command, folder: &Path) -> io::Result<()> {
    let name = command.get_display_name().unwrap_or(command.get_name());
    fs::write(folder.join(format!("{name}.1")), page(command)?)?;
    command.get_subcommands().filter(|each| !each.is_hide_set()).try_for_each(|each| write_pages(each, folder))
}

fn page(command: &clap::Command) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    // An empty date would be left out, and the fields after it would each move up by one.
    let man = clap_mangen::Man::new(command.clone()).date("\"\"");
    man.source(concat!("Fatwood ", env!("CARGO_PKG_VERSION"))).manual("Fatwood Manual").render(&mut text)?;
    let ending = if command.get_name() == "fatwood" { APPENDIX } else { ".SH SEE ALSO\n.BR fatwood (1)\n" };
    text.extend(ending.as_bytes());
    Ok(text)
}
