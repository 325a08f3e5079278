"""The test pool's HTCondor configuration."""

LOOPBACK_ONLY = {
    "CONDOR_HOST": "127.0.0.1",
    "NETWORK_INTERFACE": "127.0.0.1",
    "NETWORK_HOSTNAME": "localhost",
    "BIND_ALL_INTERFACES": False,
    "ENABLE_IPV6": False,
    "USE_SHARED_PORT": False,
    "UID_DOMAIN": "localhost",
    "FILESYSTEM_DOMAIN": "localhost",
    "TRUST_DOMAIN": "localhost",
    "CONDOR_DEVELOPERS": "NONE",
    "CONDOR_DEVELOPERS_COLLECTOR": "NONE",
    "MAIL": "/bin/true",
}

# The procd stays on. Without it, the startd of 25 sleeps for 3 s after each job, and that of 23 can crash.
UNPRIVILEGED = {
    "LOCAL_CONFIG_DIR": "",
    "BASE_CGROUP": "",
    "PREEN": "",
    "CREATE_CORE_FILES": False,
    "DAGMAN_USE_STRICT": 0,  # or DAGMan refuses to keep its log under /tmp
}

OPEN = {
    "SEC_DEFAULT_AUTHENTICATION_METHODS": "FS",
    **{f"SEC_DEFAULT_{feature}": "OPTIONAL" for feature in ("AUTHENTICATION", "ENCRYPTION", "INTEGRITY")},
    **{f"ALLOW_{level}": "*" for level in ("READ", "WRITE", "DAEMON", "NEGOTIATOR", "ADMINISTRATOR")},
}

READ_NEEDS_TOKEN = {
    "SEC_DEFAULT_AUTHENTICATION_METHODS": "FS, IDTOKENS",
    "SEC_READ_AUTHENTICATION": "REQUIRED",
    "SEC_READ_AUTHENTICATION_METHODS": "IDTOKENS",
}

IMPATIENT = {
    "MASTER_BACKOFF_CONSTANT": 1,
    "MASTER_BACKOFF_CEILING": 1,
    "NEGOTIATOR_INTERVAL": 1,
    "NEGOTIATOR_MIN_INTERVAL": 1,
    "NEGOTIATOR_CYCLE_DELAY": 1,
    "NEGOTIATOR_UPDATE_INTERVAL": 5,
    "SCHEDD_INTERVAL": 5,
    "SCHEDD_MIN_INTERVAL": 1,
    "UPDATE_INTERVAL": 5,
    "DAGMAN_USER_LOG_SCAN_INTERVAL": 1,
    "RUNBENCHMARKS": False,
    "ENABLE_URL_TRANSFERS": False,
    "DOCKER": "",
    "SINGULARITY": "",
}

# For a test that waits for a released job to start, or for the collector to hear of a change.
PROMPT_UPDATES = [f"{name} = 1" for name in ("SCHEDD_INTERVAL", "UPDATE_INTERVAL", "NEGOTIATOR_UPDATE_INTERVAL")]

# The same slots on every machine. History is rotated only where a test asks for it.
CAPACITY = {"NUM_CPUS": 8, "MEMORY": 16384, "MAX_HISTORY_LOG": 2_000_000_000}


def pool_settings(pool, condor, *, startd, require_token):
    names = [schedd.local_name.upper() for schedd in pool.schedds]
    settings = {
        "RELEASE_DIR": condor.release_dir,
        "LIBEXEC": condor.libexec,
        "LOCAL_DIR": pool.directory,
        **{name: pool.directory / name.lower() for name in ("LOG", "RUN", "LOCK", "SPOOL", "EXECUTE")},
        "LOCAL_DISK_LOCK_DIR": pool.directory / "lock",
        "SEC_PASSWORD_DIRECTORY": pool.directory / "keys",
        "SEC_TOKEN_POOL_SIGNING_KEY_FILE": pool.directory / "keys/POOL",
        "SEC_TOKEN_DIRECTORY": pool.directory / "tokens",
        "SEC_TOKEN_SYSTEM_DIRECTORY": pool.directory / "tokens",
        "STARTD_HISTORY": pool.startd_history_file,
        "COLLECTOR_HOST": pool.address,
        "DAEMON_LIST": " ".join(["MASTER", "COLLECTOR", "NEGOTIATOR", *(["STARTD"] if startd else []), *names]),
        "DC_DAEMON_LIST": " ".join(["+", *names]),
    }
    settings |= LOOPBACK_ONLY | UNPRIVILEGED | OPEN | IMPATIENT | CAPACITY | (READ_NEEDS_TOKEN if require_token else {})
    for name, schedd in zip(names, pool.schedds, strict=True):
        inherited = " ".join(f"{variable}={value}" for variable, value in schedd.environment.items())
        settings |= {
            name: "$(SCHEDD)",
            f"{name}_ARGS": f"-f -local-name {schedd.local_name}",
            f"{name}_ENVIRONMENT": f'"{inherited}"',
            f"{name}.SCHEDD_LOG": schedd.log_file,
            f"{name}.HISTORY": schedd.history_file,
            f"{name}.PER_JOB_HISTORY_DIR": schedd.per_job_dir,
        }
    return settings
