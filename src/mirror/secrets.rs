//! Which of a node's files a mirror may use. Everything here blocks.
//!
//! A password goes to whichever host the manifest names. So, like a variable, its file must be one that the node's
//! operator has set out for that, and a manifest alone opens none.

use std::fs;
use std::path::{Path, PathBuf};

use super::fault::Fault;

const FOLDER_VARIABLE: &str = "FATWOOD_SECRETS";
/// Room for a bundle of every public authority.
const FILE_BYTES_MAX: u64 = 4 << 20;

pub struct Secrets {
    /// The only folder that passwords and keys come from.
    open: Option<PathBuf>,
    data: PathBuf,
}

impl Secrets {
    pub fn of_node(data: &Path) -> Secrets {
        Secrets { open: std::env::var_os(FOLDER_VARIABLE).map(PathBuf::from), data: data.to_owned() }
    }

    pub fn password_in(&self, file: &Path) -> Result<String, Fault> {
        let text = fs::read_to_string(self.private(file)?).map_err(|error| refusal(file, error))?;
        let line = text.lines().next().filter(|line| !line.is_empty());
        line.map(str::to_owned).ok_or_else(|| refusal(file, "its first line is empty"))
    }

    /// Where a password or a key really is.
    pub fn private(&self, file: &Path) -> Result<PathBuf, Fault> {
        let outside = || refusal(file, format!("it is not in the folder that the node's {FOLDER_VARIABLE} names"));
        let open = self.open.as_ref().ok_or_else(outside)?;
        let open = open.canonicalize().map_err(|error| refusal(open, error))?;
        let real = self.public(file)?;
        if real.starts_with(open) { Ok(real) } else { Err(outside()) }
    }

    /// Where a certificate really is. Reading a pipe or a device might never end.
    pub fn public(&self, file: &Path) -> Result<PathBuf, Fault> {
        let real = file.canonicalize().map_err(|error| refusal(file, error))?;
        let found = real.metadata().map_err(|error| refusal(file, error))?;
        if real.starts_with(self.data.canonicalize().map_err(|error| refusal(&self.data, error))?) {
            Err(refusal(file, "it is in the node's data folder"))
        } else if !found.is_file() || found.len() > FILE_BYTES_MAX {
            Err(refusal(file, format!("it is not a plain file of up to {} MiB", FILE_BYTES_MAX >> 20)))
        } else {
            Ok(real)
        }
    }
}

fn refusal(file: &Path, problem: impl ToString) -> Fault {
    Fault::Secret { place: file.display().to_string(), problem: problem.to_string() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_comes_only_from_the_folder_for_it_and_nothing_from_the_data() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        fs::create_dir_all(path("open/data")).unwrap();
        for name in ["open/password", "open/data/key", "opener"] {
            fs::write(path(name), "sesame\nrest").unwrap();
        }
        std::os::unix::fs::symlink(path("opener"), path("open/link")).unwrap();
        let secrets = Secrets { open: Some(path("open")), data: path("open/data") };
        assert_eq!(secrets.password_in(&path("open/password")).unwrap(), "sesame");
        let refused = [
            ("opener", FOLDER_VARIABLE),
            ("open/../opener", FOLDER_VARIABLE),
            ("open/link", FOLDER_VARIABLE),
            ("open/data/key", "data folder"),
            ("open", "plain file"),
        ];
        for (name, advice) in refused {
            assert!(secrets.password_in(&path(name)).unwrap_err().to_string().contains(advice), "{name}");
        }
        let unset = Secrets { open: None, ..secrets };
        assert!(unset.private(&path("open/password")).is_err() && unset.public(&path("open/data/key")).is_err());
        assert!(unset.public(&path("opener")).is_ok());
    }
}
