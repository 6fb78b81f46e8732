//! Finds a driver's library.

use std::path::PathBuf;
use std::sync::OnceLock;

use adbc_core::LOAD_FLAG_DEFAULT;
use adbc_core::options::AdbcVersion;
use adbc_driver_manager::ManagedDriver;
use skippr_error::{Error, Result};

pub(crate) struct Library {
    /// As people write it.
    pub title: &'static str,
    /// That of its ADBC manifest and of its install script.
    pub name: &'static str,
    pub file: &'static str,
    pub python_package: &'static str,
    pub variable: &'static str,
    pub entry_point: &'static [u8],
    /// It stays loaded, since its threads may outlive a connection.
    pub loaded: OnceLock<Result<ManagedDriver>>,
}

/// Finds a library by its name, among the packages of the program that we run in.
type Finder = Box<dyn Fn(&str) -> Option<PathBuf> + Send + Sync>;
static IN_PYTHON: OnceLock<Finder> = OnceLock::new();

pub fn look_in_python(finder: Finder) {
    IN_PYTHON.get_or_init(|| finder);
}

impl Library {
    pub fn driver(&self) -> Result<ManagedDriver> {
        self.loaded.get_or_init(|| self.load()).clone()
    }

    /// By its variable, among Python's packages, beside the executable, by ADBC manifest, or on the library path.
    fn load(&self) -> Result<ManagedDriver> {
        let Self { title, name, file, variable, .. } = self;
        let (entry_point, version) = (Some(self.entry_point), AdbcVersion::V100);
        let beside = std::env::current_exe().ok().map(|executable| executable.with_file_name(file));
        let chosen = std::env::var_os(variable).filter(|path| !path.is_empty()).map(PathBuf::from);
        let (loaded, what) = match chosen
            .or_else(|| IN_PYTHON.get()?(name))
            .or(beside.filter(|path| path.exists()))
        {
            Some(path) => (
                ManagedDriver::load_dynamic_from_filename(&path, entry_point, version),
                format!("cannot load {title} from {}", path.display()),
            ),
            None => (
                ManagedDriver::load_from_name(name, entry_point, version, LOAD_FLAG_DEFAULT, None),
                format!("the {title} library is not installed"),
            ),
        };
        let install = match IN_PYTHON.get() {
            Some(_) => format!("run `pip install {}`", self.python_package),
            None => format!("run `scripts/install-{name}` in skipprd's source folder"),
        };
        loaded.map_err(|error| {
            Error::config(what)
                .cause(error.message.lines().next().unwrap_or_default())
                .fix(format!("{install}, or set {variable} to a {file}"))
        })
    }
}
