"""Runs a container's exact command as a process, on a host of the test's own. It stands in for a container engine."""

import json
import subprocess
import sys
import tomllib

from slotwise.cli.launch import Launched
from support.needs import ROOT, program

GET = """
import sys, urllib.request as web
print(web.build_opener(web.ProxyHandler({})).open(sys.argv[1]).read().decode())
"""


def secrets(folder, *names):
    """The contents of the two Secrets of docs/deployment.md, with a certificate for these names."""
    program("openssl")
    subprocess.run([ROOT / "deploy/make-secrets.sh", folder / "secrets", *names], check=True, capture_output=True)
    return {
        f"slotwise-{name}": {path.name: path.read_text() for path in (folder / "secrets" / name).iterdir()}
        for name in ("tls", "tokens")
    }


def callers_token(stored):
    return tomllib.loads(stored["slotwise-tokens"]["tokens.toml"])["tokens"]["ran"]


def mount(host, pod, stored):
    """Lays out the ConfigMaps and Secrets that the pod's container mounts. `stored` has their contents by name."""
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    for place in pod["containers"][0]["volumeMounts"]:
        volume, folder = volumes.get(place["name"], {}), host.root / place["mountPath"].lstrip("/")
        folder.mkdir(parents=True, exist_ok=True)
        if source := volume.get("secret") or volume.get("configMap"):
            contents = stored[source.get("secretName") or source["name"]]
            for item in source.get("items") or [{"key": key, "path": key} for key in contents]:
                (folder / item["path"]).write_text(contents[item["key"]])


def start(host, arguments, environment):
    """`slotwise` with these arguments and these variables, and no other SLOTWISE_* ones."""
    unset = [f"--unset=SLOTWISE_{name}" for name in ("LISTEN", "HTTP", "STATE_DIR")]
    wrapper = [*host.enter, "env", *unset, *(f"{name}={value}" for name, value in environment.items())]
    return Launched(host.root, *arguments[1:], command=arguments[0], wrapper=wrapper)


def get(host, address, path):
    return host.run(sys.executable, "-I", "-S", "-c", GET, f"http://{address}{path}", check=True).stdout


def slotwise(host, *arguments, **settings):
    variables = [f"SLOTWISE_{name.upper()}={value}" for name, value in settings.items()]
    return host.run("env", *variables, sys.executable, "-P", "-m", "slotwise.cli", *arguments, timeout=200)


def run_scenario(host, *arguments, **settings):
    done = slotwise(host, "run", *arguments, "--json", **settings)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
