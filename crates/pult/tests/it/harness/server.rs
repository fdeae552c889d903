use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU8, Ordering};

use pult_store::Database;
use pult_store::testing::TestDatabase;
use serde_json::json;
use tempfile::TempDir;

use super::{Api, Process, pult, wait_until};

/// `pult serve` on a new folder. It is also a client with the admin's token.
pub struct Server {
    pub process: Process,
    api: Api,
    args: Vec<String>,
    data: PathBuf,
    folder: TempDir,
    /// Where the tests run on PostgreSQL.
    postgres: Option<TestDatabase>,
}

impl Server {
    pub fn start() -> Self {
        Self::with_settings(&[], "")
    }

    /// `faults` is `point=fault;…`, with the points and faults of the engine's fault injection.
    pub fn with_settings(args: &[&str], faults: &str) -> Self {
        Self::launch(args, faults, TestDatabase::is_postgres().then(TestDatabase::create), |_| ())
    }

    /// For a test of what is particular to SQLite.
    pub fn on_sqlite() -> Self {
        Self::launch(&[], "", None, |_| ())
    }

    /// `fill` gets the data folder before the first start.
    pub fn on_data(fill: impl FnOnce(&Path)) -> Self {
        Self::launch(&[], "", None, |data| fs::create_dir(data).map(|()| fill(data)).unwrap())
    }

    pub fn launch(
        args: &[&str],
        faults: &str,
        postgres: Option<TestDatabase>,
        prepare: impl FnOnce(&Path),
    ) -> Self {
        // On an address of its own, nothing takes the server's port while it restarts.
        static NEXT: AtomicU8 = AtomicU8::new(1);
        let listen = format!("127.1.{}.{}:0", std::process::id() % 250, NEXT.fetch_add(1, Ordering::Relaxed));
        let folder = TempDir::new().unwrap();
        let data = folder.path().join("data");
        prepare(&data);
        let mut args: Vec<_> =
            ["serve", "--data", data.to_str().unwrap()].iter().chain(args).map(ToString::to_string).collect();
        args.extend(postgres.iter().map(|postgres| format!("--database={}", postgres.url)));
        args.extend(spicedb_arguments());
        let process = spawn(&args, &listen, faults);
        let api = Api::new(&process.url, fs::read_to_string(data.join("admin.token")).unwrap().trim(), None);
        Self { process, api, args, data, folder, postgres }
    }

    pub fn url(&self) -> &str {
        &self.api.url
    }

    pub fn data(&self) -> &Path {
        &self.data
    }

    /// The name of the gateway or registry inside the server.
    pub fn own_replica(&self, role: &str) -> String {
        let replicas = self.items("replicas");
        let mut names = replicas.iter().filter_map(|replica| replica["name"].as_str());
        names
            .find(|name| *name == format!("local-{role}") || name.ends_with(&format!("/{role}")))
            .unwrap()
            .into()
    }

    pub fn database_url(&self) -> String {
        let file = || format!("sqlite:{}", self.data.join("pult.db").display());
        self.postgres.as_ref().map_or_else(file, |postgres| postgres.url.clone())
    }

    pub fn database(&self) -> Database {
        Database::parse(&self.database_url()).unwrap()
    }

    /// Runs statements on the server's database, as its administrator could.
    pub fn sql(&self, statements: &str) {
        use sqlx::Connection as _;
        sqlx::any::install_default_drivers();
        let first = if self.postgres.is_some() {
            "SET search_path = control_plane"
        } else {
            "PRAGMA busy_timeout = 30000"
        };
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let mut connection = sqlx::AnyConnection::connect(&self.database_url()).await.unwrap();
            let statements = sqlx::AssertSqlSafe(format!("{first}; {statements}"));
            sqlx::raw_sql(statements).execute(&mut connection).await.unwrap();
            connection.close().await.unwrap();
        });
    }

    /// Kills it with SIGKILL if it still runs, and starts it again on the same port.
    pub fn restart(&mut self, faults: &str) {
        self.process.kill();
        self.process = spawn(&self.args, self.url().trim_start_matches("http://"), faults);
        self.api = Api::new(&self.process.url, &self.api.credential, None);
    }

    /// The command that starts it, for a start that must fail.
    pub fn start_command(&self) -> std::process::Command {
        let mut command = pult(&[]);
        command.args(&self.args).args(["--listen", "127.0.0.1:0"]);
        command
    }

    /// Kills it, and leaves it an empty database for its next start.
    pub fn lose_database(&mut self) {
        self.process.kill();
        for ending in ["", "-wal", "-shm"] {
            let _ = fs::remove_file(self.data.join(format!("pult.db{ending}")));
        }
        if let Some(postgres) = &mut self.postgres {
            *postgres = TestDatabase::create();
            self.args.retain(|arg| !arg.starts_with("--database="));
            self.args.push(format!("--database={}", postgres.url));
        }
    }

    /// For the starts from now on.
    pub fn add_arguments(&mut self, args: &[&str]) {
        self.args.extend(args.iter().map(ToString::to_string));
    }

    /// The command line, pointed at this server.
    pub fn cli(&self, args: &[&str]) -> std::process::Command {
        let mut command = pult(args);
        command.env("PULT_DATA", &self.data);
        command.envs(self.postgres.as_ref().map(|postgres| ("PULT_DATABASE", &postgres.url)));
        command
    }

    /// Starts a separate replica, or starts it again, without waiting for it to be ready.
    pub fn spawn_replica(&self, role: &str, name: &str, args: &[&str]) -> Process {
        let (data, token_file) = (self.folder.path().join(name), self.folder.path().join("replica.token"));
        if !token_file.exists() {
            fs::write(&token_file, self.issue("tokens", json!({"role": "replica"})).credential).unwrap();
        }
        let mut command = pult(&[
            role,
            "--control-plane",
            self.url(),
            "--listen",
            "127.0.0.1:0",
            "--name",
            name,
            "--threads",
            "1",
        ]);
        Process::start(
            command
                .arg("--data")
                .arg(data)
                .args(args)
                .env("PULT_TOKEN", fs::read_to_string(token_file).unwrap()),
        )
    }

    pub fn replica(&self, role: &str, name: &str, args: &[&str]) -> Process {
        let replica = self.spawn_replica(role, name, args);
        wait_until("the replica to be ready", || self.at(&replica.url).get("/readyz").status == 200);
        replica
    }

    /// The ids of this server's workload processes, as the kernel lists them.
    pub fn workloads(&self) -> Vec<i32> {
        let needle = format!("workload\0{}", self.data.display());
        let is_ours = |pid: &i32| {
            fs::read_to_string(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line.contains(&needle))
        };
        fs::read_dir("/proc")
            .unwrap()
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
            .filter(is_ours)
            .collect()
    }

    /// Everything that the server has written to its folder and its log.
    pub fn traces(&self) -> String {
        let (mut folders, mut traces) = (vec![self.data.clone()], self.process.log());
        while let Some(folder) = folders.pop() {
            for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
                if path.is_dir() {
                    folders.push(path);
                } else if let Ok(bytes) = fs::read(path) {
                    traces += &String::from_utf8_lossy(&bytes);
                }
            }
        }
        traces
    }
}

/// Where the tests run with SpiceDB as the authorizer. All servers share it, each under a prefix of its own.
fn spicedb_arguments() -> Vec<String> {
    let Ok(address) = std::env::var("PULT_TEST_SPICEDB") else { return Vec::new() };
    let prefix = u64::from_le_bytes(pult_api::secret::random_bytes());
    vec![
        format!("--spicedb={address}"),
        "--spicedb-key=pult-test-key".into(),
        format!("--spicedb-prefix=t{prefix:016x}"),
    ]
}

fn spawn(args: &[String], listen: &str, faults: &str) -> Process {
    let points = faults.split(';').filter_map(|point| point.split_once('='));
    let points = points.map(|(point, fault)| match fault.split_once('*') {
        Some(_) if fault.ends_with("->hang") => {
            format!("{point}={}", fault.replace("->hang", "->return(hang)"))
        }
        Some((times, fault)) => format!("{point}={times}*return({fault})"),
        None => format!("{point}=return({fault})"),
    });
    Process::start(
        pult(&[])
            .args(args)
            .args(["--listen", listen])
            .envs(std::env::var("PULT_TEST_TEMPORAL").map(|address| ("PULT_TEMPORAL", address)))
            .env("FAILPOINTS", points.collect::<Vec<_>>().join(";")),
    )
}

impl Deref for Server {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}
